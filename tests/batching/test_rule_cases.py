"""`vmap` against a loop on the checker cases of the shipped rules: around both modes, and inside them.

A run takes a fixed sample. Set CHAINRULES_ALL_CASES=1 to take them all.
"""

import importlib.util

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.arrays import is_array, is_inexact
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.batching.agreement import assert_agree, stacked
from tests.rules.case import all_cases
from tests.sampling import sample

CASES = dict(all_cases())
if importlib.util.find_spec("scipy"):
    from tests.scipy.case import all_cases as scipy_cases

    CASES.update({f"scipy-{name}": case for name, case in scipy_cases().items()})
NAMES = sample([name for name, case in CASES.items() if case.order], 500)


def like(x, values):
    """`values` in the dtype of `x`, as NumPy's own array or scalar."""
    values = np.array(values, np.result_type(x), order="C")
    return values if isinstance(x, np.ndarray) and x.ndim else values[()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_rule_case(name):
    case, rng = CASES[name], np.random.default_rng(0)
    tree = Tree(case.args, str)
    floats = tree.parts_of_value(tree.value)
    if not floats or not all(isinstance(x, (np.ndarray, np.generic, float, complex)) for x in floats):
        pytest.skip("only dense arrays can be mapped over")
    if case.writes is not None and not np.ndim(case.args[case.writes]):
        pytest.skip("an example with no axes is a scalar, which can't be written to")
    eps = max(np.finfo(np.result_type(x)).eps for x in floats)

    def results(*xs):
        return [y for _, y in leaves(case.call(*tree.assemble(xs))) if is_array(y)]

    def f(*xs):
        return [y for y in results(*xs) if is_inexact(y)]

    def both_modes(f, xs, dxs):
        y, dy = cr.jvp(f, xs, dxs)
        return y, dy, cr.vjp(f, *xs)[1](dy)

    points = [[like(x, x * factor) for x in floats] for factor in (0.999, 1, 0.99)]
    tangents = [[like(x, rng.normal(size=np.shape(x))) for x in floats] for _ in points]
    try:
        values = stacked([results(*xs) for xs in points])
        expected = stacked([both_modes(f, *pair) for pair in zip(points, tangents)])
    except (ValueError, TypeError):
        pytest.skip("an argument has no derivative, or the shape of the result depends on its values")
    xs, dxs = stacked(points), stacked(tangents)
    assert_agree(cr.vmap(results)(*xs), values, eps)
    assert_agree(cr.vmap(both_modes, (None, 0, 0))(f, xs, dxs), expected, eps)
    assert_agree(both_modes(cr.vmap(f), xs, dxs), expected, eps)
