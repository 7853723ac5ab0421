"""The rule checker: it compares rules with finite differences, and says what is likely wrong."""

from .checks import test_frule, test_grads, test_rrule, test_scalar
from .engines import test_engine
from .suites import rule_tests
from .tree import constant

__all__ = ["constant", "rule_tests", "test_engine", "test_frule", "test_grads", "test_rrule", "test_scalar"]
