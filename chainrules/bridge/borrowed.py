"""`from_torch` and `from_jax`. Each imports its engine when it is first called."""

from typing import Any

from ..core.dispatch.primitive import Primitive
from ..core.values.aliases import Function
from .kit.borrowing import borrow


def from_torch(f: Function) -> Primitive[..., Any]:
    """Make a primitive of a function that was written for PyTorch, with PyTorch's derivatives as its rule.

    It then takes NumPy arrays or any engine's values, in both modes and to any order. Given tensors, it is `f` itself.
    The parameters of a module get derivatives if they are arguments: use `torch.func.functional_call`.
    """
    from .torch.lender import TorchLender

    return borrow(TorchLender(), f)


def from_jax(f: Function) -> Primitive[..., Any]:
    """Make a primitive of a function that was written for JAX, with JAX's derivatives as its rule.

    It then takes NumPy arrays or any engine's values, in both modes and to any order. Given JAX's, it is `f` itself.
    It computes in float64 when it is given that, whatever JAX's setting.
    """
    from .jax.lender import JaxLender

    return borrow(JaxLender(), f)
