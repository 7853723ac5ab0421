"""Write a derivative once. Have it checked, and have every engine use it."""

import importlib
from typing import TYPE_CHECKING, Any

from . import rules as rules
from .core import (
    AbstractZero,
    ArrayLike,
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
    frule,
    frule_via_ad,
    ignore_derivatives,
    linear_rule,
    materialize,
    non_differentiable,
    not_implemented,
    opt_out,
    primitive,
    register_array,
    register_struct,
    register_tracer,
    rrule,
    rrule_via_ad,
    rule_scope,
    scalar_rule,
    strong_multiply,
    unbroadcast,
    unthunk,
    zero_tangent,
)

if TYPE_CHECKING:
    from . import testing as testing

__all__ = [
    "AbstractZero",
    "ArrayLike",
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
    "as_array",
    "broadcast",
    "canonicalize",
    "composite_rule",
    "frule",
    "frule_via_ad",
    "ignore_derivatives",
    "linear_rule",
    "materialize",
    "non_differentiable",
    "not_implemented",
    "opt_out",
    "primitive",
    "register_array",
    "register_struct",
    "register_tracer",
    "rrule",
    "rrule_via_ad",
    "rule_scope",
    "scalar_rule",
    "strong_multiply",
    "unbroadcast",
    "unthunk",
    "zero_tangent",
]

_SUBPACKAGES = ("bijectors", "scipy", "testing")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
