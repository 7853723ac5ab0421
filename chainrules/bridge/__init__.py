"""A `@primitive` as one differentiable operation of PyTorch, JAX, autograd or PyTensor.

`operations` restates a call and its derivatives as functions of a flat list of arrays. `host` runs them in NumPy and
`native` in the engine itself. An engine's own file only binds them, and is imported when its values first appear.
"""

from ..core.interception import load_on_sight

for _package in ("torch", "jax", "autograd", "pytensor"):
    load_on_sight(_package, f"{__name__}.{_package}")
load_on_sight("jaxlib", f"{__name__}.jax")
