"""An author's rule runs as it is written, or an error says why it can't."""

import numpy as np
import pytest

import chainrules as cr
from chainrules import NoTangent, Thunk, frule, rrule

X = np.array([0.4, -1.1, 1.7])
SECOND = {
    "hessian": lambda f: cr.hessian(lambda x: f(x).sum())(X),
    "hvp": lambda f: cr.hvp(lambda x: f(x).sum(), X, X),
    "reverse": lambda f: cr.grad(lambda x: cr.grad(lambda x: f(x).sum())(x).sum())(X),
    "forward": lambda f: cr.jvp(lambda x: cr.jvp(f, (x,), (X,))[1], (X,), (X,)),
}
second_orders = pytest.mark.parametrize("second", SECOND.values(), ids=SECOND)


def slopes(f, x=X):
    return cr.grad(lambda x: np.sum(f(x)))(x), cr.jvp(f, (x,), (np.ones_like(x),))[1]


@pytest.mark.parametrize("kind", ["positional", "renamed", "keyword", "partial"])
def test_the_functions_default_decides(kind):
    f = cr.primitive(lambda x, k=2.0: k * x)
    if kind == "partial":
        f = cr.primitive(lambda x, *, k=2.0: k * x)
        cr.scalar_rule(f, lambda y, x, k=1.0: k)
    else:
        rule = {
            "positional": lambda f, x, k=1.0: (f(x, k), lambda dy: (NoTangent(), k * dy)),
            "renamed": lambda f, x, c=1.0: (f(x, c), lambda dy: (NoTangent(), c * dy)),
            "keyword": lambda f, x, *, k=1.0: (f(x, k), lambda dy: (NoTangent(), k * dy)),
        }
        rrule.register(f)(rule[kind])
    np.testing.assert_array_equal(cr.vjp(f, X)[0], 2 * X)
    np.testing.assert_array_equal(slopes(f), 2)


def test_names_in_another_order_are_refused():
    f = cr.primitive(lambda y, x: np.arctan2(y, x))
    with pytest.raises(cr.RuleError, match=r"\(x, y\), and its function has \(y, x\)"):
        rrule.register(f)(lambda f, x, y: None)
    assert rrule.which(f, 1.0, 2.0) is None


@second_orders
@pytest.mark.parametrize("kind", ["all", "part", "partial"])
def test_values_that_the_body_saved_are_refused_at_second_order(second, kind):
    saved = {}

    @cr.primitive
    def f(x):
        saved["cos"] = np.cos(x)
        return np.sin(x) + (kind == "part") * x * x

    def rule(f, x):
        y, slope = f(x), saved["cos"] + (2 * x if kind == "part" else 0)
        return y, lambda dy: (NoTangent(), dy * slope)

    cr.scalar_rule(f, lambda y, x: saved["cos"]) if kind == "partial" else rrule.register(f)(rule)
    np.testing.assert_allclose(slopes(f)[0], np.cos(X) + (kind == "part") * 2 * X)
    with pytest.raises(cr.RuleError, match="that the body saved"):
        second(f)


@second_orders
def test_a_surrogate_must_call_its_function(second):
    repeats, calls = (cr.primitive(lambda x: np.round(x)) for _ in range(2))
    frule.register(repeats)(lambda tangents, f, x: (np.round(x), tangents[1]))
    frule.register(calls)(lambda tangents, f, x: (f(x), tangents[1]))
    with pytest.raises(cr.RuleError, match="by calling `f`"):
        second(lambda x: repeats(x) ** 2)
    np.testing.assert_allclose(np.ravel(second(lambda x: calls(x) ** 2))[-1], np.ravel(second(np.square))[-1])


@second_orders
@pytest.mark.parametrize("copies", [False, True])
def test_a_rule_that_returns_its_argument_steers_the_cotangent(second, copies):
    reverse = cr.primitive(lambda x: x)
    rrule.register(reverse)(lambda f, x: (x.copy() if copies else x, lambda dy: (NoTangent(), -dy)))
    np.testing.assert_allclose(np.ravel(second(lambda x: reverse(x) ** 2))[-1], -np.ravel(second(np.square))[-1])


@second_orders
def test_an_frule_may_apply_its_function_to_the_tangent(second):
    f = cr.primitive(lambda a, b: np.cumsum(a) * b)
    frule.register(f)(lambda t, f, a, b: (f(a, b), f(cr.materialize(t[1], a), b) + f(a, cr.materialize(t[2], b))))
    np.testing.assert_allclose(np.ravel(second(lambda x: f(x, x)))[-3:], np.ravel(second(lambda x: f.body(x, x)))[-3:])


def test_the_transpose_of_a_body_that_can_not_be_traced_is_asked_for():
    f = cr.primitive(lambda x: 2 * np.frombuffer(x))
    frule.register(f)(lambda tangents, f, x: (f(x), f(tangents[1])))
    np.testing.assert_array_equal(cr.jacobian(f)(X), 2 * np.eye(3))
    with pytest.raises(cr.RuleError, match="calls its own function on the tangent"):
        slopes(f)


@second_orders
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_right_rules_pass_at_any_scale_and_at_a_kink(second, scale):
    f = cr.primitive(lambda x: scale * (np.exp(x) + np.maximum(x - X[0], 0) ** 2))
    rrule.register(f)(
        lambda f, x: (f(x), lambda dy: (NoTangent(), dy * scale * (np.exp(x) + 2 * np.maximum(x - X[0], 0))))
    )
    np.testing.assert_allclose(np.ravel(second(f))[-1], np.ravel(second(f.body))[-1])


@pytest.mark.parametrize("lazily", [False, True])
def test_a_pullback_that_uses_up_its_buffer_serves_once(lazily):
    cube = cr.primitive(lambda x: x**3)

    @rrule.register(cube)
    def rule(f, x):
        slope = 3 * x**2
        spend = Thunk if lazily else lambda compute: compute()
        return f(x), lambda dy: (NoTangent(), spend(lambda: np.multiply(slope, dy, out=slope)))

    for pullback in (cr.vjp(cube, X)[1], rrule(cube, X)[1]):
        np.testing.assert_allclose(pullback(np.ones(3))[-1], 3 * X**2)
        with pytest.raises(cr.RuleError, match="use up"):
            pullback(np.ones(3))


@pytest.mark.parametrize("returns", [True, False])
def test_a_write_that_the_caller_counts_on_is_refused(returns):
    @cr.primitive
    def double(x):
        x *= 2
        return x if returns else None

    rrule.register(double)(lambda f, x: (f(x), lambda dy: (NoTangent(), 2 * dy)))

    def relying(x):
        y = x.copy()
        double(y)
        return y

    for mode in (cr.vjp, lambda f, x: cr.jvp(f, (x,), (x,))):
        with pytest.raises(cr.TracerError, match="write is lost"):
            mode(relying, X)
    if returns:
        np.testing.assert_array_equal(slopes(double), 2)


def test_an_engine_with_no_bridge_is_refused():
    class Tensor:
        def __init__(self, requires_grad):
            self.requires_grad = requires_grad

        def __mul__(self, other):
            return self

        def backward(self): ...

    ruled, bare = (cr.primitive(lambda x: x * 2) for _ in range(2))
    cr.scalar_rule(ruled, lambda y, x: 1)
    with pytest.raises(cr.TracerError, match="has no bridge"):
        ruled(Tensor(True))
    assert type(ruled(Tensor(False))) is type(bare(Tensor(True))) is Tensor


def test_compiled_code_that_refuses_a_tracer_in_its_own_way():
    class TypingError(Exception): ...

    def kernel(x):
        if type(x) is not np.ndarray:
            raise TypingError("no matching definition")
        return 2 * x

    f = cr.primitive(kernel)
    rrule.register(f)(lambda f, x: (f(x), lambda dy: (NoTangent(), kernel(dy + 0 * x))))
    for compute in (lambda: slopes(f), lambda: SECOND["hessian"](f)):
        with pytest.raises(cr.RuleError, match="can't be traced"):
            compute()
    np.testing.assert_array_equal(cr.jacobian(lambda p: f(p * np.ones(5)))(np.ones(1)), 2)


def test_a_scalar_rule_for_several_results():
    polar = cr.primitive(lambda r, t: (r * np.cos(t), r * np.sin(t)))
    cr.scalar_rule(polar, lambda y, r, t: (np.cos(t), np.sin(t)), lambda y, r, t: (-y[1], y[0]))
    for check in (cr.testing.test_rrule, cr.testing.test_frule):
        check(polar, 1.5, X, order=2)
    np.testing.assert_allclose(slopes(lambda t: polar(2.0, t)[1]), [2 * np.cos(X)] * 2)
    cr.scalar_rule(polar, None, lambda y, r, t: y[0])
    with pytest.raises(cr.RuleError, match="a tuple of 2 partial"):
        slopes(lambda t: polar(2.0, t)[1])


def test_a_partial_gets_the_result_in_c_order():
    f = cr.primitive(lambda x: np.asfortranarray(np.exp(x)))
    cr.scalar_rule(f, lambda y, x: y.ravel("K").reshape(y.shape))
    x = np.outer(X, [1, 2])
    for _ in range(2):
        np.testing.assert_allclose(slopes(f, x), [np.exp(x)] * 2)


def test_a_partial_gets_several_results_in_c_order():
    f = cr.primitive(lambda x: (np.asfortranarray(np.exp(x)), x))
    cr.scalar_rule(f, lambda y, x: (y[0].ravel("K").reshape(x.shape), 1))
    x = np.outer(X, [1, 2])
    np.testing.assert_allclose(slopes(lambda x: f(x)[0], x), [np.exp(x)] * 2)


@pytest.mark.parametrize("returns", ["nothing", "status", "array"])
@pytest.mark.parametrize("make", [np.zeros_like, lambda x: np.zeros(3)])
def test_a_result_that_is_read_from_an_output_argument_is_refused(returns, make):
    @cr.primitive
    def sine(x, y):
        y[:] = np.sin(x)
        return {"nothing": None, "status": 0, "array": y}[returns]

    rrule.register(sine)(lambda f, x, y: (f(x, y), lambda dy: (NoTangent(), np.cos(x) * dy, NoTangent())))

    def relying(x):
        sine(x, y := make(x))
        return y * x

    for mode in 3 * (cr.vjp, lambda f, x: cr.jvp(f, (x,), (x,))):
        with pytest.raises(cr.TracerError, match="write is lost"):
            mode(relying, X)
    if returns == "array":
        np.testing.assert_allclose(slopes(lambda x: sine(x, make(x))), [np.cos(X)] * 2)


def saving_its_slope(body, slope):
    saved = {}
    f = cr.primitive(lambda x: saved.update(slope=slope(x)) or body(x))

    @rrule.register(f)
    def rule(f, x):
        y, slope = f(x), saved["slope"].copy()
        return y, lambda dy: (NoTangent(), slope * dy)

    return f


def symmetric_log_determinant(A):
    assert np.array_equal(A, A.T)
    return np.linalg.slogdet(A)[1]


HIDDEN = {
    "far from 0": (np.sin, np.cos, X + 1e4),
    "a large value": (lambda x: np.sin(x) + 1e9, np.cos, X),
    "a noisy solver": (
        lambda x: np.sin(x) + 1e-4 * np.cos(1e7 * x),
        lambda x: np.cos(x) + 1e-4 * np.sin(1e7 * x),
        X,
    ),
    "a body that validates": (symmetric_log_determinant, np.linalg.inv, np.eye(3) + 0.1),
}


@pytest.mark.parametrize(("body", "slope", "x"), HIDDEN.values(), ids=HIDDEN)
def test_a_saved_slope_is_refused_where_differences_are_hard(body, slope, x):
    f = saving_its_slope(body, slope)
    with pytest.raises(cr.RuleError, match="the body saved"):
        cr.hessian(lambda x: f(x).sum())(x)


def test_a_flat_point_does_not_clear_a_saved_slope():
    f = saving_its_slope(lambda x: np.maximum(x, 0) ** 2, lambda x: 2 * np.maximum(x, 0))
    assert not cr.hessian(lambda x: f(x).sum())(-abs(X)).any()
    with pytest.raises(cr.RuleError, match="the body saved"):
        cr.hessian(lambda x: f(x).sum())(X)


@pytest.mark.parametrize("weight", [1, 1e-4])
def test_a_saved_value_that_depends_on_another_argument(weight):
    saved = {}
    f = cr.primitive(lambda x, p: saved.update(gain=weight * np.cos(p)) or (x + p) ** 2 + saved["gain"] * x)

    @rrule.register(f)
    def rule(f, x, p):
        y, gain = f(x, p), saved["gain"]
        return y, lambda dy: (NoTangent(), (2 * (x + p) + gain) * dy, (2 * (x + p) - weight * x * np.sin(p)) * dy)

    assert np.allclose(cr.hessian(lambda x: f(x, X).sum())(X), 2 * np.eye(3))
    with pytest.raises(cr.RuleError, match="the body saved"):
        cr.grad(lambda p: cr.grad(lambda x: f(x, p).sum())(X).sum())(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_a_saved_inverse_may_serve_a_second_primitive(dtype, scale):
    saved = {}
    f = cr.primitive(lambda A: saved.update(inverse=np.linalg.inv(A)) or np.linalg.slogdet(A)[1])
    known = cr.primitive(lambda A, inverse: inverse)
    rrule.register(known)(lambda f, A, inverse: (y := f(A, inverse), lambda dy: (NoTangent(), -y.T @ dy @ y.T)))

    @rrule.register(f)
    def rule(f, A):
        y, inverse = f(A), known(A, saved["inverse"])
        return y, lambda dy: (NoTangent(), inverse.T * dy)

    A = (scale * (np.eye(3) + np.outer(X, X[::-1]) / 9)).astype(dtype)
    expected = cr.hessian(lambda A: np.linalg.slogdet(A)[1])(A)
    assert np.allclose(cr.hessian(f)(A) * scale**2, expected * scale**2, atol=1e-5)
