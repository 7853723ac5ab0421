"""Code written against the Array API."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import chainrules as cr
from tests.engine.agreement import assert_differentiates

X = np.array([0.3, -0.7, 1.2])


def fills(xp, x):
    out = xp.zeros((2, 3), dtype=x.dtype, device=x.device)
    out[0, :] = xp.sin(x)
    out += xp.eye(2, 3) * x[0]
    more = xp.asarray([1.0, 2.0, 3.0])
    more[1] = x[2] ** 2
    return out * more + xp.full((3,), x[1]) + xp.linspace(0, 1, 3) * xp.arange(3.0)


def aliases(xp, x):
    same, copy = xp.asarray(x), xp.asarray(x, copy=True)
    same[0] = x[1] ** 2
    copy[1] = 0
    return x.to_device("cpu") * copy


CASES = {
    "fills": fills,
    "aliases": aliases,
    "nested lists": lambda xp, x: xp.linalg.inv(xp.asarray([[x[0], 1], [x[1], x[2]]], dtype=xp.float64)),
    "names": lambda xp, x: xp.concat([xp.pow(xp.abs(x), 3), xp.atan2(x, 2.0), xp.permute_dims(x, (0,))]),
    "dtypes": lambda xp, x: xp.real(xp.astype(x, xp.complex128) ** 2) * xp.isdtype(x.dtype, "real floating"),
    "linalg": lambda xp, x: xp.linalg.vector_norm(x) + xp.vecdot(x, x) + xp.abs(xp.fft.rfft(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_does_what_numpy_does(name):
    with cr.unchecked_object_arrays():
        assert_differentiates(lambda x: CASES[name](x.__array_namespace__(), x), X)


def test_descending_order_is_stable():
    def f(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, descending=True)

    values, order = cr.vjp(f, np.array([1.0, 3.0, 1.0, 2.0]))[0]
    assert_array_equal(values, [3, 2, 1, 1])
    assert_array_equal(order, [1, 3, 0, 2])


def test_nested_differentiations_share_a_namespace():
    def inner(a, b):
        (xp,) = {a.__array_namespace__(), b.__array_namespace__()}
        out = xp.empty(2)
        out[0], out[1] = a * b, b
        return xp.prod(out)

    assert cr.grad(lambda a: cr.grad(inner, 1)(a, 3.0))(2.0) == 6


def test_a_kept_namespace_keeps_no_tape_and_still_works():
    kept = []
    cr.grad(lambda x: kept.extend([x.__array_namespace__(), weakref.ref(x.root.owner)]) or np.sum(x))(X)
    gc.collect()
    assert kept[1]() is None
    assert type(kept[0].zeros(2)) is np.ndarray


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x.to_device("gpu"), "device"),
        (lambda x: x.__array_namespace__(api_version="1999.01"), "version"),
        (lambda x: x.__array_namespace__().asarray(x, dtype=np.float32, copy=False), "copy"),
    ],
)
def test_bad_requests(f, message):
    with pytest.raises(ValueError, match=message):
        cr.vjp(f, X)


def test_array_api_extra():
    xpx = pytest.importorskip("array_api_extra")

    def f(x):
        a = xpx.at(xpx.create_diagonal(x))[0, 1].set(x[2] ** 2)
        return xpx.cov(a) + xpx.sinc(x) + xpx.kron(x, x)[:3] + xpx.pad(x, 1)[1:4] + xpx.nan_to_num(x)

    with cr.unchecked_object_arrays():
        assert_differentiates(f, X)


SCIPY = """
import numpy as np, chainrules as cr
from scipy import integrate, optimize, special, stats
from tests.engine.agreement import assert_differentiates

x = np.array([0.3, 0.7, 1.2, 0.5, 2.0])
with cr.unchecked_object_arrays():  # so that nothing is repeated with adapt
    for f in (
        stats.skew, stats.kurtosis, stats.gmean, stats.zscore, stats.sem, stats.circmean,
        special.softmax, special.logsumexp, integrate.trapezoid, integrate.simpson, optimize.rosen_hess,
    ):
        print(f.__name__)
        assert_differentiates(f, x)
assert_differentiates(stats.variation, x)  # it mixes a plain mask with traced arrays
"""


def test_scipys_array_api_paths():
    pytest.importorskip("scipy", "1.17")
    root, variables = Path(cr.__file__).parent.parent, {**os.environ, "SCIPY_ARRAY_API": "1"}
    run = subprocess.run([sys.executable, "-c", SCIPY], capture_output=True, text=True, cwd=root, env=variables)
    assert run.returncode == 0, run.stdout + run.stderr
