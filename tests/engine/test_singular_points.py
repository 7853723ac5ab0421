"""Where one step is singular, a smooth function's derivative is right or loud, and a kink keeps its convention."""

import math

import numpy as np
import pytest

import chainrules as cr
from tests.compiler.agreement import check
from tests.engine import singular_programs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*uses FloatingPointError")

norm = np.linalg.norm
O1, O2, ONES, EYE = np.zeros(1), np.zeros(2), np.ones(2), np.eye(2)
POINTS = np.array([0.0, 0.0, 3.0, 4.0])


def forward(f):
    return lambda x: np.array([cr.jvp(f, (x,), (e,))[1] for e in np.eye(len(x), dtype=x.dtype)])


def compiled(g):
    def call(x):
        fast = cr.compile(g)
        fast(x + np.linspace(0.25, 0.5, len(x)))  # the recording is made at an ordinary point
        return fast(x)

    return call


def mapped(g):
    return lambda x: cr.vmap(g)(np.stack([x + 0.25, x]))[1]


GRADIENTS = {
    "grad": cr.grad,
    "forward": forward,
    "vjp": lambda f: lambda x: cr.vjp(f, x)[1](1.0)[0],
    "compiled": lambda f: compiled(cr.grad(f)),
}
HESSIANS = {
    "hessian": cr.hessian,
    "hvp": lambda f: lambda x: np.array([cr.hvp(f, x, e) for e in np.eye(len(x))]),
    "reverse": lambda f: lambda x: np.array([cr.grad(lambda x, i=i: cr.grad(f)(x)[i])(x) for i in range(len(x))]),
}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def assert_right_or_loud(compute, want, tolerance=1e-6):
    try:
        got = compute()
    except cr.DifferentiationError as error:
        assert "test_singular_points.py" in str(error)
    else:
        np.testing.assert_allclose(np.where(np.isnan(got), want, got), want, tolerance, tolerance)


def distances(p):
    p = p.reshape(-1, 2)
    return np.sqrt(np.sum((p[:, None] - p) ** 2, axis=-1))


def matrix_log(t):
    values, vectors = np.linalg.eigh(EYE + t[0] * (1 - EYE))
    return ((vectors * np.log(values)) @ vectors.T)[0, 1]


def rotated(w):
    angle = norm(w)
    return (w[0] * np.sin(angle) / angle if angle > 0 else 0.0) + w[1]


def annuity(x):
    rate = x[0].item()
    try:
        return ((1 + rate) ** 10 - 1) / rate
    except ZeroDivisionError:
        return 10.0


def with_numpys_error(x):
    try:
        with np.errstate(all="raise"):
            return np.sum(np.divide(np.expm1(x), x))
    except FloatingPointError:
        return 1.0


def lookup(x):
    table, low, high = 3 * np.arange(6.0), int(x[0]), int(np.ceil(x[0]))
    return table[low] + (x[0] - low) * (table[high] - table[low])


def on_simplex(p):
    assert abs(p.sum() - 1) < 1e-9
    return 1 / (1 + 2 / p[0]) + p[1]


def relative_growth(u):
    return np.sum(np.where(u == 0, 1, np.expm1(u) / u))


def far_apart(x):
    soft, z = np.log1p(np.exp(-abs(x[0]))), x[0] + 3
    for _ in range(3):
        z = np.maximum(z, 0.1)
    return soft + np.where(x[0] > 0, x[0], 0) + z - x[0]


root = cr.primitive(lambda x: np.sqrt(x))
cr.rrule.register(root)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), dy / (2 * f(x)))))

SMOOTH = {
    "cosine of a root": (lambda x: np.cos(np.sqrt(x[0])), O1, [-0.5]),
    "square of a root": (lambda x: np.sum(np.sqrt(x) ** 2), np.array([0.0, 2.0]), [1, 1]),
    "an author's root": (lambda x: np.cos(root(x[0])), O1, [-0.5]),
    "saturation": (lambda x: np.sum(1 / (1 + 2 / x)), O2, [0.5, 0.5]),
    "product by logs": (lambda x: np.exp(np.sum(np.log(x))), np.array([0.0, 2.0]), [2, 0]),
    "cube root of a cube": (lambda x: np.cbrt(x[0] ** 3), O1, [1]),
    "overflow": (lambda x: np.log(1 + np.exp(x[0])), np.array([800.0]), [1]),
    "beside a mask": (lambda x: np.sum(np.cos(np.sqrt(x)) + np.where(x > 0, np.sqrt(x), 0) * 0), O2, [-0.5, -0.5]),
    "beside a kink": (lambda x: np.cos(np.sqrt(x[0])) + abs(x[1]), O2, [-0.5, 0]),
    "signed log": (lambda x: np.sum(np.sign(x) * np.log1p(abs(x))), O2, [1, 1]),
    "copied sign": (lambda x: np.sum(np.copysign(np.expm1(abs(x)), x)), O2, [1, 1]),
    "patched": (lambda x: np.sum(np.where(x == 0, 1, np.expm1(x) / x)), O2, [0.5, 0.5]),
    "threshold": (lambda x: 1.0 if abs(x[0]) < 1e-8 else np.expm1(x[0]) / x[0], O1, [0.5]),
    "three ways": (lambda x: np.sum(np.where(x > 0, x, np.where(x < 0, np.sin(x), 0))), O2, [1, 1]),
    "truth": (lambda x: x[0] * x[1] if x[0] else 0, np.array([0.0, 3.0]), [3, 0]),
    "no entry": (lambda x: np.sum(x) if x.any() else 0.0, O2, [1, 1]),
    "stable sigmoid": (lambda x: np.sum(np.where(x >= 0, 1, np.exp(-abs(x))) / (1 + np.exp(-abs(x)))), O2, [0.25] * 2),
    "kink first": (lambda x: np.sum(np.log1p(np.exp(-abs(x))) + np.where(x > 0, x, 0)), O2, [0.5, 0.5]),
    "Python's extremes": (lambda x: max(x) + np.log1p(np.exp(min(x) - max(x))), np.ones(2), [0.5, 0.5]),
    "saturation on a fine scale": (lambda x: 1 / (1 + 2e-6 / x[0]), O1, [5e5]),
    "annuity": (lambda x: 360.0 if x[0] == 0 else (1 - (1 + x[0]) ** -360) / x[0], O1, [-64980]),
    "near a jump": (lambda x: np.sign(x[0]) * np.log1p(abs(x[0])) + 20 * x[0] * (abs(x[0]) > 5e-4), O1, [1]),
    "near a step": (lambda x: np.sign(x[0]) * np.log1p(abs(x[0])) + 2.0 * (abs(x[0]) > 5e-4), O1, [1]),
    "closeness": (lambda x: 1.0 if np.isclose(x[0], 1) else np.log(x[0]) / (x[0] - 1), np.ones(1), [-0.5]),
    "its own condition": (lambda x: np.sum(np.where(x, np.expm1(x) / x, 1)), O2, [0.5, 0.5]),
    "as booleans": (lambda x: np.sum(np.where(x.astype(bool), np.expm1(x) / x, 1)), O2, [0.5, 0.5]),
    "product of roots": (lambda x: np.sqrt(x) @ np.sqrt(x), np.array([0.0, 4.0]), [1, 1]),
    "contraction of roots": (lambda x: np.einsum("i,i", np.sqrt(x), np.sqrt(x)), np.array([0.0, 4.0]), [1, 1]),
    "polar form": (lambda x: np.hypot(*x) * np.cos(np.arctan2(x[1], x[0])), O2, [1, 0]),
    "zero angle": (rotated, O2, [1, 1]),
    "repeated eigenvalue": (matrix_log, O1, [1]),
    "saturation on a very fine scale": (lambda x: x[0] + 1 / (1 + 2e-11 / x[0]), O1, [5e10]),
    "beside curvature": (lambda x: np.cos(np.sqrt(x[0])) + 1e4 * x[0] ** 2, O1, [-0.5]),
    "patched beside a lasso": (lambda x: np.where(x == 0, 1, np.expm1(x) / x)[0] + abs(x[1]), O2, [0.5, 0]),
    "patched under a lasso": (lambda x: np.sum(np.where(x == 0, 1, np.expm1(x) / x) + abs(x) / 50), O2, [0.5, 0.5]),
    "both parts": (lambda x: max(x[0], 0) - max(-x[0], 0), O1, [1]),
    "both parts of a gap": (lambda x: np.sum(np.where(x > 0, x, 0) - np.where(0 - x > 0, -x, 0)), O1, [1]),
    "ELU": (lambda x: np.sum(np.clip(x, 0, None) + np.where(x < 0, np.expm1(x), 0)), O2, [1, 1]),
    "steps": (lambda x: np.sum(np.heaviside(x, 0) * x + np.signbit(x) * np.sin(x)), O2, [1, 1]),
    "first and shared extremes": (lambda x: x[np.argmax(x)] + np.min(x), ONES, [1, 1]),
    "0 / 0 replaced": (lambda x: np.sum(np.where(np.isnan(y := np.expm1(x) / x), 1, y)), O2, [0.5, 0.5]),
    "0 / 0 returned from": (lambda x: y if np.isfinite(y := np.expm1(x[0]) / x[0]) else 1.0, O1, [0.5]),
    "Python's error caught": (annuity, O1, [45]),
    "NumPy's error caught": (with_numpys_error, O1, [0.5]),
    "table lookup": (lookup, np.array([2.0]), [3]),
    "floor beside ceiling": (lambda x: np.sum((x - np.floor(x)) * (np.ceil(x) - np.floor(x)) + np.floor(x)), O1, [1]),
    "membership": (lambda x: np.sum(np.where(np.isin(x, [0]), 1, np.expm1(x) / x)), O2, [0.5, 0.5]),
    "support": (lambda x: np.sum(x[np.argwhere(x)]), np.array([0.0, 1.0]), [1, 1]),
    "joint support": (lambda x: np.sum(x[np.logical_and(ONES, x)]), np.array([0.0, 1.0]), [1, 1]),
    "realness": (lambda x: ((z.real if np.isreal(z := 1 + 1j * x[0]) else z) * 1j).real, O1, [-1]),
    "order and maximum": (lambda x: np.max(x) + x[np.argsort(x)[0]], ONES, [1, 1]),
    "sorted beside its order": (lambda x: np.sort(x) @ np.array([1, 2])[np.argsort(x)], ONES, [1, 2]),
    "partitioned": (lambda x: np.partition(x, 1) @ np.array([1, 2])[np.argpartition(x, 1)], ONES, [1, 2]),
    "cast and ceiling": (lambda x: np.sum((x - (low := x.astype(int))) * (np.ceil(x) - low) + low), ONES, [1, 1]),
    "microseconds": (lambda x: relative_growth(x / 1e-6), O1, [5e5]),
    "a year in seconds": (lambda x: relative_growth(x * 3e7), O1, [1.5e7]),
    "femtometres": (lambda x: np.cos(np.sqrt(x[0] / 1e-15)), O1, [-5e14]),
    "nanometres beside curvature": (lambda x: relative_growth(x * 1e9) + 1e20 * x[0] ** 2 + 1e3, O1, [5e8]),
    "an oscillation in nanometres": (lambda x: np.sign(x[0]) * np.sin(abs(x[0]) * 1e9), O1, [1e9]),
    "saturation under curvature": (lambda x: 1 / (1 + 2e-7 / x[0]) + 1e16 * x[0] ** 2, O1, [5e6]),
    "penalty wall": (lambda x: 1e10 if x[0] < 0 else np.cos(np.sqrt(x[0])), O1, [-0.5]),
    "kinks in between": (far_apart, O1, [0.5]),
    "root of an overflow": (lambda x: np.sqrt(1 + x[0] ** 2) + x[1], np.array([1e200, 1]), [1, 1]),
    "length that overflows": (lambda x: norm(x) + np.std(x), np.array([3e200, 4e200]), [0.1, 1.3]),
    "geometric mean": (lambda x: np.prod(np.repeat(x, 400)) ** (1 / 400), np.array([0.1]), [1]),
    "narrow domain": (lambda x: 0.0 if x[0] == 0 else np.log1p(-((300 * x[0]) ** 2)) / x[0], O1, [-9e4]),
}


@each("way", GRADIENTS)
@each("f, x, want", SMOOTH)
def test_a_smooth_gradient_is_right_or_loud(way, f, x, want):
    assert_right_or_loud(lambda: way(f)(x), want)


@pytest.mark.parametrize("name", ["square of a root", "saturation", "signed log", "patched", "contraction of roots"])
def test_the_same_in_a_batch_in_float32_and_on_large_arrays(name):
    f, x, want = SMOOTH[name]
    assert_right_or_loud(lambda: mapped(cr.grad(f))(x), want)
    assert_right_or_loud(lambda: cr.grad(f)(x.astype("f4")), want, 1e-4)
    assert_right_or_loud(lambda: cr.grad(f)(np.tile(x, 3000)), np.tile(want, 3000))
    assert_right_or_loud(lambda: cr.jacobian(lambda x: np.arange(6) * f(x))(x)[1], want)


def test_the_same_in_float16_and_beside_a_large_value():
    assert_right_or_loud(lambda: cr.grad(lambda x: 1 / (1 + 2 / x))(np.float16(0)), 0.5)
    assert_right_or_loud(lambda: cr.grad(lambda x: np.cos(np.sqrt(x)) + 50000)(np.float32(0)), -0.5)


@pytest.mark.parametrize("seed", [*range(150), 828, 1217])
def test_random_functions_with_a_singular_step(seed):
    singular_programs.check(seed)


@pytest.mark.parametrize("seed", range(8))
def test_a_probe_neither_minds_random_draws_nor_uses_them_up(seed):
    rng, twin = np.random.default_rng(seed), np.random.default_rng(seed)
    hessian = cr.hvp(lambda w: (rng.random() < 0.5) * (w @ w) + norm(w) ** 2, O2, ONES)
    np.testing.assert_allclose(hessian, 2 + 2 * (twin.random() < 0.5))
    assert rng.random() == twin.random()


def test_special_cases_in_adapted_code_and_behind_a_check_of_the_input():
    def caught(x):
        try:
            return math.exp(math.log(x))
        except ValueError:
            return x * (x < 0)

    close = cr.adapt(lambda x: 1.0 if math.isclose(x, 1) else math.log(x) / (x - 1))
    assert_right_or_loud(lambda: cr.grad(close)(1.0), -0.5)
    assert_right_or_loud(lambda: cr.grad(cr.adapt(caught))(0.0), 1)
    assert_right_or_loud(lambda: cr.grad(on_simplex)(np.array([0.0, 1.0])), [0.5, 1])


@pytest.mark.parametrize("count", [1, 100])
def test_a_function_that_cant_be_run_again_is_not_vouched_for(count):
    for f in (relative_growth, lambda x: np.sum(np.cos(np.sqrt(x)))):
        batches = iter(range(1, count + 1))
        with pytest.raises(cr.DifferentiationError, match="when it was run again"):
            cr.grad(lambda x, f=f, batches=batches: f(x) * next(batches))(O2)


def test_hessians_on_the_scales_of_raw_data():
    rows = (np.random.default_rng(0).normal(size=(200, 2)) * 1e4).astype("f4")

    def logistic(w):
        return np.mean(np.maximum(rows @ w, 0) + np.log1p(np.exp(-abs(rows @ w))))

    def matern(t):
        return (1 + (hours := abs(t - 1.7e9) / 3600)) * np.exp(-hours)

    assert_right_or_loud(lambda: cr.hessian(logistic)(O2.astype("f4")), rows.T @ rows / 800, 1e-4)
    assert_right_or_loud(lambda: cr.hessian(matern)(1.7e9) * 3600**2, -1)
    assert_right_or_loud(lambda: cr.hessian(lambda w: np.cos(norm(w) / 1e-9))(O2), -1e18 * EYE)


@pytest.mark.parametrize("seed", range(6))
def test_a_masked_rectifier_with_a_lasso_keeps_its_convention(seed):
    rng = np.random.default_rng(seed)
    rows, y = rng.normal(size=(8, 4)), rng.normal(size=8)
    gradient = cr.grad(lambda w: np.sum(((z := rows @ w) * (z > 0) - y) ** 2) + 0.1 * np.sum(abs(w)))(np.zeros(4))
    assert not gradient.any()


def test_a_slope_limiter_keeps_its_convention_on_a_uniform_state():
    def misfit(u):
        a, b = np.diff(u)[1:], np.diff(u)[:-1]
        return np.sum((u[1:-1] + np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0) / 2) ** 2)

    np.testing.assert_allclose(cr.grad(misfit)(np.ones(4)), [0, 2, 2, 0])


def test_a_logarithm_of_an_underflow_is_loud():
    assert np.isnan(cr.grad(lambda s: np.log(np.linalg.det(s * np.eye(200))))(0.01))
    assert np.isnan(cr.grad(lambda x: np.log(np.exp(x)))(-800.0))


def test_a_tie_is_remembered_when_its_operand_is_let_go(monkeypatch):
    monkeypatch.setattr("chainrules.engine.singular.kinks._MOST_HELD", 100)
    assert_right_or_loud(lambda: forward(far_apart)(O1), [0.5])


def test_the_error_names_the_singular_line():
    def f(x):
        y = np.sqrt(x)
        return np.cos(y)

    with pytest.raises(cr.DifferentiationError, match=rf"numpy.sqrt, called at .*:{f.__code__.co_firstlineno + 1}:"):
        cr.grad(f)(0.0)


RIGHT = {
    "power by a root": (lambda x: np.sum(x * np.sqrt(x)), O2, [0, 0]),
    "both ends": (lambda x: x[0] * np.sqrt(x[0]) + np.sqrt(1 - x[1]) ** 3, np.array([0.0, 1.0]), [0, 0]),
    "saturated sigmoid": (lambda x: np.sum(1 / (1 + np.exp(-x))), np.array([-800.0, 0.0]), [0, 0.25]),
    "harmless test": (lambda x: 3 * x[0] if x[0] == 0 else 3 * np.sin(x[0]), O1, [3]),
    "jump": (lambda x: np.sum(np.where(x == 0, 5, x)), O2, [0, 0]),
    "fine scale": (lambda x: np.tanh(1e5 * x[0]) + (x[0] == 0) * 0, O1, [1e5]),
    "tie beside a test": (lambda x: np.max(x) + 0 * np.sum(x == 1), np.ones(3), [1 / 3] * 3),
    "exact fit": (lambda x: norm(x - 1) ** 2, ONES, [0, 0]),
    "kink at the edge of a domain": (lambda x: x[0] * np.sqrt(x[0]) + abs(x[1]), O2, [0, 0]),
    "entropy by nansum": (lambda p: np.nansum(p * np.log(p)), np.array([0.0, 1.0]), [0, 1]),
    "kinks of two kinds": (lambda x: np.sum(np.where(x > 0, x, 0) + np.maximum(x, 0)), O2, [0.5, 0.5]),
    "selected infinity": (
        lambda x: np.sum(np.sqrt(np.where(x > 0, x, np.inf))),
        np.array([-1.0, 4]),
        [0, 0.25],
    ),
    "overflow with a slope": (lambda x: np.sum(x * x), np.array([1e200, 1]), [2e200, 2]),
    "high root of a true zero": (lambda x: np.sum(x**40) ** (1 / 40), O2, [0, 0]),
    "signed root": (lambda x: np.sum(np.sign(x) * np.sqrt(abs(x) + 1e-6)), O2, [0, 0]),
    "soft threshold": (lambda x: np.sum(np.sign(x) * np.maximum(abs(x) - 1e-5, 0)), O2, [0, 0]),
}


@each("way", GRADIENTS)
@each("f, x, want", RIGHT)
def test_a_doubt_that_proves_harmless_changes_nothing(way, f, x, want):
    np.testing.assert_allclose(way(f)(x), want, atol=1e-12)


MASKS = {
    "discarded branch": (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), np.array([-1.0, 0, 4]), [0, 0, 0.25]),
    "entropy": (lambda p: np.sum(np.where(p > 0, p * np.log(p), 0)) ** 2, np.array([0.0, 1.0]), [0, 0]),
    "constant mask": (lambda x: np.array([0.0, 1.0]) @ np.sqrt(x), np.array([0.0, 4.0]), [0, 0.25]),
    "masked root": (lambda x: np.sum([0, 1] * np.sqrt(x)), np.array([0.0, 4.0]), [0, 0.25]),
    "dropped entry": (lambda x: np.sum(np.cos(np.sqrt(x))[1:] * 0 + np.log(x)[1:]), np.array([0.0, 4.0]), [0, 0.25]),
    "clamped log": (lambda x: np.sum(np.maximum(np.log(x), -9)), np.array([0.0, 4.0]), [0, 0.25]),
    "own distance": (lambda p: np.sum(distances(p)), POINTS, [-1.2, -1.6, 1.2, 1.6]),
    "kernel": (lambda p: np.sum(distances(p) ** 2), POINTS, [-12, -16, 12, 16]),
    "tested distance": (lambda p: np.sum(np.where((r := distances(p)) > 0, 125 / r, 0)), POINTS, [6, 8, -6, -8]),
    "lasso": (lambda x: np.sum(abs(x)) + norm(x), O2, [0, 0]),
    "rectifier": (lambda x: np.sum(np.maximum(x, 0) + abs(x) + (x > 1)) + np.max(x), O2, [1, 1]),
    "rectifiers by branches": (lambda x: sum(v if v > 0 else v / 4 for v in x), O2, [0.25, 0.25]),
    "python's max": (lambda x: max(x[0], 0.0), O1, [1]),
    "missing data": (lambda x: np.nansum((x - [np.nan, 1]) ** 2), O2, [0, -2]),
    "own difference": (lambda x: np.sum(np.sign(d := x[:, None] - x) * d), np.array([1.0, 2.0]), [-2, 2]),
    "infinite cut points": (lambda x: np.sum(np.tanh(([-np.inf, 0, np.inf] - x[0]) / (x[1] + 1))), O2, [-1, 0]),
    "no dose": (lambda x: np.sum(1 / (1 + (x[1] / np.array([0.0, 1.0])) ** x[0])), ONES, [0, -0.25]),
    "share clipped": (lambda x: x @ x + np.mean(np.clip(x, -1, 1) != x), np.array([0.5, 2.0]), [1, 4]),
    "infinite diagonal": (lambda p: np.sum(np.where(np.isinf(e := 125 / distances(p)), 0, e)), POINTS, [6, 8, -6, -8]),
    "maximum of a twin": (lambda x: np.sum(x * (abs(x) == abs(x).max())), np.array([1.0, 2.0]), [0, 1]),
    "own median": (lambda x: np.sum(x * (x == np.median(x))), np.array([1.0, 2.0, 4.0]), [0, 1, 0]),
    "own maximum": (lambda x: np.sum(x * (x == x.max())), np.array([1.0, 2.0]), [0, 1]),
}


@each("f, x, want", MASKS)
def test_masks_and_kinks_keep_their_convention_in_one_run(f, x, want):
    runs = []
    np.testing.assert_allclose(cr.grad(lambda x: (runs.append(1), f(x))[1])(x), want, atol=1e-12)
    assert len(runs) == 1
    for way in (forward, lambda f: compiled(cr.grad(f))):
        np.testing.assert_allclose(way(f)(x), want, atol=1e-12)


@pytest.mark.parametrize("name", ["discarded branch", "entropy", "masked root"])
def test_masks_take_one_run_in_forward_mode_too(name):
    runs, (f, x, want) = [], MASKS[name]
    assert cr.jvp(lambda x: (runs.append(1), f(x))[1], (x,), (np.ones_like(x),))[1] == sum(want)
    assert len(runs) == 1


@pytest.mark.parametrize("rows", [5, 5000])
def test_ties_that_cant_move_take_one_run(rows):
    runs, rng = [], np.random.default_rng(0)
    padded = np.concatenate([rng.normal(size=(rows, 3)), np.zeros((2, 3))])

    def loss(w):
        runs.append(1)
        hidden = np.maximum(padded @ w, 0)
        return np.sum(np.where(hidden > 0, hidden, hidden / 10) * np.sign(hidden)), np.mean(hidden == 0)

    w = rng.normal(size=3)
    np.testing.assert_allclose(cr.grad(loss, has_aux=True)(w)[0], (padded @ w > 0) @ padded)
    assert len(runs) == 1


def test_a_large_masked_diagonal_takes_one_run():
    runs, p = [], np.random.default_rng(0).normal(size=200)

    def energy(p):
        runs.append(1)
        r = distances(p)
        return np.sum(np.where(np.eye(100) == 0, 1 / r, 0)) + np.sum((1 + r) * np.exp(-r))

    assert np.isfinite(cr.grad(energy)(p)).all() and len(runs) == 1


SQUARES = {
    "norm": (lambda w: norm(w) ** 2, O2, 2 * EYE),
    "norm of order 2": (lambda w: norm(w, 2, 0, True)[0] ** 2.0, O2, 2 * EYE),
    "rows": (lambda w: np.sum(np.linalg.vector_norm(np.stack([w, w + 1]), axis=1) ** 2), O2, 4 * EYE),
    "matrix": (lambda w: np.square(np.linalg.matrix_norm(np.outer(w, ONES))), O2, 4 * EYE),
    "scaled": (lambda w: np.exp(-0.5 * (r := norm(w) / 2) * r), O2, -EYE / 4),
    "hypot": (lambda w: np.hypot(w[0], w[1]) ** 2, O2, 2 * EYE),
    "half power": (lambda w: ((w @ w) ** 0.5) ** 2, O2, 2 * EYE),
    "spectrum": (lambda w: np.sum(abs(np.fft.fft(w)) ** 2), ONES, 4 * EYE),
    "std": (lambda w: w.std(ddof=1) ** 2, ONES, 2 * EYE - 1),
    "reduced hypot": (lambda w: np.hypot.reduce(w) ** 2, O2, 2 * EYE),
    "contracted": (lambda w: np.einsum("i,i", abs(w), abs(w)) + np.vecdot(abs(w), abs(w)), O2, 4 * EYE),
    "on the axis": (lambda w: np.hypot(np.hypot(*w), 2), O2, EYE / 2),
    "norm of norms": (lambda w: norm(norm(np.stack([w, w + 1]), axis=1)) ** 2, O2, 4 * EYE),
    "made twice": (lambda w: norm(w) * norm(w), O2, 2 * EYE),
    "read twice": (lambda w: (r := abs(w))[0] * r[0] + r[1] ** np.array(2), O2, 2 * EYE),
    "beside a lasso": (lambda w: np.sum(abs(w) * abs(w) + abs(w)), O2, 2 * EYE),
    "inner product": (lambda w: np.dot(r := abs(w), 3 * r), O2, 6 * EYE),
    "stacked": (lambda w: np.sum(np.stack([norm(w), w[0] + 1, norm(w + 1)]) ** 2), O2, [[6, 0], [0, 4]]),
    "chosen": (lambda w: np.sum(np.where([True, False], abs(w), 3 * w).astype(float) ** 2), O2, [[2, 0], [0, 18]]),
    "nearest": (lambda w: np.min(norm(w - POINTS.reshape(2, 2), axis=1)) ** 2, O2, 2 * EYE),
    "no length at rest": (
        lambda w: np.sum((norm(w - POINTS.reshape(2, 2), axis=1) - np.array([0, 5])) ** 2),
        O2,
        2 * EYE + [[0.72, 0.96], [0.96, 1.28]],
    ),
    "math's root": (cr.adapt(lambda w: math.sqrt(w @ w) ** 2), O2, 2 * EYE),
    "math's distances": (cr.adapt(lambda w: math.hypot(*w) ** 2 + math.dist(w, O2) ** 2), O2, 4 * EYE),
    "other halves": (lambda w: ((w @ w) ** np.float64(0.5)) ** 2 + np.float_power(w @ w, 0.5) ** 2, O2, 4 * EYE),
    "clipped": (lambda w: np.clip(norm(w), 0, 1) ** 2 + np.maximum(0, -norm(w)) ** 2, O2, 2 * EYE),
    "summed": (lambda w: (sum([r := norm(w).copy(), r]) + (0 - 3 * r)) ** 2, O2, 2 * EYE),
    "shifted": (lambda w: (norm(w - [3, 4]) + 0) ** 2 + norm(w) ** 4, O2, 2 * EYE),
}


@each("way", HESSIANS)
@each("f, x, want", SQUARES)
def test_the_square_of_a_length_is_exact(way, f, x, want):
    np.testing.assert_allclose(way(f)(x), want, atol=1e-12)


def test_to_fourth_order_and_for_an_authors_length():
    length = cr.primitive(lambda x: abs(x))
    cr.scalar_rule(length, lambda y, x: np.sign(x))
    cr.length_rule(length, lambda x: 0 * x)
    cr.length_rule(length, lambda x: x * x)  # the later one counts
    assert cr.grad(cr.grad(cr.grad(cr.grad(lambda x: np.exp(length(x) ** 2)))))(0.0) == 12


def test_a_users_rule_for_a_length_is_not_bypassed():
    with cr.rule_scope():
        cr.scalar_rule(np.absolute, lambda y, x: 3)
        assert cr.grad(cr.grad(lambda x: abs(x) ** 2))(0.0) == 18


@each("way", HESSIANS)
@each(
    "f, x, want",
    {
        "cosine of a length": (lambda w: np.cos(norm(w)), O2, -EYE),
        "cosine of hypot": (lambda w: np.cos(np.hypot(w[0], w[1])), O2, -EYE),
        "softplus": (lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))), O2, EYE / 4),
        "sorted tie": (lambda x: np.sum(np.sort(x) ** 2), ONES, 2 * EYE),
        "table of squares": (lambda x: np.interp(x @ x, [0, 1.0], [0, 1.0]), O2, 2 * EYE),
        "both extremes": (lambda x: np.max(x) * np.min(x), ONES, 1 - EYE),
        "patched": (lambda x: np.sum(np.where(x == 0, 0.5, (1 - np.cos(x)) / x**2)), O2, -EYE / 12),
    },
)
def test_a_smooth_hessian_is_right_or_loud(way, f, x, want):
    assert_right_or_loud(lambda: way(f)(x), want)


@each("way", HESSIANS)
def test_a_true_kink_keeps_its_hessian(way):
    np.testing.assert_allclose(way(lambda x: np.sum(np.exp(abs(x)) + x * x))(O2), 2 * EYE)
    np.testing.assert_allclose(way(lambda x: np.max(x) ** 2)(np.ones(3)), np.full((3, 3), 2 / 9))
    np.testing.assert_allclose(way(lambda x: np.sum(np.maximum(x, 0) ** 2))(O2), EYE / 2)
    rows = np.random.default_rng(0).normal(size=(500, 2))
    np.testing.assert_allclose(way(lambda x: np.sum(np.maximum(rows @ x, 0) ** 2))(O2), rows.T @ rows / 2)


through_ad = cr.primitive(lambda g, x: g(x))


@cr.rrule.register(through_ad, config=cr.HasReverseMode)
def through_ad_rrule(config, f, g, x):
    y, pullback = cr.rrule_via_ad(config, g, x)
    return y, lambda dy: (cr.NoTangent(), *pullback(dy))


@each(
    "wrap",
    {
        "checkpoint": cr.checkpoint,
        "two checkpoints": lambda g: cr.checkpoint(lambda x: cr.checkpoint(g)(x)),
        "rrule_via_ad": lambda g: lambda x: through_ad(g, x),
    },
)
@each(
    "block",
    {
        "padding mask": lambda h: np.sum(np.tanh(h) * np.any(h != 0, 1)[:, None]),
        "signed log": lambda h: np.sum(np.sign(h) * np.log1p(abs(h))),
        "kernel": lambda h: np.sum(np.cos(np.sqrt(h))),
    },
)
def test_an_inner_pass_is_judged_by_the_entries_that_move(wrap, block):
    rows = np.random.default_rng(0).normal(size=(6, 2)) * (np.arange(6) < 4)[:, None]
    plain, wrapped = (lambda w, g=g: g(np.maximum(rows * w, 0)) for g in (block, wrap(block)))
    np.testing.assert_allclose(cr.grad(wrapped)(ONES), cr.grad(plain)(ONES))
    np.testing.assert_allclose(cr.hvp(wrapped, ONES, ONES), cr.hvp(plain, ONES, ONES))
    with pytest.raises(cr.DifferentiationError, match=r"(?s)test_singular_points.py.*singular here"):
        cr.grad(lambda w: wrap(block)(w[None]))(O2)


def test_a_logged_tie_in_a_function_with_state():
    weights = iter(range(1, 100))
    gradient, _ = cr.grad(lambda w: (next(weights) * np.sum((w - 1) ** 2), np.mean(w == 0)), has_aux=True)(O2)
    assert gradient.tolist() == [-2, -2]


def test_a_pullback_keeps_its_point():
    w = np.zeros(2)
    _, pullback = cr.vjp(lambda w: np.sum((w - 1) ** 2 + np.sign(w) * w * w), w)
    w += 1
    assert pullback(1.0)[0].tolist() == [-2, -2]


@pytest.mark.filterwarnings("error:.*uncompiled")
def test_an_infinite_value_that_no_root_made_takes_one_run_and_stays_compiled():
    batches = iter([ONES])
    assert cr.jvp(lambda x: np.where([1, 0], x * next(batches), -np.inf) + x, (ONES,), (ONES,))[1].tolist() == [2, 1]
    log_density = cr.compile(cr.grad(lambda x: np.where(x[0] > 0, 0, -np.inf) - np.sqrt(2 + x @ x)))
    for x in (ONES, -ONES, -ONES):
        np.testing.assert_allclose(log_density(x), -x / 2)


def test_a_function_that_varies_slowly():
    k = 1.6e-13  # Planck's factor, for a frequency in Hz

    def sinc(x):
        return np.where(x == 0, 1, np.sin(1e-5 * x) / (1e-5 * x + (x == 0)))

    assert_right_or_loud(lambda: cr.grad(lambda nu: 1.0 if nu == 0 else k * nu / np.expm1(k * nu))(0.0) / k, -0.5)
    assert_right_or_loud(lambda: cr.jvp(lambda x: np.cos(np.sqrt(k * x)), (0.0,), (1 / k,))[1], -0.5)
    assert_right_or_loud(lambda: cr.grad(cr.grad(sinc))(0.0) * 1e10, -1 / 3)
    assert cr.grad(lambda x: np.exp(k * x) + np.sign(x) * np.maximum(abs(x) - 0.5, 0) / 1e3)(0.0) == k


def test_a_result_whose_length_changes_beside_the_point():
    x = np.array([0.0, 2.0])
    assert cr.jvp(lambda x: x[x != 0], (x,), (ONES,))[1].tolist() == [1]
    assert cr.jacobian(lambda x: x[x != 0])(x).tolist() == [[0, 1]]


def patched(formula, value):
    return lambda x: np.sum(np.where(x == 0, value, formula(np.where(x == 0, 1, x))))


@each(
    "transform, f, x, want",
    {
        "Vasicek": (cr.grad, patched(lambda x: (x + 2 * np.expm1(-x) - np.expm1(-2 * x) / 2) / x**3, 1 / 3), O1, -0.25),
        "sphere": (cr.hessian, patched(lambda x: 3 * (np.sin(x) - x * np.cos(x)) / x**3, 1), O1, -0.2),
        "screw": (cr.hessian, patched(lambda x: (x - np.sin(x)) / x**3, 1 / 6), O1, -1 / 60),
        "single": (cr.hessian, patched(lambda x: (1 - np.cos(x)) / x**2, 0.5), O1.astype("f4"), -1 / 12),
    },
)
def test_a_formula_that_loses_its_digits_beside_its_special_case(transform, f, x, want):
    assert_right_or_loud(lambda: transform(f)(x), want)


def barycentric(w):
    nodes, heights = np.arange(3) + w[1], np.array([1.0, 4, 9])
    if (hit := nodes == w[0]).any():
        return heights[np.argmax(hit)] + 0 * w[0]
    return (k := np.array([1, -2, 1]) / (w[0] - nodes)) @ heights / k.sum()


def sorted_log_sum(w):
    return (top := w[np.argmax(w)]) + np.log1p(np.sum(np.exp(w[np.argsort(w)[:-1]] - top)))


@each("way", GRADIENTS)
@each(
    "f, x, want",
    {
        "opposite bounds": (lambda w: np.cos(np.sqrt(w[0] - 1)) + np.cos(np.sqrt(1 - w[1])), ONES, [-0.5, 0.5]),
        "pole tested for": (lambda x: np.sum(np.where(np.isfinite(q := 2 / x), 1 / (1 + q), 0)), O1, [0.5]),
        "at a node": (barycentric, np.array([1.0, 0.0]), [4, -4]),
        "argmax beside argsort": (sorted_log_sum, O2, [0.5, 0.5]),
        "extrapolated table": (lambda x: np.sum(np.where(x > 0, x, np.interp(x, [-1, 0], [-1, 0]))), O1, [1]),
    },
)
def test_more_special_cases(way, f, x, want):
    assert_right_or_loud(lambda: way(f)(x), want)


def test_another_outputs_jump_is_no_excuse():
    assert_right_or_loud(lambda: cr.jacobian(lambda x: np.append(np.cos(np.sqrt(x)), np.sign(x)))(O1), [[-0.5], [0]])


@each("way", HESSIANS)
def test_an_even_kink_keeps_its_hessian(way):
    np.testing.assert_allclose(way(lambda w: (w[0] * w[1] - 1) ** 2 + abs(w[0] * w[1]))(O2), 2 * EYE - 2)


def test_an_even_kink_excuses_no_other_entry():
    def f(w):
        return np.maximum(w[0], 0) + np.log1p(np.exp(-abs(w[0]))) + abs(w[1] * w[2])

    assert_right_or_loud(lambda: cr.hessian(f)(np.zeros(3)), np.diag([0.25, 0, 0]))


def test_rounding_beside_the_point_is_no_error_in_an_exact_zero():
    assert cr.jvp(lambda x: cr.jvp(lambda w: norm(w) ** 2, (x,), (EYE[0],))[1], (O2,), (EYE[1],))[1] == 0


def test_a_loop_stays_compiled_though_only_some_steps_end_on_a_knot():
    def charge(rate):
        def step(level, current):
            level = np.minimum(level + np.where(rate * current > 0, rate * current, 0), 1)
            return level, np.interp(level, [0, 1], [3, 4])

        return np.sum(cr.scan(step, np.float64(0.05), np.ones(20))[1])

    check(cr.grad(charge), (0.1,), (0.2,))


def test_a_weight_on_an_overflow_is_loud():
    assert np.all(np.isnan(cr.grad(lambda w: np.log(1 + np.exp(w[0]) * w[1]))(np.array([800.0, 2.0]))))


def test_a_number_whose_square_underflows_is_judged_as_zero():
    assert_right_or_loud(lambda: cr.grad(lambda x: 1 / (1 + 2 / x))(1e-300), 0.5)
    assert cr.grad(lambda x: np.exp(-1 / x))(1e-300) == 0
