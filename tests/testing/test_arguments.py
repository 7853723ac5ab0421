"""The kinds of function, argument and result that the checker takes, at first order and above."""

import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import chainrules as cr
from chainrules import Tangent, Thunk
from chainrules.testing import constant, test_frule, test_grads, test_rrule, test_scalar
from tests.testing.specimens import NO, A, Affine, B, Ranked, U, V, pulled, pushed

both_directions = pytest.mark.parametrize("check", [test_rrule, test_frule])


@both_directions
def test_a_result_with_an_integer_part(check):
    f = pulled(
        lambda x: Ranked(x[np.argsort(x)] ** 2, np.argsort(x)), lambda dy, y, x: 2 * x * dy.values[np.argsort(y.order)]
    )
    check(f, U, order=2)


@both_directions
@pytest.mark.parametrize("as_method", [False, True])
def test_the_fields_of_a_callable_object(check, as_method):
    @dataclass
    class Layer:
        gain: float

        @cr.primitive
        def __call__(self, x):
            return self.gain * x

    def register(k):
        cr.rrule.register(Layer.__call__)(
            lambda g, x: (g(x), lambda dy: (Tangent(Layer, gain=k * dy @ x), dy * g.gain))
        )

    f = Layer(1.5).__call__ if as_method else Layer(1.5)
    register(1)
    check(f, U, order=2)
    register(2)
    with pytest.raises(AssertionError, match=r"wrong for g\.gain"):
        check(f, U)
    check(constant(f), U)


@both_directions
def test_a_config_rule_and_the_variables_that_a_closure_captures(check):
    def applying(keep):
        f = cr.primitive(lambda g, x: g(x))

        @cr.rrule.register(f, config=cr.HasReverseMode)
        def _(config, f, g, x):
            y, pullback = cr.rrule_via_ad(config, g, x)
            return y, lambda dy: (NO, pullback(dy)[0] if keep else NO, pullback(dy)[1])

        return f

    rate = V.copy()
    check(applying(True), lambda t: np.sin(rate * t), U, order=2)
    with pytest.raises(AssertionError, match=r"wrong for g\.rate"):
        check(applying(False), lambda t: np.sin(rate * t), U)


@both_directions
@pytest.mark.parametrize("lazily", [lambda t: t, lambda t: Thunk(lambda: t)])
def test_an_argument_that_is_not_implemented_is_skipped(check, lazily):
    def power(k):
        return pulled(lambda x, p: x**p, lambda dy, y, x, p: (k * dy * p * y / x, lazily(cr.not_implemented("later"))))

    check(power(1), abs(U), 2.5, order=2)
    with pytest.raises(AssertionError, match=r"wrong for x"):
        check(power(2), abs(U), 2.5)
    with pytest.raises(AssertionError, match="nothing to check"):
        check(power(1), constant(abs(U)), 2.5)


def test_a_result_that_is_not_implemented_is_skipped():
    def pair(k):
        return pushed(lambda x: (2 * x, np.sin(x)), lambda dx, y, x: (k * dx, cr.not_implemented("later")))

    test_frule(pair(2), U)
    with pytest.raises(AssertionError, match=r"y\[0\]"):
        test_frule(pair(3), U)


def test_constants_and_integers_are_held_fixed_and_their_thunks_unforced():
    boom = Thunk(lambda: 1 / 0)
    f = pulled(lambda p, n: p.weight * p.bias * n, lambda dy, y, p, n: (Tangent(Affine, dy * p.bias * n, boom), boom))
    test_rrule(f, Affine(U, constant(V)), 3, order=2)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        test_rrule(f, Affine(U, V), 3)
    with pytest.raises(AssertionError, match="nothing to check"):
        test_rrule(f, Affine(2, 3), 3)


@both_directions
def test_one_array_passed_twice_is_two_arguments(check):
    with pytest.raises(AssertionError, match="is wrong"):
        check(pulled(lambda a, b: a * b, lambda dy, y, a, b: (2 * dy * a, NO)), U, U)


def test_read_only_arrays_in_fortran_order_are_taken():
    x = np.asfortranarray(A)
    x.flags.writeable = False
    test_rrule(pulled(lambda x: x.ravel("F"), lambda dy, y, x: dy.reshape(x.shape, order="F")), x)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(pulled(lambda x: x.ravel("F"), lambda dy, y, x: dy.reshape(x.shape)), x)


@dataclass
class Symmetric:
    data: np.ndarray


@cr.ProjectTo.register(Symmetric)
def _(x, dx):
    return Tangent(Symmetric, data=(dx.data + dx.data.T) / 2)


@both_directions
def test_a_type_with_a_projection_stays_in_its_own_space(check):
    def form(s):
        assert np.allclose(s.data, s.data.T, rtol=1e-13, atol=0)
        return np.sin(U @ s.data @ V)

    def rule(k):
        return pulled(form, lambda dy, y, s: Tangent(Symmetric, data=k * dy * np.cos(U @ s.data @ V) * np.outer(V, U)))

    check(rule(1), Symmetric(A + A.T), order=2)
    with pytest.raises(AssertionError, match=r"wrong for s\.data"):
        check(rule(1.1), Symmetric(A + A.T))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil"])
def test_a_sparse_array_is_perturbed_in_its_stored_entries(layout):
    sparse = pytest.importorskip("scipy.sparse")
    pytest.importorskip("chainrules.scipy")
    matrix = sparse.coo_array(np.triu(A)).asformat(layout)

    def product(m):
        assert (m.format, m.nnz) == (layout, 10)
        return m @ U

    test_rrule(pulled(product, lambda dy, y, m: np.outer(dy, U)), matrix)
    with pytest.raises(AssertionError, match=r"d y\[\d\] / d m\[\d, \d\]"):
        test_rrule(pulled(product, lambda dy, y, m: np.outer(U, dy)), matrix)
    np.testing.assert_array_equal(matrix.toarray(), np.triu(A))


@pytest.mark.parametrize(("check", "wrap"), [(test_rrule, pulled), (test_frule, pushed)])
def test_each_order_finds_its_own_fault(check, wrap):
    def cube(square):
        return wrap(lambda x: x**3, lambda t, y, x: 3 * square(x) * t)

    check(cube(np.square), U, order=3)
    frozen_slope = wrap(lambda x: x**2, lambda t, y, x: 2 * cr.ignore_derivatives(x) * t)
    check(cube(frozen_slope), U, order=2)
    with pytest.raises(AssertionError, match="third derivative"):
        check(cube(frozen_slope), U, order=3)
    with pytest.raises(AssertionError, match="second derivative"):
        check(frozen_slope, U.astype(np.float32), order=2)


def test_second_order_finds_one_wrong_entry_and_an_untraceable_pullback():
    x, mask = np.linspace(1, 2, 50), np.arange(50) == 37
    stale = pulled(lambda x: x**2, lambda dy, y, x: 2 * dy * np.where(mask, cr.ignore_derivatives(x), x))
    with pytest.raises(AssertionError, match=r"d dx\[37\] / d x\[37\]"):
        test_rrule(stale, x, order=2)
    compiled = pulled(lambda x: x**2, lambda dy, y, x: 2 * float(x) * dy)
    test_rrule(compiled, 0.3)
    with pytest.raises(AssertionError, match="primitive"):
        test_rrule(compiled, 0.3, order=2)


@both_directions
def test_a_corner_has_no_second_derivative_and_needs_none(check):
    check(np.abs, np.array([0.0, 1.0]), order=2)
    check(np.max, np.array([1.0, 1.0, 1.0, 0.0]), order=2)


def test_whole_functions():
    def loss(layer, x, *, power):
        return {"loss": np.sum(np.tanh(layer.weight @ x + layer.bias) ** power), "label": layer.label}

    test_grads(loss, Affine(A, V), U, fkwargs={"power": 3}, order=2)
    test_grads(lambda z: np.abs(z @ z), (A + 1j * B).astype(np.complex64))
    halved = pulled(lambda x: x**2, lambda dy, y, x: dy * x)
    with pytest.raises(AssertionError, match=r"wrong for weights(?s:.*)1/2 times"):
        test_grads(lambda weights: np.sum(halved(weights)), U)
    with pytest.raises(AssertionError, match="no floating-point value"):
        test_grads(np.argmax, U)


def test_a_whole_function_is_checked_in_both_modes():
    f = pulled(lambda x: x**2, lambda dy, y, x: 2 * dy * x)
    cr.frule.register(f)(lambda tangents, f, x: (f(x), x * tangents[1]))
    with pytest.raises(AssertionError, match="forward mode"):
        test_grads(f, U)
    with pytest.raises(AssertionError, match="pushforward"):
        test_scalar(f, 3)


@pytest.mark.parametrize("x", [2, 0.3, np.float32(0.3), 0.3 - 2j, np.array(0.3)])
def test_scalars_of_every_kind(x):
    test_scalar(np.log, x, order=2)


@both_directions
def test_a_result_with_no_float_in_sight_is_refused(check):
    with pytest.raises(AssertionError, match="register_struct"):
        check(pulled(lambda x: SimpleNamespace(value=x), lambda dy, y, x: dy.value), U)
    check(np.argmax, U)


def test_a_random_function_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError, match="two results"):
        test_grads(lambda x: x * rng.normal(), U)


def test_bad_calls():
    with pytest.raises(AssertionError, match="no rule"):
        test_frule(lambda x: x, U)
    with pytest.raises(ValueError, match="order"):
        test_rrule(np.sin, U, order=0)
    with pytest.raises(ValueError, match="rtol"):
        test_rrule(np.sin, U, rtol=np.nan)
    with pytest.raises(TypeError, match="one number"):
        test_scalar(np.sin, U)
    with pytest.raises(TypeError, match="the function whose rule"):
        test_rrule(U, np.sin)


def test_checks_hold_when_python_drops_asserts():
    code = "import chainrules as cr; cr.scalar_rule(abs, lambda y, x: y); cr.testing.test_scalar(abs, 0.3)"
    run = subprocess.run([sys.executable, "-O", "-c", code], capture_output=True, text=True)
    assert "AssertionError: The pullback" in run.stderr
