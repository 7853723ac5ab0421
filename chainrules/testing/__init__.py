"""The rule checker: it compares rules with finite differences, and says what is likely wrong."""

from .checks import test_frule, test_grads, test_rrule, test_scalar
from .tree import constant

__all__ = ["constant", "test_frule", "test_grads", "test_rrule", "test_scalar"]
