"""All that the author of a rule needs. Each group imports only those above it.

values/      arrays, structs, and the signatures and spellings of functions
*.py         tangents, their projection and their sums. Stored tangents name these modules, so they can't move
dispatch/    how a call finds its rule
authoring/   `rrule`, `frule`, and a helper for each kind of rule
"""

from .accumulation import accumulate
from .authoring.broadcasting import broadcast
from .authoring.calling import frule, rrule
from .authoring.composite import composite_rule
from .authoring.constant import non_differentiable
from .authoring.linear import linear_rule
from .authoring.overrides import ignore_derivatives, opt_out
from .authoring.scalar import scalar_rule
from .authoring.strong_zero import strong_multiply
from .dispatch import pickling
from .dispatch.config import HasForwardMode, HasReverseMode, RuleConfig, frule_via_ad, rrule_via_ad
from .dispatch.interception import register_tracer
from .dispatch.primitive import primitive
from .dispatch.registry import rule_scope
from .errors import DifferentiationError, NoRuleError, RuleError, TracerError
from .projection import ProjectTo, materialize
from .tangent import Tangent, canonicalize, part_at, tangent_from_parts, zero_tangent
from .thunks import InplaceableThunk, Quotient, Thunk, unthunk
from .unbroadcasting import unbroadcast
from .values.aliases import Pullback
from .values.arrays import ArrayLike, as_array, register_array
from .values.structs import register_struct
from .values.trees import map_leaves
from .zeros import AbstractZero, NoTangent, ZeroTangent, not_implemented
