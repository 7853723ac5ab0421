"""Rules for the functions that the core itself offers to rule authors."""

from ..core import ignore_derivatives, non_differentiable, scalar_rule, strong_multiply

non_differentiable(ignore_derivatives)
scalar_rule(strong_multiply, lambda y, a, b: b, lambda y, a, b: a)
