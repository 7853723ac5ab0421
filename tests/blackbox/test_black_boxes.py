import math
from dataclasses import dataclass

import numpy as np
import pytest

import chainrules as cr
from chainrules import testing
from chainrules.blackbox import linear_systems

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 2)) + 3 * np.eye(2), RNG.normal(size=2)


def implicit(solver, residual, **options):
    solver = cr.primitive(solver)
    cr.implicit_rule(solver, residual, **options)
    return solver


def differenced(f):
    f = cr.primitive(f)
    cr.finite_difference_rule(f)
    return f


def check(f, *args, **options):
    testing.test_rrule(f, *args, order=2, **options)
    testing.test_frule(f, *args, order=2, **options)


def solve_and_overwrite(a, b):
    x = np.linalg.solve(a, b)
    a[...], b[...] = 0, x
    return b


def cube_root():
    return implicit(lambda a: float(a) ** (1 / 3), lambda y, a: y**3 - a)


def test_a_scalar_root_to_third_order():
    f = cube_root()
    check(f, 2.0)
    assert cr.grad(cr.grad(cr.grad(f)))(8.0) == pytest.approx(10 / 27 * 8 ** (-8 / 3), rel=1e-12)


@pytest.mark.parametrize("dtype", [float, complex, np.float32])
def test_a_solver_that_overwrites_its_arguments(dtype):
    solve = implicit(solve_and_overwrite, lambda x, a, b: a @ x - b)
    twist = 1 + 0.5j if dtype is complex else 1
    a, b = (A * twist).astype(dtype), B.astype(dtype)
    loss = lambda f: lambda a: np.sum(np.abs(f(a, b.copy())) ** 2)  # noqa: E731
    np.testing.assert_allclose(cr.grad(loss(solve))(a), cr.grad(loss(np.linalg.solve))(a), rtol=1e-4)
    np.testing.assert_array_equal(a, (A * twist).astype(dtype))
    check(implicit(lambda a, b: np.linalg.solve(a, b), lambda x, a, b: a @ x - b), a, b)


def test_structs_in_and_out():
    @dataclass
    class Pencil:
        matrix: np.ndarray
        label: str

    def top(pencil):
        w, v = np.linalg.eigh(pencil.matrix + pencil.matrix.T)
        return {"value": w[-1], "vector": v[:, -1] * np.sign(v[0, -1]), "steps": 3}

    def residual(y, pencil):
        v = y["vector"]
        return (pencil.matrix + pencil.matrix.T) @ v - y["value"] * v, v @ v - 1

    check(implicit(top, residual), Pencil(A, "a"))


def test_keywords_defaults_and_arguments_that_only_steer():
    def root(a, power=2.0, shift=0.0, guess=1.0, *, verbose=False):
        return float(a + shift) ** (1 / float(power))

    f = implicit(root, lambda y, a, power, shift: y**power - a - shift)
    assert cr.grad(f)(4.0) == pytest.approx(0.25)
    assert cr.grad(lambda s: f(3.0, shift=s, verbose=True))(1.0) == pytest.approx(0.25)
    assert cr.jvp(lambda s: f(3.0, shift=s), (1.0,), (1.0,))[1] == pytest.approx(0.25)
    assert cr.grad(lambda guess: f(4.0, guess=guess))(1.0) == 0


def test_a_residual_finds_its_arguments_by_name():
    def root(a, guess=1.0, b=1.0, *, c=4.0):
        return math.sqrt(a * b * c)

    f = implicit(root, lambda y, a, b, *, c: y * y - a * b * c)
    assert cr.grad(lambda b: f(1.0, b=b))(1.0) == pytest.approx(1)
    assert cr.grad(lambda c: f(1.0, c=c))(4.0) == pytest.approx(0.25)


def test_constant_arguments_stay_plain():
    f = implicit(lambda a, c: float(a) / math.sqrt(c), lambda y, a, c: y * math.sqrt(c) - a)
    assert cr.grad(lambda a: f(a, 4.0))(1.0) == cr.jvp(lambda a: f(a, 4.0), (1.0,), (1.0,))[1] == 0.5
    assert cr.hessian(lambda a: f(a, 4.0) ** 2)(1.0) == 0.5


@pytest.mark.parametrize("seed", range(5))
def test_units_do_not_make_a_system_singular(seed):
    rng = np.random.default_rng(seed)
    rows, columns = 10.0 ** rng.integers(-12, 12, (2, 3))
    core = rng.normal(size=(3, 3)) + 4 * np.eye(3)
    f = implicit(lambda b: np.linalg.solve(core, b) / columns, lambda x, b: rows * (core @ (columns * x) - b))
    np.testing.assert_allclose(cr.jacobian(f)(np.ones(3)), np.linalg.inv(core) / columns[:, None], rtol=1e-9)


def test_a_large_system_is_never_formed(monkeypatch):
    monkeypatch.setattr(linear_systems.Jacobian, "_inverted", None)

    def iterate(b):
        y = b
        for _ in range(60):
            y = b + 0.4 * np.tanh(np.roll(y, 1))
        return y

    f = implicit(iterate, lambda y, b: b + 0.4 * np.tanh(np.roll(y, 1)) - y)
    b, v = RNG.normal(size=(2, 6000))
    expected = cr.hvp(lambda b: np.sum(iterate(b) ** 3), b, v)
    np.testing.assert_allclose(cr.hvp(lambda b: np.sum(f(b) ** 3), b, v), expected, atol=1e-8)


def test_a_system_on_which_gmres_stalls_is_formed_or_refused(monkeypatch):
    f = implicit(lambda b: np.roll(b, -1), lambda y, b: np.fft.ifft(np.fft.fft(np.roll(y, 1))).real - b)
    b = np.ones(600)
    np.testing.assert_allclose(cr.grad(lambda b: f(b)[0])(b), np.eye(1, 600, 1)[0], atol=1e-13)
    monkeypatch.setattr(linear_systems, "DENSE_LIMIT", 550)
    with pytest.raises(cr.DifferentiationError, match="too large"):
        cr.grad(lambda b: f(b)[0])(b)


@pytest.mark.parametrize(
    ("solver", "residual", "message"),
    [
        (lambda a: 1.01 * math.sqrt(a), lambda y, a: y * y - a, "did not converge"),
        (lambda a: 1.05e-7 * math.sqrt(a), lambda y, a: y * y - 1e-14 * a, "did not converge"),
        (lambda a: math.sqrt(a), lambda y, a, b: y * y - a, "parameter 'b'"),
        (lambda a: math.nan, lambda y, a: y * y - a, "not finite"),
        (lambda a: 0.0, lambda y, a: y**3 - (a - 2), "singular"),
        (lambda a: 1e-9, lambda y, a: y**2 - (a - 2), "singular"),
        (lambda a: np.full(2, a / 2), lambda y, a: np.array([0.1, 0.3]) * (np.sum(y) - a), "singular"),
        (lambda a: np.full(2, a / 2), lambda y, a: np.sum(y) - a, "1 equations for 2 unknowns"),
    ],
)
def test_what_is_no_simple_root_is_refused(solver, residual, message):
    f = implicit(solver, residual)
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.grad(lambda a: np.sum(f(a)))(2.0)
    with pytest.raises(cr.DifferentiationError, match=message):
        cr.jvp(f, (2.0,), (1.0,))


def test_a_rough_solver_can_be_allowed():
    f = implicit(lambda a: 1.001 * math.sqrt(a), lambda y, a: y * y - a, tolerance=1e-2)
    assert cr.grad(f)(4.0) == pytest.approx(0.25, rel=2e-3)


@pytest.mark.parametrize("register", [cr.finite_difference_rule, lambda f: cr.implicit_rule(f, lambda y, a: y - a)])
def test_a_function_that_is_no_primitive_is_refused(register):
    with pytest.raises(cr.RuleError, match="primitive"):
        register(lambda a: a)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (math.exp, 1e-12, 1.0),
        (math.exp, 0.0, 1.0),
        (math.log, 1e-9, 1e9),
        (math.log, 1e12, 1e-12),
        (math.sin, 1e4, math.cos(1e4)),
        (math.cos, 0.0, 0.0),
        (lambda x: x**2, 0.0, 0.0),
        (math.asin, 1 - 2**-20, (2**-19 - 2**-40) ** -0.5),
        (lambda x: math.exp(-((x * 1e9) ** 2)), 1e-9, -2e9 / math.e),
    ],
)
def test_differences_find_their_step(f, x, expected):
    g = differenced(lambda x: f(x))
    assert cr.grad(g)(x) == pytest.approx(expected, rel=1e-8, abs=0)
    assert cr.jvp(g, (x,), (1e-20,))[1] == pytest.approx(1e-20 * expected, rel=1e-8, abs=0)


def test_a_large_offset_does_not_swamp_the_differences():
    assert cr.grad(differenced(lambda x: 1e11 + 3 * x))(0.3) == pytest.approx(3, rel=1e-5)


def test_each_output_gets_its_own_step():
    f = differenced(lambda x: np.array([1e6 * x, 1e-5 * math.tanh(1e5 * x), 7.0]))
    np.testing.assert_allclose(cr.jacobian(f)(1e-6), [1e6, math.cosh(0.1) ** -2, 0], rtol=1e-8)


@pytest.mark.parametrize("f", [lambda x: round(math.sin(x + 0.3), 4), math.sqrt, lambda x: max(x, 0.0)])
def test_differences_refuse_a_rounded_result_an_infinite_slope_and_a_corner(f):
    with pytest.raises(cr.DifferentiationError, match="don't settle"):
        cr.grad(differenced(lambda x: f(x)))(0.0)


def test_differences_of_structs_and_to_second_order():
    def f(p, z, times=1):
        return math.sin(p["a"]) * np.asarray(p["b"], float) * times, complex(z) ** 2

    for test in (testing.test_rrule, testing.test_frule):
        test(differenced(f), {"a": 0.3, "b": B, "name": "p"}, 1 + 2j, fkwargs={"times": 2}, rtol=1e-6)
    g = differenced(lambda x: math.sin(x[0]) * math.exp(x[1]))
    expected = cr.hessian(lambda x: np.sin(x[0]) * np.exp(x[1]))(B)
    np.testing.assert_allclose(cr.hessian(g)(B), expected, rtol=1e-6)
    np.testing.assert_allclose(cr.hvp(g, B, A[0]), expected @ A[0], rtol=1e-6)


def test_differences_protect_the_arguments():
    f = differenced(solve_and_overwrite)
    found = cr.jacobian(lambda a: f(a, B))(A)
    np.testing.assert_allclose(found, cr.jacobian(lambda a: np.linalg.solve(a, B))(A), rtol=1e-8)


def test_differences_of_a_slightly_noisy_function_work_and_of_a_very_noisy_one_do_not():
    rng = np.random.default_rng(0)
    assert cr.grad(differenced(lambda x: math.exp(x) + 1e-10 * rng.normal()))(0.5) == pytest.approx(math.e**0.5, 1e-4)
    with pytest.raises(cr.DifferentiationError, match="don't settle"):
        cr.grad(differenced(lambda x: x + rng.normal()))(0.5)
