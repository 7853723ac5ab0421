"""Sparse against dense, on the checker cases of the shipped rules and on random programs.

A run takes a fixed sample of each. Set CHAINRULES_ALL_CASES=1 to take them all.
"""

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.engine.random_programs import is_special, program
from tests.rules.case import all_cases
from tests.sampling import sample, seeds

pytest.importorskip("scipy")
from tests.scipy.case import all_cases as scipy_cases

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
CASES = {**all_cases(), **{f"scipy-{name}": case for name, case in scipy_cases().items()}}


def of_order(order, count):
    return sample([name for name, case in CASES.items() if case.order >= order], count, seed=order)


def on_vectors(f, arguments):
    """`f` from one real vector to another, the vector of its arguments, and a tolerance for their precision."""
    x, unflatten = cr.flatten(arguments)
    single = any(np.result_type(a).char in "efF" for _, a in leaves(arguments))
    return lambda v: cr.flatten([f(*unflatten(v))])[0], x, 1e-5 if single else 1e-9


def case_on_vectors(name):
    case = CASES[name]  # the engine walks all that a function can reach, so keep the table out of it
    tree = Tree(case.args, str)
    return on_vectors(lambda *xs: case.call(*tree.assemble(xs)), list(tree.parts_of_value(tree.value)))


def agrees(transform, f, x, tolerance):
    """Returns the dense result, or None if an argument has no derivative."""
    try:
        dense = transform(f)(x)
    except cr.DifferentiationError:
        return None
    scale = np.max(np.abs(dense), where=np.isfinite(dense), initial=1e-3)
    np.testing.assert_allclose(transform(f, sparse=True)(x).toarray(), dense, tolerance, tolerance * scale)
    return dense


@pytest.mark.parametrize("name", of_order(1, 300))
def test_jacobian(name):
    agrees(cr.jacobian, *case_on_vectors(name))


@pytest.mark.parametrize("name", of_order(2, 50))
def test_hessian(name):
    f, x, tolerance = case_on_vectors(name)
    agrees(cr.hessian, lambda v: np.sum(np.sin(f(v))), x, tolerance)


@pytest.mark.parametrize("seed", seeds(10, 400))
def test_random_program(seed):
    f, arguments = program(seed)
    g, x, tolerance = on_vectors(f, [arguments])
    assert agrees(cr.jacobian, g, x, tolerance) is not None or is_special(seed)
    assert agrees(cr.hessian, lambda v: g(v)[0], x, tolerance) is not None or is_special(seed)
