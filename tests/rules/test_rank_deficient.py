"""Matrices that lack full rank, but only up to rounding. Whatever LAPACK's kernel does, no derivative is wrong."""

import numpy as np
import pytest
from numpy import linalg

import chainrules as cr
from tests.rules.matrices import Draw
from tests.sampling import seeds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KINDS = [(np.float64, 1.0), (np.float64, 1e-40), (np.float64, 1e40), (np.float32, 1.0), (np.complex128, 1.0)]


def weighted(x):
    return np.sum(np.real(x * np.cos(np.arange(1, x.size + 1, dtype=x.real.dtype)).reshape(x.shape)))


def projector(v):
    return np.outer(v, v.conj())


def scipy_linalg():
    return pytest.importorskip("chainrules.scipy.linalg")


def rebuilt(a, rank=None):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return (u * s)[:, :rank] @ vh[:rank]


def outcomes(matrix_function, shape, dtype, scale):
    """For random matrices of rank 2: the outcome of `grad`, `jvp` and `hvp`, against differences in float64."""
    found = [set(), set(), set()]
    for seed in seeds(1, 6):
        draw = Draw((seed + KINDS.index((dtype, scale)) + sum(shape)) % 6)  # each kind starts with another matrix
        like = draw.complex if dtype is np.complex128 else draw.real
        a, da = draw.conditioned(like(*shape), [2, 1, 0, 0][: min(shape)]), like(*shape)
        before, here, after = (weighted(matrix_function(scale * (a + t * da))) for t in (-1e-4, 0, 1e-4))
        size = np.max(np.abs(matrix_function(scale * (a + 1e-4 * da))))
        slope, curvature = (after - before) / 2e-4, (after + before - 2 * here) / 1e-8
        x, dx = (scale * a).astype(dtype), (scale * da).astype(dtype)

        def f(x):
            return weighted(matrix_function(x))

        derivatives = [
            (lambda x, dx: np.vdot(cr.grad(f)(x), dx).real, slope),
            (lambda x, dx: cr.jvp(f, (x,), (dx,))[1], slope),
            (lambda x, dx: np.vdot(cr.hvp(f, x, dx), dx).real, curvature),
        ]
        for seen, (derivative, expected) in zip(found, derivatives):
            try:
                value = derivative(x, dx)
            except cr.DifferentiationError:
                value = np.nan
            right = value == pytest.approx(expected, rel=1e-3, abs=1e-3 * size)
            seen.add("right" if right else "loud" if np.isnan(value) else "wrong")
    return found


SMOOTH = {
    "gram": lambda a: (r := linalg.qr(a).R).conj().T @ r,
    "qr": lambda a: np.matmul(*linalg.qr(a)),
    "svd": rebuilt,
    "best fit": lambda a: rebuilt(a, 1),
    "pinv": lambda a: linalg.pinv(a, 0.01),
    "lu": lambda a: np.matmul(*scipy_linalg().lu(a, permute_l=True)),
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(("dtype", "scale"), KINDS)
@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (4, 5)])
def test_a_smooth_function_is_right_or_loud(name, shape, dtype, scale):
    assert "wrong" not in set.union(*outcomes(SMOOTH[name], shape, dtype, scale))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: projector(linalg.qr(a).Q[:, -1]),
        lambda a: projector(linalg.svd(a).U[:, -1]),
        lambda a: linalg.qr(a, "raw")[0],
        lambda a: scipy_linalg().lu(a)[1],
    ],
)
@pytest.mark.parametrize(("dtype", "scale"), KINDS[:4])
def test_the_last_pivot_of_a_real_square_matrix_does_no_harm(f, dtype, scale):
    assert outcomes(f, (3, 3), dtype, scale)[:2] == [{"right"}] * 2


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.qr(a).Q,
        lambda a: linalg.qr(a, "complete").Q[:, -1],
        lambda a: linalg.qr(a, "raw")[0],
        lambda a: linalg.svd(a, full_matrices=False).U,
        lambda a: projector(linalg.svd(a).U[:, -1]),
        lambda a: scipy_linalg().lu(a)[1],
        lambda a: scipy_linalg().polar(a)[0],
    ],
)
@pytest.mark.parametrize(("dtype", "scale"), KINDS)
def test_what_rounding_picked_has_no_derivative(f, dtype, scale):
    assert outcomes(f, (4, 3), dtype, scale) == [{"loud"}] * 3


@pytest.mark.parametrize("scale", [1.0, 1e-40, 1e40])
def test_slogdet_has_no_derivative(scale):
    assert outcomes(lambda a: linalg.slogdet(a)[1], (3, 3), np.float64, scale) == [{"loud"}] * 3


def test_cofactors_hold_if_det_and_inv_round_differently(monkeypatch):
    """With threads, OpenBLAS factorises a matrix of some sizes by one routine for `det` and by another for `inv`."""
    inv = linalg.inv
    monkeypatch.setattr(linalg, "inv", lambda a: inv(a[::-1, ::-1])[::-1, ::-1])
    for seed in range(6):
        draw = Draw(seed)
        a = draw.conditioned(draw.real(3, 3), [2, 1, 1e-14 * (seed % 2)]) * [1, 1e-12, 1e12] * [[1e9], [1], [1e-9]]
        expected = np.cross(np.roll(a, -1, 0), np.roll(a, -2, 0))
        np.testing.assert_allclose(cr.grad(linalg.det)(a), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.qr(a).Q,
        lambda a: linalg.slogdet(a[:3])[1],
        lambda a: scipy_linalg().lu(a)[1],
    ],
)
def test_a_small_column_is_not_a_dependent_one(f):
    a, columns = Draw(0).real(4, 3), np.array([1, 1, 1e-20])
    tiny, small = (cr.grad(lambda a, c=c: weighted(f(a * c)))(a) for c in (columns, columns**0.4))
    np.testing.assert_allclose(tiny, small, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("f", [lambda a: linalg.qr(a).Q, lambda a: linalg.slogdet(a[:3])[1]])
def test_compiled_code_decides_the_rank_at_each_call(f):
    draw, gradient = Draw(0), cr.compile(cr.grad(lambda a: weighted(f(a))))
    assert np.isfinite(gradient(draw.real(4, 3))).all()
    assert np.isnan(gradient(draw.real(4, 2) @ draw.real(2, 3))).any()
