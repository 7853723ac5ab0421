"""The kit with which a `@primitive` becomes one differentiable operation of another engine.

An engine's bridge is a subclass of `Bridge` that wraps an `Operation` in the engine's own way of defining a function.
The shipped ones lie beside this file, and each is imported when its engine's values first appear. They use the names
below and nothing else of `kit/`. Start with `autograd.py`, the shortest.
"""

from ..core.values.arrays import Spec
from .kit.bridge import Bridge, needs_extra
from .kit.native_bridge import NativeBridge
from .kit.operations import Operation

__all__ = ["Bridge", "NativeBridge", "Operation", "Spec", "needs_extra"]
