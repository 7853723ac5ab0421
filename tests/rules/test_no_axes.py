"""A result with no axes is a scalar, an array or a view, just as NumPy's is. That decides whom a write reaches."""

import copy
import importlib.util
import os

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.arrays import example_of, is_inexact
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.rules.case import all_cases


def cases():
    found = dict(all_cases())
    if importlib.util.find_spec("scipy"):
        from tests.scipy.case import all_cases as scipy_cases

        found.update({f"scipy-{name}": case for name, case in scipy_cases().items()})
    return found if os.environ.get("CHAINRULES_ALL_CASES") else {k: x for k, x in found.items() if k.endswith("-0")}


def form(y, xs):
    if not isinstance(example_of(y), np.ndarray):
        return "scalar"
    is_view = any(y.root is x if isinstance(y, cr.Tracer) else np.shares_memory(x, y) for x in xs)
    return "view" if is_view else "array"


def differences(case):
    """On the case's own arguments, and with one entry, as a scalar or as an array, for all of them or the first."""
    tree = Tree(case.args, str)
    floats = tree.parts_of_value(tree.value)
    if not floats or not all(isinstance(x, (np.ndarray, np.generic, float, complex)) and np.size(x) for x in floats):
        return
    scalars = [np.ravel(x)[0] for x in floats]
    arrays = list(map(np.array, scalars))
    for xs in (floats, scalars, arrays, [scalars[0], *floats[1:]], [arrays[0], *floats[1:]]):
        seen = []

        def f(*xs, seen=seen):
            ys = [y for _, y in leaves(case.call(*tree.assemble(xs))) if is_inexact(y) and not np.ndim(y)]
            seen.append([form(y, xs) for y in ys])
            return 0.0

        try:
            f(*map(copy.copy, xs))
            if seen[0]:
                cr.vjp(f, *xs), cr.jvp(f, xs, xs)
        except Exception:  # it needs more axes, or has no derivative in one of them
            pass
        yield from ((seen[0], found) for found in seen if found != seen[0])


@pytest.mark.filterwarnings("ignore")
def test_rule_cases():
    assert not {name: found for name, case in cases().items() if (found := list(differences(case)))}


@pytest.mark.parametrize("make", [np.block, np.real_if_close, np.fft.fftn, lambda x: np.pad(x, 0)])
def test_a_write_through_another_name(make):
    def f(x):
        y = z = make(x)
        z *= 3
        return y

    assert cr.value_and_grad(f)(np.float64(2)) == (f(np.float64(2)), 3)
