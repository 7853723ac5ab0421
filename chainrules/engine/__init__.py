"""The built-in engine. It differentiates plain NumPy code with rules alone, and holds no derivative formula."""

from ..core.config import set_default_config
from .adapting import adapt
from .blockwise import blockwise
from .checkpointing import checkpoint
from .config import EngineConfig
from .debugging import debug
from .flag import is_differentiating
from .flattening import flatten
from .jacobians import hessian, jacobian
from .object_arrays import unchecked_object_arrays
from .transforms import grad, hvp, jvp, value_and_grad, vjp

__all__ = [
    "adapt",
    "blockwise",
    "checkpoint",
    "debug",
    "flatten",
    "grad",
    "hessian",
    "hvp",
    "is_differentiating",
    "jacobian",
    "jvp",
    "unchecked_object_arrays",
    "value_and_grad",
    "vjp",
]

set_default_config(EngineConfig())
