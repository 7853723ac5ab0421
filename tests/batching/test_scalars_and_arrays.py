"""A result with no axes is a scalar or an array, just as NumPy's is for one example. Only an array has views."""

import os

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.arrays import example_of, is_array
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.batching.agreement import check
from tests.rules.case import all_cases

CASES = {name: case for name, case in all_cases().items() if case.writes is None}
if not os.environ.get("CHAINRULES_ALL_CASES"):
    CASES = {name: case for name, case in CASES.items() if name.endswith("-0")}


def which_are_arrays(y):
    return [isinstance(example_of(x), np.ndarray) for _, x in leaves(y) if is_array(x) and not np.ndim(x)]


def differences(case):
    """On the case's own arguments, on one entry of each as a scalar, and on that as an array."""
    tree = Tree(case.args, str)
    floats = tree.parts_of_value(tree.value)
    if not floats or not all(isinstance(x, (np.ndarray, np.generic, float, complex)) and np.size(x) for x in floats):
        return
    entries = [np.ravel(x)[0] for x in floats]
    for given, convert in ((floats, lambda x: np.copy(x)[()]), (entries, lambda x: x), (entries, np.copy)):
        seen = []

        def f(*xs, convert=convert, seen=seen):
            seen.append(which_are_arrays(case.call(*tree.assemble(list(map(convert, xs))))))

        try:
            f(*given)
        except Exception:  # it needs more axes
            continue
        if seen[0]:
            cr.vmap(f)(*(np.stack([x, x]) for x in given))
            yield from (found for found in seen if found != seen[0])


@pytest.mark.filterwarnings("ignore")
def test_rule_cases():
    assert not {name: found for name, case in CASES.items() if (found := list(differences(case)))}


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.where(x[0] > 0, x[0], x[1]),
        lambda x: np.tensordot(x, x, 1),
        lambda x: np.piecewise(x[0], [True], [np.sin]),
        lambda x: np.max(x[0, ...]),
        lambda x: np.sin(x[0, ...]),
    ],
)
def test_a_write_reaches_an_array_and_not_a_scalar(make):
    def f(x):
        y = other = make(x)
        other += 1
        y[None][0] *= 2
        return y

    check(f, np.array([[1.0, 2.0], [-3.0, 4.0]]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, bool])
def test_pythons_numbers_have_their_own_range(dtype):
    rows = np.array([[200, 100], [3, 250]]).astype(dtype)
    check(lambda row: (row[0].item() + row.item(1)) ** 12 * 1.0, rows)
    check(lambda row: sum(row.tolist()) ** 12 * 1.0, rows)
    assert cr.vmap(lambda x, row: x * (row.item(0) + row.item(1)), (0, None))(np.ones(1), rows[0]) == sum(
        rows[0].tolist()
    )


@pytest.mark.parametrize("body", [lambda x: np.where(x > 0, x, 0.0), lambda x: x / np.max(np.abs(x))])
def test_a_primitive_on_a_batch_of_scalars_gives_what_it_gives_for_each(body):
    g = cr.primitive(body)
    cr.scalar_rule(g, lambda y, x: 1.0)

    def f(x):
        y = other = g(x)
        other += 1
        return y

    check(f, np.array([1.0, -2.0, 3.0]))


@pytest.mark.parametrize("make", [lambda x: np.tensordot(x, x, 1), lambda x: np.piecewise(x[0], [True], [np.sin])])
def test_under_a_derivative_a_write_reaches_an_array_with_no_axes(make):
    def f(x):
        y = other = make(x)
        other *= 3
        return y

    x = np.array([1.0, 2.0])
    assert np.allclose(cr.grad(f)(x), 3 * cr.grad(make)(x))
