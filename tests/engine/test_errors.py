"""What can't be differentiated is a clear error that names the user's line."""

import math
import pickle
import traceback

import numpy as np
import pytest

import chainrules as cr

X = np.array([0.5, -1.0, 2.0])
MODES = [lambda f: cr.grad(f)(X), lambda f: cr.jvp(f, (X,), (X,)), lambda f: cr.hessian(f)(X)]
NO_RULE = np.frompyfunc(math.erf, 1, 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (lambda x: math.exp(x[0]), "primitive"),
        (lambda x: np.asarray(x, float).sum(), "adapt"),
        (lambda x: NO_RULE(x).sum(), "scalar_rule"),
        (lambda x: np.exp(x, where=x > 0).sum(), "where"),
        (lambda x: x.strides, "primitive"),
        (lambda x: pickle.dumps(x), "ignore_derivatives"),
    ],
)
def test_errors_name_the_line_and_the_fix(f, fix, mode):
    with pytest.raises(
        cr.DifferentiationError, match=rf"(?s)test_errors.py:{f.__code__.co_firstlineno}\b.*{fix}|{fix}.*test_errors.py"
    ):
        mode(f)
    assert cr.grad(np.sum)(X).sum() == 3


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.interp(x, [1.0, 0.0], [2.0, 3.0]),
        lambda x: np.var(x, dtype=int),
        lambda x: np.ravel(np.broadcast_to(x, (2, 3)), "K"),
        lambda x: NO_RULE(x),
    ],
)
def test_a_refusal_from_inside_a_rule_names_the_users_line_once(f):
    with pytest.raises(cr.NoRuleError) as caught:
        cr.vjp(lambda x: cr.vjp(f, x)[0], X)
    assert str(caught.value).count(f"{__file__}:") == 1
    assert f"{__file__}:{f.__code__.co_firstlineno}." in str(caught.value)


def test_tracebacks_are_short():
    with pytest.raises(cr.NoRuleError) as caught:
        cr.grad(lambda x: NO_RULE(x))(1.0)
    frames = traceback.extract_tb(caught.tb)
    assert len(frames) <= 7
    assert frames[-1].filename == __file__


@pytest.mark.parametrize("result", [lambda x: x, lambda x: 1j * x[0], lambda x: (x[0], x[1]), lambda x: None])
def test_grad_needs_a_real_scalar(result):
    with pytest.raises(cr.DifferentiationError, match="real scalar"):
        cr.grad(result)(X)


@pytest.mark.parametrize(
    "use", [lambda x: x * 2, np.sum, lambda x: x[0], lambda x: cr.grad(lambda y: (y * x).sum())(X)]
)
def test_an_escaped_value(use):
    kept = []
    cr.grad(lambda x: kept.append(x) or np.sum(x))(X)
    with pytest.raises(cr.TracerError, match="escaped"):
        use(kept[0])


@pytest.mark.parametrize("also_visible", [False, True])
def test_a_value_hidden_from_a_rule(also_visible):
    class Box:
        pass

    f = cr.primitive(lambda box, y: box.x * y)
    cr.rrule.register(f)(lambda f, box, y: (f(box, y), lambda dy: (cr.NoTangent(), cr.NoTangent(), dy)))

    def loss(x):
        box = Box()
        box.x = x
        return f(box, x if also_visible else 2.0)

    with pytest.raises(cr.TracerError, match="register_struct"):
        cr.grad(loss)(1.0)


def test_a_traced_value_prints_and_cannot_key_a_cache():
    def f(x):
        assert (repr(x), str(x), f"{x[0]:.2f}") == (f"Traced({X!r})", str(X), "0.50")
        return x[0]

    assert cr.grad(f)(X)[0] == 1
    with pytest.raises(cr.TracerError, match="unhashable"):
        cr.grad(lambda x: {x[0]: x}[x[0]][0])(X)


@pytest.mark.parametrize("mode", MODES[:2])
def test_debug_inside_the_function_watches_its_block_only(mode):
    def f(x):
        outside = np.cbrt(x + 1)
        with cr.debug():
            inside = np.sqrt(x + 1)
        return np.sum(outside + inside)

    with pytest.raises(FloatingPointError, match="sqrt"):
        mode(f)


@pytest.mark.parametrize("mode", MODES[:2])
def test_debug_finds_a_sum_of_derivatives_that_overflows(mode):
    with cr.debug(), np.errstate(over="ignore"), pytest.raises(FloatingPointError, match="is inf"):
        mode(lambda x: 1e308 * (x[0] - 0.5) + 1e308 * (x[0] - 0.5) + 1e308 * (x[0] - 0.5) + 1e308 * (x[0] - 0.5))


@pytest.mark.parametrize("mode", MODES[:2])
def test_debug_finds_the_operation(mode):
    def f(x):
        y = np.exp(x) - np.exp(x[1])
        z = np.sqrt(np.abs(y) + x + 1)
        return np.sum(z)

    with cr.debug(), pytest.raises(FloatingPointError, match=rf"numpy.sqrt.*:{f.__code__.co_firstlineno + 2} .*\[1\]"):
        mode(f)


def test_assigning_a_shape_names_the_fix():
    def f(x):
        x.shape = (2, 1)

    with pytest.raises(cr.TracerError, match="reshape"):
        cr.grad(f)(np.ones(2))
