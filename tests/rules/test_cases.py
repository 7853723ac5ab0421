"""Every case of every family: its derivatives by the checker; its value, dtype and aliasing against NumPy."""

import numpy as np
import pytest

import chainrules as cr
from chainrules import testing
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.rules.case import all_cases, assert_same

CASES = all_cases()
WITH_DERIVATIVES = [name for name, case in CASES.items() if case.order]


def arguments(case):
    """The floats among the arguments, and a function that makes fresh arguments from such floats."""
    tree = Tree(case.args, str)
    return tree.parts_of_value(tree.value), tree.assemble


def under_both_engines(f, floats):
    """The plain values of what `f` returns when its arguments are traced, in reverse mode and in forward mode."""
    seen = []

    def observed(*traced):
        seen.append(cr.ignore_derivatives(f(*traced)))
        return 0.0

    cr.vjp(observed, *floats)
    first = len(seen)  # at a special case the engine runs the function again, nearby
    cr.jvp(observed, tuple(floats), tuple(floats))
    return seen[0], seen[first]


@pytest.mark.parametrize("name", CASES)
def test_value_is_numpys(name):
    case = CASES[name]
    floats, assemble = arguments(case)
    expected = case.call(*assemble(floats))
    if floats:
        for value in under_both_engines(lambda *traced: case.call(*assemble(traced)), floats):
            assert_same(value, expected)
    if not case.whole:
        assert_same(cr.rrule(case.f, *assemble(floats), **case.fkwargs)[0], expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.whole and arguments(case)[0]])
def test_a_write_to_the_result_reaches_the_arguments_as_in_numpy(name):
    case = CASES[name]
    floats, assemble = arguments(case)
    results = [leaf for _, leaf in leaves(case.call(*assemble([np.copy(x, "K")[()] for x in floats])))]
    # broadcast_arrays gives views whose flag warns when it is read, so look at their strides first.
    targets = [
        i
        for i, y in enumerate(results)
        if isinstance(y, np.ndarray) and y.ndim and y.dtype.kind in "fc" and all(y.strides) and y.flags.writeable
    ]

    def overwrite(*given):
        own = [np.copy(x, "K") if np.ndim(x) else x for x in given]
        results = leaves(case.call(*assemble(own)))
        for i in targets:
            results[i][1][...] = 7.0 + i
        return own

    expected = overwrite(*floats)
    try:
        found = under_both_engines(overwrite, floats)
    except cr.TracerError:
        # A real view of a complex array holds half of each entry. The engine may refuse to write through it.
        assert case.f in (np.real, np.imag, np.real_if_close)
        assert np.iscomplexobj(floats[0])
        return
    for value in found:
        assert_same(value, expected)


@pytest.mark.parametrize("name", WITH_DERIVATIVES)
def test_derivatives(name):
    case = CASES[name]
    if not case.whole:
        testing.test_rrule(case.f, *case.args, fkwargs=case.fkwargs, order=case.order)
        testing.test_frule(case.f, *case.args, fkwargs=case.fkwargs, order=case.order)
    else:
        testing.test_grads(case.call, *case.args, order=case.order)
