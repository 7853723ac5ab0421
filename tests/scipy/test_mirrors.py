"""The mirror mechanism: on plain values SciPy's own behaviour, on tracers a rule or an error."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import chainrules as cr
from chainrules.scipy import fft, linalg, special, stats
from chainrules.scipy._mirrors import mirror, mirror_of
from chainrules.scipy.spatial import distance

A = np.array([[4.0, 1.0], [2.0, 3.0]])


def test_a_mirror_looks_like_scipys_function():
    assert (linalg.solve.__name__, linalg.solve.__doc__) == ("solve", scipy.linalg.solve.__doc__)
    assert inspect.signature(linalg.solve) == inspect.signature(scipy.linalg.solve)
    assert inspect.signature(stats.norm.cdf) == inspect.signature(scipy.stats.norm.cdf)


def test_plain_calls_are_scipys_even_with_options_that_have_no_rule():
    (ours, _), _ = linalg.qr(A, mode="raw")
    np.testing.assert_array_equal(ours, scipy.linalg.qr(A, mode="raw")[0][0])


def test_other_names_are_scipys():
    assert linalg.hadamard is scipy.linalg.hadamard
    assert special.erf is scipy.special.erf
    assert stats.norm.fit == scipy.stats.norm.fit
    assert cr.scipy.constants.pi == np.pi
    assert {"hadamard", "solve"} <= set(dir(linalg)) & set(linalg.__all__)
    with pytest.raises(AttributeError):
        linalg.no_such_function  # noqa: B018


def test_mirror_of():
    assert mirror_of(scipy.linalg.solve) is linalg.solve
    assert mirror_of(scipy.spatial.distance.cdist) is distance.cdist
    assert mirror_of(scipy.fft.dct) is fft.dct
    assert mirror_of(scipy.linalg) is linalg
    assert mirror_of(scipy.stats.norm) is stats.norm
    assert mirror_of(scipy.stats.norm.logpdf) is stats.norm.logpdf
    assert cr.grad(mirror_of(scipy.stats.norm(1, 2).logpdf))(3.0) == -0.5
    assert cr.grad(mirror_of(scipy.stats.multivariate_normal([1], 4)).logpdf)(3.0) == -0.5
    for other in (scipy.linalg.hadamard, scipy.special.erf, scipy.stats.norm.fit, scipy.stats.rice(1).pdf, np, [], A):
        assert mirror_of(other) is None


@pytest.mark.parametrize("f", [linalg.solve, special.softmax, stats.norm, stats.norm.cdf, distance.cdist, fft.dct])
def test_mirrors_pickle_by_name(f):
    assert pickle.loads(pickle.dumps(f)) is f


def test_a_mirror_without_a_rule_refuses_tracers():
    def hidden(x):
        return 0.0

    bare = mirror(hidden)
    for call in (bare, lambda x: bare([x]), lambda x: bare(x={"key": x})):
        with pytest.raises(cr.NoRuleError, match="can't be traced"):
            cr.grad(call)(1.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.qr(a, mode="raw"),
        lambda a: linalg.eig(a, left=True),
        lambda a: linalg.eig(a, A),
        lambda a: linalg.solve_continuous_are(a, A, np.eye(2), np.eye(2), A),
        lambda a: linalg.solve(a, np.ma.masked_greater(A, 3)),
        lambda a: special.softplus(a, where=A > 2),
        lambda a: special.zeta(a, 1.0, np.empty((2, 2))),
        lambda a: distance.cdist(a, A, "hamming"),
        lambda a: distance.pdist(a, out=np.empty(1)),
        lambda a: cr.scipy.signal.filtfilt([1], [1, 0.5], a, method="gust"),
    ],
)
def test_an_option_without_a_rule_is_refused(f):
    with pytest.raises(cr.NoRuleError):
        cr.vjp(f, A)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.solve(a, a, overwrite_a=True, overwrite_b=True),
        lambda a: linalg.lu_factor(a, True)[0],
        lambda a: linalg.solve_triangular(A, a, overwrite_b=True),
        lambda a: fft.dct(a, overwrite_x=True),
    ],
)
def test_a_traced_array_is_never_overwritten(f):
    a, da = np.asfortranarray(A), np.asfortranarray(A)
    cr.vjp(f, a)[1](da)
    cr.jvp(f, (a,), (da,))
    np.testing.assert_array_equal([a, da], [A, A])


def test_a_filter_with_a_leading_zero_is_refused():
    with pytest.raises(ValueError, match="must not be 0"):
        cr.vjp(lambda b: cr.scipy.signal.lfilter_zi(b, [0, 2, 1]), np.ones(2))


def test_expm_frechet_takes_a_method():
    found = cr.vjp(lambda a: linalg.expm_frechet(a, A.T, "SPS", False), A)[0]
    np.testing.assert_allclose(found, linalg.expm_frechet(A, A.T, "SPS", False))


def test_a_users_rule_for_a_mirror_wins():
    with cr.rule_scope():
        cr.scalar_rule(special.sinc, lambda y, x: 7.0)
        assert cr.grad(special.sinc)(0.0) == 7.0


def test_without_scipy_the_import_names_the_extra():
    program = "import sys; sys.modules['scipy'] = None; import chainrules.scipy"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert 'ImportError: chainrules.scipy needs SciPy. Install it with: pip install "chainrules[scipy]"' in run.stderr


@pytest.mark.parametrize(
    ("name", "count"),
    [("expm", 1), ("sqrtm", 1), ("cosm", 1), ("polar", 1), ("solve_sylvester", 3), ("solveh_banded", 2)],
)
def test_an_empty_matrix_has_an_empty_derivative(name, count):
    empty, f = np.zeros((0, 0)), getattr(linalg, name)
    y, pullback = cr.vjp(lambda x: f(*[x] * count), empty)
    assert pullback(y)[0].shape == (0, 0)
    assert np.shape(cr.jvp(lambda x: f(*[x] * count), (empty,), (empty,))[1]) == np.shape(y)
