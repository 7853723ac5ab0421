"""PyTorch. In reading order:

tensors       an operation on tensors that hold numbers
functions     an operation as an `autograd.Function`, and as an operator for graphs that are captured
bridge        the bridge itself, and what native code needs of PyTorch
dynamo        what `torch.compile` sees of a primitive
lender        what `from_torch` needs
"""

from .. import needs_extra

with needs_extra("torch"):
    from . import bridge as bridge
