"""A rule gets its arrays in one memory layout."""

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, frule, rrule


@pytest.mark.parametrize("rows", [3, 30_000])
def test_arrays_reach_a_rule_in_c_order(rows):
    def checked(*arrays):
        assert all(x.flags.c_contiguous for x in arrays if isinstance(x, np.ndarray))

    f = cr.primitive(lambda x, c: checked(x, c) or x * c)
    rrule.register(f)(lambda f, x, c: (f(x, c), lambda dy: checked(dy) or (NoTangent(), dy * c, dy * x)))
    frule.register(f)(lambda t, f, x, c: checked(*t) or (f(x, c), t[1] * c))
    x, c = np.ones((2, rows)).T, np.full((rows, 4), 3.0)[:, ::2]
    np.testing.assert_array_equal(cr.grad(lambda x: np.sum(f(x, c)))(x), 3)
    np.testing.assert_array_equal(cr.jvp(lambda x: f(x, c), (x,), (x,))[1], 3)
    np.testing.assert_array_equal(cr.grad(lambda x: np.sum(f(x, c=c).T))(x), 3)
    np.testing.assert_array_equal(rrule(f, x, c)[1](x)[1], 3)
