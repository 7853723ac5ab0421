"""Seeded random calls of the functions with many options: SciPy's values, and a pullback that is the adjoint."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import chainrules as cr
from chainrules.scipy import fft, integrate, linalg, signal
from chainrules.scipy.spatial import distance


def draw(rng, shape, complex_=False):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if complex_ else 0)


def check_linear(rng, f, x):
    """f is linear, so SciPy's f is its own pushforward, and <f(v), w> = <v, pullback(w)>."""
    y, pullback = cr.vjp(f, x)
    np.testing.assert_allclose(y, f(x), rtol=1e-10, atol=1e-12, strict=True)
    v, w = draw(rng, x.shape, np.iscomplexobj(x)), draw(rng, np.shape(y), np.iscomplexobj(y))
    np.testing.assert_allclose(cr.jvp(f, (x,), (v,))[1], f(v), rtol=1e-10, atol=1e-12)
    assert np.vdot(v, pullback(w)[0]).real == pytest.approx(np.vdot(f(v), w).real, rel=1e-9, abs=1e-11)


@pytest.mark.parametrize("name", ["dctn", "idctn", "dstn", "idstn"])
def test_cosine_transforms(name):
    rng, f = np.random.default_rng(0), getattr(fft, name)
    for kind, norm, orthogonal in itertools.product((1, 2, 3, 4), (None, "ortho", "forward"), (None, False, True)):
        options = {"type": kind, "s": rng.integers(2, 6, 2), "norm": norm, "orthogonalize": orthogonal}
        check_linear(rng, lambda x, options=options: f(x, **options), draw(rng, rng.integers(2, 6, 3)))


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
def test_fourier_transforms(name):
    rng, f = np.random.default_rng(1), getattr(fft, name)
    for norm, count, sized in itertools.product((None, "ortho", "forward"), (1, 2, 3), (False, True)):
        options = (rng.integers(1, 7, count) if sized else None, rng.permutation(3)[:count], norm)
        x = draw(rng, rng.integers(2, 6, 3), name not in ("rfftn", "ihfftn"))
        check_linear(rng, lambda x, options=options: f(x, *options), x)


@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve", "oaconvolve", "convolve2d", "correlate2d"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(name, mode):
    rng, f = np.random.default_rng(2), getattr(signal, name)
    for trial in range(12):
        rank = 2 if name.endswith("2d") else rng.integers(1, 4)
        shapes = rng.integers(1, 5, (2, rank))
        shapes = np.sort(shapes, axis=0)[:: rng.choice([-1, 1])] if mode == "valid" else shapes
        a, b = (draw(rng, shape, trial % 2) for shape in shapes)
        choices = ["fill", "wrap", "symm"] if name.endswith("2d") else ["auto", "direct", "fft"]
        option = rng.choice(choices) if not name.startswith(("fft", "oa")) else None
        check_linear(rng, lambda a, b=b, option=option: f(a, b, mode, option), a)
        check_linear(rng, lambda b, a=a, option=option: f(a, b, mode, option), b)


@pytest.mark.parametrize("name", ["trapezoid", "simpson", "cumulative_trapezoid", "cumulative_simpson"])
def test_quadratures(name):
    rng, f = np.random.default_rng(3), getattr(integrate, name)
    for count, axis in itertools.product(range(2, 8), (0, -1)):
        y = np.moveaxis(draw(rng, (count, 3)), 0, axis)
        for grid in ({"dx": 0.3}, {"x": np.cumsum(rng.uniform(0.1, 1, count))}, {"x": np.cumsum(np.abs(y), axis)}):
            check_linear(rng, lambda y, grid=grid, axis=axis: f(y, axis=axis, **grid), y)


def test_banded_solves_agree_with_dense_ones():
    rng = np.random.default_rng(4)
    for lower, upper, size in itertools.product(range(3), range(3), (3, 6)):
        ab, b = draw(rng, (lower + upper + 1, size), True), draw(rng, (size, 2))
        i, j = np.indices((size, size))

        def dense(ab, lower=lower, upper=upper, b=b, i=i, j=j):
            a = np.where((i - j <= lower) & (j - i <= upper), ab[np.clip(upper + i - j, 0, lower + upper), j], 0)
            return np.sum(np.abs(np.linalg.solve(a, b)))

        gradient = cr.grad(lambda ab, bands=(lower, upper), b=b: np.sum(np.abs(linalg.solve_banded(bands, ab, b))))(ab)
        np.testing.assert_allclose(gradient, cr.grad(dense)(ab), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("f", "factoriser"),
    [(linalg.solve, "get_lapack_funcs"), (linalg.solve_continuous_lyapunov, "schur")],
)
def test_one_factorisation_serves_every_order(monkeypatch, f, factoriser):
    calls, original = [], getattr(scipy.linalg, factoriser)
    monkeypatch.setattr(scipy.linalg, factoriser, lambda *args, **kw: calls.append(args) or original(*args, **kw))
    a = np.array([[4.0, 1.0], [2.0, 3.0]])
    cr.hvp(lambda a: np.sum(f(a, np.eye(2)) ** 2), a, a)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "f",
    [
        lambda p, data: linalg.solve(np.eye(4) + p[0], np.stack([data[:4], data[4:]], 1), check_finite=False)[:, 0],
        lambda p, data: signal.convolve(data, p, method="direct")[:4],
        lambda p, data: signal.lfilter(p, [1.0, 0.5] * p, data)[:4],
        lambda p, data: distance.cdist(p[None], np.reshape(data, (4, 2)))[0, :2],
    ],
)
def test_nan_in_data_that_no_used_result_depends_on_is_harmless(f):
    p, data = np.array([0.5, 1.5]), np.arange(8.0)
    gradient = cr.grad(lambda p, data: np.sum(f(p, data) ** 2))
    np.testing.assert_allclose(gradient(p, np.where(data == 6, np.nan, data)), gradient(p, data), rtol=1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "minkowski", "chebyshev"])
def test_coincident_points_add_nothing_to_a_gradient(metric):
    x = np.array([[1.0, 2.0], [1.0, 2.0]])
    np.testing.assert_array_equal(cr.grad(lambda x: np.sum(distance.cdist(x, x, metric)))(x), 0)


def test_distances_in_blocks():
    rng = np.random.default_rng(5)
    a, b, weights = draw(rng, (90, 4)), draw(rng, (500, 4)), draw(rng, (90, 500))
    blocked, whole = (
        cr.grad(lambda a, b, m=m: np.sum(weights * distance.cdist(a, b, m)), (0, 1))(a, b)
        for m in ("euclidean", "minkowski")
    )
    np.testing.assert_allclose(np.concatenate(blocked), np.concatenate(whole), rtol=1e-9)


def test_singular_and_nonfinite_systems_raise_as_in_scipy():
    with pytest.raises(np.linalg.LinAlgError):
        cr.vjp(lambda a: linalg.solve(a, np.ones(2)), np.ones((2, 2)))
    with pytest.raises(ValueError, match="infs or NaNs"):
        cr.vjp(linalg.inv, np.full((2, 2), np.nan))
