"""The rule checker: it compares rules with finite differences, and says what is likely wrong.

A check starts in `checks`, and goes through these modules:

1. `tree` finds the floats in the arguments, and `space` lays them out as one real vector.
2. `program` makes the function a map between such vectors, and `linearisation` does the same for its rule.
3. `behaviour` checks the rule's value, side effects and linearity.
4. `comparison` holds the rule against finite differences, a block of the Jacobian at a time (`probes`, `cells`).
5. `diagnosis` turns a wrong entry into a likely cause.
6. `ties` checks the sum of the shares at a tie, and `declarations` what else engines assume of a primitive.
7. `nesting` repeats the comparison on the derivative itself, for each higher order.
"""

from .bridges import test_bridge
from .checks import test_frule, test_grads, test_rrule, test_scalar
from .engines import test_engine
from .suites import rule_tests
from .tree import constant

__all__ = [
    "constant",
    "rule_tests",
    "test_bridge",
    "test_engine",
    "test_frule",
    "test_grads",
    "test_rrule",
    "test_scalar",
]
