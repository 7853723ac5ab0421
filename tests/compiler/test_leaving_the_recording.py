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
