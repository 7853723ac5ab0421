"""What engines meet besides one call at a smooth point: strides, other constants, ties, batches and squares."""

import ctypes
import re

import numpy as np
import pytest

import chainrules as cr
from chainrules.testing import constant, test_frule, test_grads, test_rrule
from tests.testing.specimens import NO, A, U, V, pulled, pushed

BOTH = pytest.mark.parametrize("check", [test_rrule, test_frule])


def from_pointer(x):
    y = np.empty(x.shape)
    ctypes.memmove(y.ctypes.data, x.ctypes.data, y.nbytes)
    return 2 * y


def in_memory_order(x):
    return 2 * x.ravel("K").reshape(x.shape)


def refusing(x):
    if not x.flags.c_contiguous:
        raise TypeError("not contiguous")
    return from_pointer(x)


@pytest.mark.parametrize(("body", "x"), [(from_pointer, U), (in_memory_order, A), (from_pointer, A.T)])
def test_a_body_that_depends_on_strides(body, x):
    with pytest.raises(AssertionError, match="strides"):
        test_rrule(pulled(body, lambda dy, y, x: 2 * dy), x)
    test_rrule(pulled(lambda x: body(np.ascontiguousarray(x)), lambda dy, y, x: body(dy)), x)


def test_a_body_may_refuse_a_layout():
    test_rrule(pulled(refusing, lambda dy, y, x: 2 * dy), A)


@pytest.mark.parametrize("setting", [V, 1.5, np.array([2, 0, 3, 1])])
@pytest.mark.parametrize("keyword", [False, True])
def test_a_plan_that_is_set_from_a_constant(setting, keyword):
    def check(shared):
        plan = {}

        @cr.primitive
        def sample(x, points):
            plan["points"] = points
            return points * x

        @cr.rrule.register(sample)
        def rule(f, x, points):
            return f(x, points), lambda dy: (NO, dy * (plan["points"] if shared else points), NO)

        test_rrule(sample, U, *([] if keyword else [constant(setting)]), fkwargs={"points": setting} if keyword else {})

    check(shared=False)
    with pytest.raises(AssertionError, match=r"with another .*points"):
        check(shared=True)


def maximum(reverse, shares):
    if reverse:
        return pulled(lambda x: x.max(-1), lambda dy, y, x: np.asarray(dy)[..., None] * shares(x == y[..., None]))
    return pushed(lambda x: x.max(-1), lambda dx, y, x: np.sum(dx * shares(x == y[..., None]), -1))


@pytest.mark.parametrize("reverse", [True, False])
@pytest.mark.parametrize("x", [[3.0, 0, 3], [0.0, -1, 0, 0], np.random.default_rng(0).integers(0, 3, (9, 4)) * 1e-6])
def test_the_shares_of_a_tie(reverse, x):
    check, x = test_rrule if reverse else test_frule, np.array(x)
    check(maximum(reverse, lambda tied: tied / tied.sum(-1, keepdims=True)), x)
    check(maximum(reverse, lambda tied: tied & (tied.cumsum(-1) == 1)), x)
    with pytest.raises(AssertionError, match="wrong"):
        check(maximum(reverse, lambda tied: tied), x)


@pytest.mark.parametrize("compare", [np.greater, np.greater_equal])
def test_a_tie_between_arguments(compare):
    f = pulled(lambda a, b: np.maximum(a, b), lambda dy, y, a, b: (dy * compare(a, b), dy * compare(b, a)))
    with pytest.raises(AssertionError, match=r"at a tie"):
        test_rrule(f, np.array([1.0, 2.0]), np.array([1.0, 5.0]))
    with pytest.raises(AssertionError, match=r"at a tie"):
        test_grads(lambda x: f(x[0], x[1]), np.ones(2))


def test_corners_that_cancel_are_no_tie():
    test_rrule(pulled(lambda x: max(x[0], 0) + min(x[1], 0), lambda dy, y, x: 0 * x), np.zeros(2))


@pytest.mark.parametrize("error", [lambda x: 1e-8 * np.sin(x[::-1]), lambda x: 1e-4 * x**2, lambda x: 1e-5 * x.sum()])
def test_the_options_that_are_advised_for_a_solver_pass(error):
    f = pulled(lambda x: x**2 + error(x), lambda dy, y, x: 2 * x * dy)
    with pytest.raises(AssertionError, match="a solver's tolerance") as raised:
        test_rrule(f, U)
    options = {name: float(value) for name, value in re.findall(r"(.tol)=([\de+-]+)", str(raised.value))}
    test_rrule(f, U, **options)
    with pytest.raises(AssertionError, match="is wrong"):
        test_rrule(pulled(lambda x: x**2 + error(x), lambda dy, y, x: 2.1 * x * dy), U, **options)


def centred(body_axis, rule_axis):
    f = cr.primitive(lambda x, w, gain: gain * w * (x - x.mean(body_axis, keepdims=True)), batched=True)

    @cr.rrule.register(f)
    def rule(f, x, w, gain):
        def pullback(dy):
            dx = gain * (w * dy - np.mean(w * dy, rule_axis, keepdims=True))
            return cr.NoTangent(), dx, cr.ZeroTangent(), np.sum(dy * f(x, w, 1.0))

        return f(x, w, gain), pullback

    return f


@BOTH
def test_a_batched_declaration(check):
    check(centred(-1, -1), U, constant(V), 1.5)
    for axes in [(None, -1), (0, -1), (-1, None), (-1, 0)]:
        with pytest.raises(AssertionError, match="batched=True"):
            check(centred(*axes), U, constant(V), 1.5)


@BOTH
def test_a_batched_function_of_numbers(check):
    for body, fits in [(np.sqrt, True), (lambda x: float(x) ** 0.5, False)]:
        f = cr.primitive(lambda x, body=body: body(x), batched=True)
        cr.scalar_rule(f, lambda y, x: 0.5 / y)
        if fits:
            check(f, 2.0)
        else:
            with pytest.raises(AssertionError, match="On a batch"):
                check(f, 2.0)


@pytest.mark.parametrize("x", [U, np.zeros(3)])
def test_the_square_of_a_length(x):
    f = pulled(lambda x: np.linalg.norm(x), lambda dy, y, x: dy * x / (y or 1))
    cr.length_rule(f, lambda x: x @ x)
    test_rrule(f, x)
    cr.length_rule(f, lambda x: x @ x / 2)
    with pytest.raises(AssertionError, match="not the square"):
        test_rrule(f, x)
