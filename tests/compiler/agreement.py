"""Comparing a compiled function with the function itself."""

import copy
import warnings
from unittest import mock

import numpy as np

import chainrules as cr
from chainrules.compiler.compiled import Compiled
from chainrules.core.values.arrays import is_inexact
from chainrules.core.values.trees import leaves


def assert_agree(found, expected, ulps=500):
    """The same structure, types, shapes and dtypes, and the same numbers but for rounding."""
    assert type(found) is type(expected)
    found, expected = leaves(found), leaves(expected)
    assert [(path, type(x)) for path, x in found] == [(path, type(x)) for path, x in expected]
    floats = [np.asarray(x) for _, x in expected if is_inexact(x)]
    eps = max((np.finfo(x.dtype).eps for x in floats), default=0)
    for (path, a), (_, b) in zip(found, expected):
        if not is_inexact(b):
            assert np.array_equal(a, b) if isinstance(b, np.ndarray) else a == b, path
            continue
        scale = np.max(np.abs(b), where=np.isfinite(b), initial=1)
        np.testing.assert_allclose(a, b, ulps * eps, ulps * eps * float(scale), err_msg=str(path), strict=True)


def replayed(compiled, *args, **kwargs):
    """The result of a call that must be served by a recording that is already there."""
    with mock.patch.object(Compiled, "_record", side_effect=AssertionError("the call was not replayed")):
        return compiled(*args, **kwargs)


def check(f, *calls, ulps=500):
    """Record `f` on the first arguments. On all of them, it must then be replayed, and agree with `f`."""
    compiled = cr.compile(f)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*runs uncompiled")
        assert_agree(compiled(*copy.deepcopy(calls[0])), f(*copy.deepcopy(calls[0])), ulps)
    for args in calls:
        assert_agree(replayed(compiled, *copy.deepcopy(args)), f(*copy.deepcopy(args)), ulps)
    return compiled
