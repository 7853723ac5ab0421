"""Tangent types, projection, structs, dispatch and the rule helpers: all that the author of a rule needs."""

from .accumulation import accumulate
from .array_struct import ArrayStruct
from .arrays import ArrayLike, as_array, register_array
from .broadcasting import broadcast
from .calling import frule, rrule
from .composite import composite_rule
from .config import HasForwardMode, HasReverseMode, Pullback, RuleConfig, frule_via_ad, rrule_via_ad
from .constant import non_differentiable
from .difference_rule import finite_difference_rule
from .errors import DifferentiationError, NoRuleError, RuleError, TracerError
from .implicit import implicit_rule
from .interception import register_tracer
from .linear import linear_rule
from .overrides import ignore_derivatives, opt_out
from .primitive import primitive
from .projection import ProjectTo, materialize
from .registry import rule_scope
from .scalar import scalar_rule
from .strong_zero import strong_multiply
from .structs import register_struct
from .tangent import Tangent, canonicalize, part_at, tangent_from_parts, zero_tangent
from .thunks import InplaceableThunk, Thunk, unthunk
from .tracer import Tracer
from .trees import map_leaves
from .unbroadcasting import unbroadcast
from .zeros import AbstractZero, NoTangent, ZeroTangent, not_implemented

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
    "as_array",
    "broadcast",
    "canonicalize",
    "composite_rule",
    "finite_difference_rule",
    "frule",
    "frule_via_ad",
    "ignore_derivatives",
    "implicit_rule",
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
    "unthunk",
    "zero_tangent",
]
