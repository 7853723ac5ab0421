"""Comparing `vmap` with a loop."""

import numpy as np

import chainrules as cr
from chainrules.core.values.arrays import is_array
from chainrules.core.values.trees import leaves


def stacked(values):
    """One struct of batches, from a struct for each example."""
    found = [dict(leaves(value)) for value in values]
    return cr.map_leaves(lambda path, x: np.stack([own[path] for own in found]) if is_array(x) else x, values[0])


def looped(f, *batches):
    return stacked([f(*examples) for examples in zip(*batches)])


def assert_agree(got, expected, eps=0):
    got, expected = dict(leaves(got)), dict(leaves(expected))
    assert got.keys() == expected.keys()
    for path, want in expected.items():
        if not is_array(want):
            assert type(got[path]) is type(want)
        elif np.result_type(want).kind in "fc":
            tolerance = min(5000 * max(eps, np.finfo(np.result_type(want)).eps), 1e-2)
            scale = np.max(np.abs(want), where=np.isfinite(want), initial=1e-3)
            np.testing.assert_allclose(got[path], want, tolerance, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(got[path], want, strict=True)


def check(f, *batches):
    assert_agree(cr.vmap(f)(*batches), looped(f, *batches))
