"""What must hold in each engine alike."""

import math
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from chainrules import NoTangent, ZeroTangent
from tests.bridge.engines import among, but_pytensor
from tests.bridge.functions import CURVE, SLOPE, Line, V, X, counted, growth, loss


def assert_derivatives(engine, f, slope, curve):
    assert_allclose(engine.grad(f, X)[0], slope)
    assert_allclose(engine.jvp(f, [X], [V]), slope @ V)
    assert_allclose(engine.hessian(f, X), curve, atol=1e-14)


def test_an_rrule_gives_both_directions_and_second_order(engine):
    assert_allclose(engine.value(growth, X), SLOPE)
    assert_derivatives(engine, loss, SLOPE, CURVE)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f, x, curve",
    [
        (lambda w: np.linalg.norm(w) ** 2, [0.0, 0.0], 2 * np.eye(2)),
        (lambda w: np.max(w) + np.log(np.sum(np.exp(w - np.max(w)))), [0.0, 0.0], np.eye(2) / 2 - 0.25),
        (lambda w: np.sum(np.where(w > 0, np.sqrt(w), 0) + abs(w - 1)), [-1.0, 1.0], np.diag([0, -0.25])),
    ],
)
def test_second_derivatives_at_ties_and_masks(engine, f, x, curve):
    assert_allclose(engine.hessian(cr.primitive(f, out=((), float)), np.array(x)), curve, atol=1e-14)


total = cr.primitive(lambda x: loss(x))
CHECKPOINTS = {
    "Autograd": lambda engine: sys.modules["autograd"].checkpoint,
    "Mlx": lambda engine: engine.xp.checkpoint,
    "TensorFlow": lambda engine: sys.modules["tensorflow"].recompute_grad,
    "TensorFlowGraph": lambda engine: sys.modules["tensorflow"].recompute_grad,
}


@among("autograd", "mlx", "tensorflow", "tf.function")
def test_a_random_body_is_refused_under_a_checkpoint_and_only_there(engine):
    checkpoint, random = CHECKPOINTS[type(engine).__name__](engine), np.random.default_rng(0)
    draws = []
    noisy = cr.primitive(lambda x: draws.append(random.uniform(1, 2)) or draws[-1] * x.sum(), out=((), float))
    engine.value(noisy, X)
    assert_allclose(engine.grad(noisy, X)[0], draws[-1])
    with pytest.raises(Exception, match="by a checkpoint"):
        engine.grad(checkpoint(lambda x: noisy(x)), X)
    assert_allclose(engine.grad(checkpoint(lambda x: total(x)), X)[0], SLOPE)


def test_an_frule_does_too(engine):
    f = cr.primitive(lambda x: growth.body(x))
    cr.frule.register(f)(lambda tangents, f, x: (f(x), f(x) * tangents[1]))
    assert_derivatives(engine, lambda x: f(x).sum(), SLOPE, CURVE)


def test_a_whole_numpy_function(engine):
    @cr.primitive
    def program(x):
        y = np.zeros_like(x)
        for i in range(len(x)):
            y[i] = growth(x)[i] if x[i] > 0 else 2 * np.exp(x[i])
        return y.sum()

    assert_derivatives(engine, program, SLOPE, CURVE)


def test_the_helpers(engine):
    cube, flip, twice, floor = (
        cr.primitive(lambda x, body=body: np.array(body([float(entry) for entry in x])))
        for body in (lambda x: np.power(x, 3), lambda x: x[::-1], lambda x: np.add(x, x), np.floor)
    )
    cr.scalar_rule(cube, lambda y, x: 3 * x**2)
    cr.linear_rule(flip, lambda dy, x: flip(dy))
    cr.composite_rule(twice)(lambda x: 2 * x)
    cr.non_differentiable(floor)

    def f(x):
        return (twice(flip(cube(x))) * floor(x + 2) + x * cr.ignore_derivatives(x)).sum()

    weights = np.floor(X + 2)[::-1]
    assert_derivatives(engine, f, 6 * X**2 * weights + X, np.diag(12 * X * weights))


def test_keywords_methods_and_structs(engine):
    dx, dgain = engine.grad(lambda x, gain: growth(gain=gain, x=x).sum(), X, 2.0)
    assert_allclose(dx, SLOPE)
    assert_allclose(dgain, np.exp(X).sum())
    found = engine.grad(lambda slope, offset, x: Line(slope, offset).at(x).sum(), 2.0, 1.0, X)
    for dx, expected in zip(found, (X.sum(), 3, [2, 2, 2])):
        assert_allclose(dx, expected)
    assert_allclose(engine.jvp(lambda slope: Line(slope, 1.0).at(X), [2.0], [3.0]), 3 * X)


def test_containers_and_closures(engine):
    f = cr.primitive(lambda p, g, *, power: np.sum(g(p["x"][0]) ** power) * p["scale"])
    da, dx = engine.grad(lambda a, x: f({"x": [x], "scale": 3.0}, lambda z: a * z, power=2), 2.0, X)
    assert_allclose(da, 12 * X @ X)
    assert_allclose(dx, 24 * X)


class Peak(NamedTuple):
    height: object
    place: object
    rest: object
    method: str


def test_several_results_some_of_them_integers(engine):
    seen = []

    @cr.primitive
    def peak(x):
        return Peak(float(max(x)), int(np.argmax(x)), np.array(x) * 2, "scan")

    @cr.rrule.register(peak)
    def peak_rrule(f, x):
        y = f(x)

        def peak_pullback(dy):
            seen.append(dy.rest)
            return NoTangent(), dy.height * (np.arange(len(x)) == y.place) + 2 * dy.rest

        return y, peak_pullback

    def squared(x):
        y = peak(x)
        assert y.method == "scan"
        return y.height * x[y.place]

    assert_allclose(engine.grad(squared, X)[0], [0, 0, 1.6])
    assert seen == [ZeroTangent()]
    assert_allclose(engine.jvp(squared, [X], [V]), -3.2)


def test_integer_arrays_of_the_engine(engine):
    pick = cr.primitive(lambda x, index, count: np.sum(x[index] ** 2) * len(range(count)))

    def f(x):
        return pick(x, engine.xp.argsort(cr.ignore_derivatives(x))[:2], (x > 0).sum())

    assert_derivatives(engine, f, 4 * X * [1, 1, 0], np.diag([4, 4, 0]))


def test_the_rule_of_a_quantiser_holds(engine):
    spike = cr.primitive(lambda x: (x > 0).astype(int))
    cr.rrule.register(spike)(lambda f, x: (f(x), lambda dy: (NoTangent(), 5 * dy)))
    assert_allclose(engine.grad(lambda x: spike(x).sum(), X)[0], 5)


@pytest.mark.parametrize("cls", [float, np.floating, np.ndarray])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rule_for_any_kind_of_scalar_holds(engine, cls, dtype):
    f = cr.primitive(lambda x: x * x)
    cr.rrule.register(f, cls)(lambda f, x: (f(x), lambda dy: (NoTangent(), 7 * dy)))
    (dx,) = engine.grad(f, dtype(2))
    assert (dx, dx.dtype) == (7, dtype)


@among("torch")
def test_a_rule_for_many_python_floats_holds(engine):
    f = cr.primitive(lambda *xs: sum(xs))
    cr.rrule.register(f, *[float] * 8)(lambda f, *xs: (f(*xs), lambda dy: (NoTangent(), *[7 * dy] * 8)))
    assert engine.grad(f, *np.ones(8, np.float32)) == [7] * 8


def test_float32(engine):
    x = X.astype(np.float32)
    (dx,) = engine.grad(loss, x)
    assert dx.dtype == np.float32
    assert_allclose(dx, SLOPE, rtol=1e-6)
    assert_allclose(engine.jvp(growth, [x], [x]), SLOPE * X, rtol=1e-6)


@among("torch", "jax", "jax.jit", "pytensor")
def test_a_result_is_no_wider_than_the_inputs_unless_declared(engine):
    x = X.astype(np.float32)
    assert engine.value(growth, x).dtype == np.float32
    assert engine.value(cr.primitive(growth.body, out=((3,), np.float64)), x).dtype == np.float64


@but_pytensor
def test_complex_numbers_follow_the_engine(engine):
    mix = cr.primitive(lambda z, r: z * z * np.conj(z) * r)
    z, dz = X + 0.5j * V, V - 1j * X

    def scalar(f):
        return lambda z, r: engine.xp.real(f(z, r) * (1 + 2j)).sum()

    def own(z, r):
        return z * z * engine.xp.conj(z) * r

    for found, expected in zip(engine.grad(scalar(mix), z, V), engine.grad(scalar(own), z, V)):
        assert_allclose(found, expected)
    assert_allclose(engine.jvp(mix, [z, V], [dz, X]), engine.jvp(own, [z, V], [dz, X]))
    found, expected = (engine.hessian(lambda x, f=f: scalar(f)(x * (2 - 1j) + 1j, x), X) for f in (mix, own))
    assert_allclose(found, expected)


def test_a_gradient_runs_the_body_once_and_forces_no_other_thunk(engine):
    solver, log = counted()
    assert_allclose(
        engine.grad(lambda x: (solver(x, cr.ignore_derivatives(x[0]) * 0 + 2) ** 2).sum(), X)[0], 2 * SLOPE**2
    )
    assert log == ["body", "x"]


def test_a_derivative_that_is_not_implemented_raises_only_if_needed(engine):
    f = cr.primitive(lambda x, order: x * order)
    cr.rrule.register(f)(lambda f, x, n: (f(x, n), lambda dy: (NoTangent(), dy * n, cr.not_implemented("too hard"))))
    assert_allclose(engine.grad(lambda x: f(x, cr.ignore_derivatives(x)).sum(), X)[0], X)
    with pytest.raises(Exception, match="too hard"):
        engine.grad(lambda x: f(x, x).sum(), X)


def test_a_pullback_that_cannot_be_traced_serves_first_order_only(engine):
    f = cr.primitive(lambda x: growth.body(x))

    @cr.rrule.register(f)
    def compiled_rrule(f, x):
        return f(x), lambda dy: (NoTangent(), np.array([2 * math.exp(a) * float(b) for a, b in zip(x, dy)]))

    assert_allclose(engine.grad(lambda x: f(x).sum(), X)[0], SLOPE)
    with pytest.raises(Exception, match="can't be traced"):
        engine.hessian(lambda x: f(x).sum(), X)
    with pytest.raises(Exception, match="can't be traced"):
        engine.jvp(f, [X], [V])


def test_an_frule_that_cannot_be_traced_serves_forward_mode_only(engine):
    f = cr.primitive(lambda x: growth.body(x))
    cr.frule.register(f)(lambda t, f, x: (f(x), f(x) * [float(entry) for entry in t[1]]))
    assert_allclose(engine.jvp(f, [X], [V]), SLOPE * V)
    with pytest.raises(Exception, match="can't be traced"):
        engine.grad(lambda x: f(x).sum(), X)


def test_a_rule_can_call_back_into_an_engine(engine):
    apply = cr.primitive(lambda g, x: g(np.array([float(entry) for entry in x])))

    @cr.rrule.register(apply, config=cr.HasReverseMode)
    def apply_rrule(config, f, g, x):
        y, pullback = cr.rrule_via_ad(config, g, x)
        return y, lambda dy: (NoTangent(), *pullback(dy))

    assert_derivatives(engine, lambda x: apply(lambda z: 2 * np.exp(z), x).sum(), SLOPE, CURVE)


def test_the_rules_of_a_scope_outlive_it_in_the_derivatives(engine):
    program = cr.primitive(lambda x: np.sum(np.round(x) ** 2))

    def f(x):
        with cr.rule_scope():
            cr.rrule.register(np.round)(lambda f, x: (f(x), lambda dy: (NoTangent(), dy)))
            return program(x)

    assert_derivatives(engine, f, 2 * np.round(X), 2 * np.eye(3))
    assert_array_equal(engine.grad(program, X)[0], 0)


@pytest.mark.parametrize("size", [3, 40_000])
def test_code_that_overwrites_its_arguments_harms_nothing(engine, size):
    @cr.primitive
    def square(x):
        x *= x
        return x

    @cr.rrule.register(square)
    def square_rrule(f, x):
        slope = 2 * x

        def square_pullback(dy):
            dy *= slope
            return NoTangent(), dy

        return f(x), square_pullback

    x = np.linspace(1, 2, size)
    for _ in range(3):
        assert_allclose(engine.grad(lambda x: ((square(x) + x) * x).sum(), x)[0], 3 * x**2 + 2 * x)


def test_a_constant_that_is_changed_after_the_call(engine):
    scale = cr.primitive(lambda x, data: x * data["w"])
    cr.rrule.register(scale)(lambda f, x, data: (f(x, data), lambda dy: (NoTangent(), dy * data["w"], NoTangent())))

    def f(x):
        data = {"w": V.copy()}
        y = scale(x, data)
        data["w"] *= 0
        data["w"] = None
        return y.sum()

    assert_allclose(engine.grad(f, X)[0], V)


def test_a_result_that_differs_from_its_declaration(engine):
    f = cr.primitive(lambda x: x[1:], out=lambda x: (x.shape, x.dtype))
    with pytest.raises(Exception, match=r"shape \(2,\) and dtype float64, where shape \(3,\) .* were declared"):
        engine.value(f, X)
    with pytest.raises(Exception, match=r"the `out` of .* is not understood"):
        engine.value(cr.primitive(np.exp, out=3), X)


@among("jax.jit", "pytensor")
def test_shapes_are_inferred_or_declared(engine):
    spd = np.eye(3) + np.outer(X, X)
    assert_allclose(engine.value(cr.primitive(np.linalg.cholesky), spd), np.linalg.cholesky(spd))
    with pytest.raises(Exception, match="were inferred"):
        engine.value(cr.primitive(lambda x: x[x > 0]), X)

    def fussy(x):
        if x[1] > 0:
            raise ValueError("out of range")
        return {"sum": x.sum(), "parts": [x, x > 0]}

    with pytest.raises(cr.DifferentiationError, match=r"(?s)ValueError: out of range.*Declare it"):
        engine.value(cr.primitive(fussy), X)
    declared = cr.primitive(fussy, out=lambda x: {"sum": ((), float), "parts": [x, (x.shape, bool)]})
    assert_allclose(engine.grad(lambda x: declared(x)["sum"], X)[0], 1)
    with pytest.raises(Exception, match="out of range"):
        engine.value(lambda x: declared(x)["sum"], -X)


def test_a_malformed_rule_is_named(engine):
    f = cr.primitive(lambda x: x * 2)

    @cr.rrule.register(f)
    def short_rrule(f, x):
        return f(x), lambda dy: (NoTangent(), dy[1:])

    with pytest.raises(Exception, match=r"short_rrule .* malformed"):
        engine.grad(lambda x: f(x).sum(), X)


def test_a_value_hidden_from_the_rule_is_an_error(engine):
    def f(x, w):
        scaled = cr.primitive(lambda x: w * x)
        cr.rrule.register(scaled)(lambda f, x: (f(x), lambda dy: (NoTangent(), dy)))
        return scaled(x).sum()

    with pytest.raises(Exception, match=r"hidden in a global|Can't call numpy|[Ll]eak|escaped"):
        engine.grad(f, X, V)


def test_values_of_two_engines(engine):
    with pytest.raises(cr.DifferentiationError, match="two engines"):
        cr.grad(lambda gain: engine.value(lambda x: growth(x, gain), X))(2.0)


def test_a_result_that_no_engine_can_hold(engine):
    with pytest.raises(cr.DifferentiationError, match="Return plain arrays"):
        engine.value(cr.primitive(lambda x: np.array(["a"])), X)


def test_a_body_keeps_the_variables_that_it_saw_at_the_call(engine):
    def f(x):
        total = 0
        for k in (1.0, 2.0):
            total = total + cr.primitive(lambda x: np.sum(np.exp(k * x)))(x)  # noqa: B023
        return total

    assert_derivatives(engine, f, np.exp(X) + 2 * np.exp(2 * X), np.diag(np.exp(X) + 4 * np.exp(2 * X)))


def test_a_random_body_has_a_gradient_and_no_derivative_that_runs_it_again(engine):
    random = np.random.default_rng(0)
    noisy = cr.primitive(lambda x: random.uniform(1, 2) * x)
    assert_allclose(engine.grad(lambda x: engine.xp.log(noisy(x)), 2.0), 0.5)
    with pytest.raises(Exception, match="another result"):
        engine.hessian(lambda x: (noisy(x) ** 2).sum(), X)


@among("torch", "torch.func", "jax", "autograd")
def test_forward_mode_refuses_a_random_body(engine):
    random = np.random.default_rng(0)
    with pytest.raises(cr.DifferentiationError, match="another result"):
        engine.jvp(cr.primitive(lambda x: random.uniform(1, 2) * x), [X], [V])


@among("jax.jit", "pytensor")
def test_state_that_changes_while_a_program_is_built(engine):
    state = types.SimpleNamespace()
    scaled = cr.primitive(lambda x: state.gain * x)

    def f(x):
        for state.gain in (1.0, 2.0):
            x = scaled(x)
        return x

    with pytest.raises(Exception, match="another result"):
        engine.value(f, X)


@pytest.mark.parametrize("name", ["torch", "jax", "autograd", "pytensor", "tensorflow", "mlx", "casadi"])
def test_a_missing_engine_names_its_extra(name):
    code = f"import sys; sys.modules[{name!r}] = None; import chainrules.bridge.{name}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(cr.__file__).parents[1])
    assert f'pip install "chainrules[{name}]"' in run.stderr


def test_a_sparse_constant_may_change_after_the_call(engine):
    sparse = pytest.importorskip("scipy.sparse")
    pytest.importorskip("chainrules.scipy")
    through = cr.primitive(lambda a, x: np.sum(np.exp(a @ x)))

    def f(x):
        a = sparse.eye_array(len(X), format="csr")
        y = through(a, x)
        a.data *= 3
        return y

    assert_derivatives(engine, f, np.exp(X), np.diag(np.exp(X)))


@pytest.mark.parametrize("rows", [2, 20_000])
@among("torch", "torch.func", "jax", "jax.jit", "autograd", "pytensor", "mlx")
def test_every_array_arrives_in_one_layout(engine, rows):
    layouts, weights = set(), np.ones((3, rows)).T

    def noted(x):
        if type(x) is np.ndarray:
            layouts.add((x.flags.c_contiguous, x.flags.aligned, x.flags.writeable))
        return x

    f = cr.primitive(lambda x, w: noted(x) * noted(w), out=lambda x, w: x)
    cr.rrule.register(f)(lambda f, x, w: (f(noted(x), w), lambda dy: (NoTangent(), noted(dy) * w, NoTangent())))
    cr.frule.register(f)(lambda t, f, x, w: (f(x, w), noted(t[1]) * w))
    x = np.ones((3, rows))
    for _ in range(2):
        assert_allclose(engine.grad(lambda x: f(x.T, weights).T.sum(), x)[0], 1)
    assert_allclose(engine.jvp(lambda x: f(x.T, weights), [x], [x]), 1)
    assert layouts == {(True, True, True)}


@among("jax.jit", "pytensor")
def test_compiled_code_notices_a_body_that_overwrites_a_large_constant(engine):
    f = cr.primitive(lambda x, data: x * np.multiply(data, 2, out=data)[0], out=lambda x, data: x)
    data = np.ones(40_000)
    with pytest.raises(Exception, match="changed in place"):
        engine.value(lambda x: f(x, data), X)
    assert data[0] == 1


@among("torch", "jax")
def test_a_change_to_one_entry_of_a_large_result_is_noticed(engine):
    scale = types.SimpleNamespace(by=np.ones(10_000))

    def f(x):
        y = cr.primitive(lambda x: scale.by * x)(x)
        scale.by[4321] += 1
        return (y**2).sum()

    with pytest.raises(cr.DifferentiationError, match="another result"):
        engine.hessian(f, np.ones(1))


@among("jax.jit", "pytensor")
def test_state_that_changes_between_two_calls_with_a_declared_result(engine):
    state = types.SimpleNamespace()
    scaled = cr.primitive(lambda x: state.gain * x, out=lambda x: x)

    def f(x):
        for state.gain in (1.0, 2.0):
            x = scaled(x)
        return x

    with pytest.raises(Exception, match="has changed"):
        engine.value(f, X)


@among("torch", "jax")
def test_a_compiled_kernel_in_a_pullback_gets_our_own_error(engine):
    kernel = pytest.importorskip("numba").njit(lambda x: 2 * x)
    f = cr.primitive(lambda x: kernel(x))
    cr.rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), kernel(dy))))
    for derivative in (lambda: engine.jvp(f, [X], [V]), lambda: engine.hessian(lambda x: (f(x) ** 2).sum(), X)):
        with pytest.raises(cr.DifferentiationError, match="can't be traced"):
            derivative()


def test_a_body_that_could_tell_a_tracer_or_a_copy(engine):
    def body(a, b):
        return np.sum(a * b) * (2 if type(a) is np.ndarray else 5) * (3 if a is b else 7)

    f = cr.primitive(body, out=((), float))
    assert_allclose(engine.grad(lambda x: f(x, x), X)[0], 12 * X)
