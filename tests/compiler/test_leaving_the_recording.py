"""Ways in which a number can reach plain code, on none of which a replay may go stale."""

import warnings

import numpy as np
import pytest

import chainrules as cr
from tests.compiler.agreement import assert_agree, check

X = np.array([0.11, 0.52, 0.93])


def test_plain_integers_are_guarded_and_their_floats_are_not():
    def f(x):
        cells = np.asarray(5 * x, int)
        cells += 1
        return cells * x * np.array(x[2], bool)

    compiled = check(f, (X,), (X + 0.01,))
    assert_agree(compiled(X + 1), f(X + 1))


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
def test_a_function_that_collects_warnings_gets_them():
    def count(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            np.log(x)
        return x * len(caught)

    compiled = cr.compile(count)
    for x in (X, -X, X):
        assert_agree(compiled(x), count(x))


def written_into_integers(x):
    cells = np.zeros(3, int)
    cells[:] = x
    return cells


@pytest.mark.parametrize(
    "convert",
    [lambda x: np.asarray(x, int), lambda x: np.array(x - 0.55, bool), lambda x: np.int32(x[1]), written_into_integers],
)
def test_integers_that_are_made_under_a_derivative_are_guarded(convert):
    def loss(x):
        return np.sum(convert(5 * x) * x)

    for f in (cr.grad(loss), lambda x: cr.jvp(loss, (x,), (x,)), cr.hessian(lambda x: loss(x) ** 2)):
        compiled = check(f, (X,), (X + 0.01 * (X > 0.2),))
        assert_agree(compiled(X + 1), f(X + 1))
