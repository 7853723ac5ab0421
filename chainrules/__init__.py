"""Write a derivative once. Have it checked, and have every engine use it."""

import importlib
from typing import TYPE_CHECKING, Any

from . import bridge as bridge
from .compiler import compile
from .core import (
    AbstractZero,
    ArrayLike,
    ArrayStruct,
    DifferentiationError,
    HasForwardMode,
    HasReverseMode,
    InplaceableThunk,
    NoRuleError,
    NoTangent,
    ProjectTo,
    Pullback,
    RuleConfig,
    RuleError,
    Tangent,
    Thunk,
    Tracer,
    TracerError,
    ZeroTangent,
    accumulate,
    as_array,
    broadcast,
    canonicalize,
    composite_rule,
    finite_difference_rule,
    frule,
    frule_via_ad,
    ignore_derivatives,
    implicit_rule,
    linear_rule,
    map_leaves,
    materialize,
    non_differentiable,
    not_implemented,
    opt_out,
    part_at,
    primitive,
    register_array,
    register_struct,
    register_tracer,
    rrule,
    rrule_via_ad,
    rule_scope,
    scalar_rule,
    strong_multiply,
    tangent_from_parts,
    unbroadcast,
    unthunk,
    zero_tangent,
)
from .core.terms import RULE_SET, declare_terms
from .engine import blockwise
from .engine.adapting import adapt
from .engine.checkpointing import checkpoint
from .engine.debugging import debug
from .engine.flag import is_differentiating
from .engine.flattening import flatten
from .engine.jacobians import hessian, jacobian
from .engine.object_arrays import unchecked_object_arrays
from .engine.transforms import grad, hvp, jvp, value_and_grad, vjp

for _library in ("rules", "scipy", "bijectors"):
    declare_terms(f"{__name__}.{_library}", RULE_SET)
importlib.import_module(f"{__name__}.rules")

__version__ = "0.1.0"

__all__ = [
    "AbstractZero",
    "ArrayLike",
    "ArrayStruct",
    "DifferentiationError",
    "HasForwardMode",
    "HasReverseMode",
    "InplaceableThunk",
    "NoRuleError",
    "NoTangent",
    "ProjectTo",
    "Pullback",
    "RuleConfig",
    "RuleError",
    "Tangent",
    "Thunk",
    "Tracer",
    "TracerError",
    "ZeroTangent",
    "accumulate",
    "adapt",
    "as_array",
    "blockwise",
    "broadcast",
    "canonicalize",
    "checkpoint",
    "compile",
    "composite_rule",
    "debug",
    "finite_difference_rule",
    "flatten",
    "frule",
    "frule_via_ad",
    "grad",
    "hessian",
    "hvp",
    "ignore_derivatives",
    "implicit_rule",
    "is_differentiating",
    "jacobian",
    "jvp",
    "linear_rule",
    "map_leaves",
    "materialize",
    "non_differentiable",
    "not_implemented",
    "opt_out",
    "part_at",
    "primitive",
    "register_array",
    "register_struct",
    "register_tracer",
    "rrule",
    "rrule_via_ad",
    "rule_scope",
    "scalar_rule",
    "strong_multiply",
    "tangent_from_parts",
    "unbroadcast",
    "unchecked_object_arrays",
    "unthunk",
    "value_and_grad",
    "vjp",
    "zero_tangent",
]

if TYPE_CHECKING:  # a module's __getattr__ would make type checkers accept any misspelt name
    from . import bijectors as bijectors
    from . import scipy as scipy
    from . import testing as testing
else:
    _ON_FIRST_USE = ("bijectors", "scipy", "testing")

    def __getattr__(name: str) -> Any:
        if name in _ON_FIRST_USE:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
