"""The check of a bridge: does another engine, through it, use rules as the contract says?"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import NoTangent, Thunk, frule, ignore_derivatives, not_implemented, primitive, rrule, rule_scope
from ..core.values.aliases import Array, Function, NDArray
from .reporting import CheckError, not_a_test, report

_X, _V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0, -2.0])
_NO = NoTangent()
_total = primitive(lambda x: np.sum(x))
_add = primitive(lambda a, b: a + b)


class _Engine(NamedTuple):
    grad: Function
    jvp: Function | None
    hessian: Function | None

    def expect(self, f: Function, slope: Array, curve: Array | None = None) -> None:
        """The sum of `f(x)` must have this gradient; and, in the other modes too, this diagonal of its Hessian."""
        x = _X.copy()
        _compare("the gradient", self.grad(lambda x: _total(f(x)), x), slope * np.ones(3))
        if curve is not None and self.jvp:
            _compare("forward mode", self.jvp(lambda x: _total(f(x)), x, _V.copy()), np.sum(slope * _V))
        if curve is not None and self.hessian:
            _compare("the Hessian", self.hessian(lambda x: _total(f(x)), x), curve * np.eye(3))
        if not np.array_equal(x, _X):
            raise CheckError("its caller's array was changed.")

    def expect_error(self, f: Function) -> None:
        try:
            found = self.grad(lambda x: _total(f(x)), _X.copy())
        except Exception:
            return
        raise CheckError(f"the gradient was {found}, not an error.")


def _compare(what: str, found: Array, wanted: NDArray) -> None:
    if np.shape(found) != wanted.shape or not np.allclose(found, wanted, rtol=1e-4, atol=1e-6):
        raise CheckError(f"{what} was {np.asarray(found).tolist()}, not {wanted.tolist()}.")


def _ruled(body: Function, pull: Function, **options: Function) -> Function:
    f = primitive(body, **options)  # type: ignore[call-overload]
    rrule.register(f)(lambda f, *args: (f(*args), lambda dy: (_NO, *pull(dy, *args))))
    return f


def _opaque_exp(x: NDArray) -> NDArray:
    return np.array([math.exp(entry) for entry in x])


def _uses_either_rule(engine: _Engine) -> None:
    """An rrule alone, or an frule alone, decides every derivative."""
    engine.expect(_ruled(_opaque_exp, lambda dy, x: (dy * x**3,)), _X**3, 3 * _X**2)
    f = primitive(_opaque_exp)
    frule.register(f)(lambda tangents, f, x: (f(x), tangents[1] * x**3))
    engine.expect(f, _X**3, 3 * _X**2)


def _lends_programs(engine: _Engine) -> None:
    """A body with no rule is differentiated, and a higher order follows a chain of calls."""
    sine = primitive(lambda x: np.sin(x))
    slope, inner = np.cos(np.sin(_X)) * np.cos(_X), np.sin(_X)
    engine.expect(lambda x: sine(sine(x)), slope, -np.sin(inner) * np.cos(_X) ** 2 - np.cos(inner) * inner)


def _takes_structs(engine: _Engine) -> None:
    """Arrays may lie in structs and keywords, and a result may hold integers, text and parts that go unused."""
    f = primitive(lambda box, *, by: {"y": box["a"][1] ** 2 * by, "unused": by, "top": np.argmax(by), "name": "f"})
    engine.expect(lambda x: f({"a": ["label", x]}, by=x)["y"], 3 * _X**2, 6 * _X)


def _sums_over_results(engine: _Engine) -> None:
    """Each of several results brings its cotangent, in the right order of entries."""
    pair, weigh = primitive(lambda x: (np.outer(x, [1.0, 2.0]), x**2)), primitive(lambda m: m @ np.array([1.0, 10.0]))

    def both(x: Array) -> Array:
        matrix, squares = pair(x)
        return _add(weigh(matrix), squares)

    engine.expect(both, 21 + 2 * _X, 2)


def _is_lazy(engine: _Engine) -> None:
    """A gradient runs the body once, and forces no thunk of a constant."""
    runs: list[None] = []

    def body(x: NDArray, c: NDArray) -> NDArray:
        runs.append(None)
        return x * c

    f = _ruled(body, lambda dy, x, c: (Thunk(lambda: 7 * dy), Thunk(lambda: 1 / 0)), out=lambda x, c: x)
    engine.expect(lambda x: f(x, _X), 7)
    if len(runs) != 1:
        raise CheckError(f"the body ran {len(runs)} times.")


def _stops_derivatives(engine: _Engine) -> None:
    """`ignore_derivatives` makes a constant."""
    engine.expect(lambda x: _add(x, ignore_derivatives(x)), 1, 0)


def _protects_memory(engine: _Engine) -> None:
    """A body and a pullback get arrays of their own in C order, and may return a buffer that they use again."""
    buffer = np.empty(3)

    def scaled(x: NDArray, factor: float) -> NDArray:
        if not (x.flags.c_contiguous and x.flags.writeable and x.flags.aligned):
            raise CheckError(f"an array had the flags\n{x.flags}")
        buffer[:] = factor * x
        x[:] = np.nan
        return buffer

    f = _ruled(lambda x: scaled(x, 2), lambda dy, x: (scaled(dy, 7),))
    times = primitive(lambda a, b: a * b)
    engine.expect(lambda x: times(f(x), f(f(x))), 7 * 4 * _X + 49 * 2 * _X)


def _keeps_scopes(engine: _Engine) -> None:
    """The rules in force at the call serve derivatives that are taken after their scope."""
    f = primitive(lambda x: 2 * x)

    def scoped(x: Array) -> Array:
        with rule_scope():
            rrule.register(f)(lambda f, x: (f(x), lambda dy: (_NO, x * dy)))
            return f(x)

    engine.expect(scoped, _X, 1)


def _is_never_silently_wrong(engine: _Engine) -> None:
    """A derivative that is missing, malformed or can't be traced is an error."""
    engine.expect_error(_ruled(lambda x: 2 * x, lambda dy, x: (not_implemented("nobody has derived it"),)))
    engine.expect_error(_ruled(lambda x: 2 * x, lambda dy, x: (dy[:1],)))
    engine.expect_error(primitive(lambda x: np.asarray(x.tolist(), float).cumsum()))


def _follows_complex_numbers(engine: _Engine) -> None:
    """Cotangents are conjugated where the engine's convention needs it."""
    turn, square = primitive(lambda x: (1 + 2j) * x), primitive(lambda z: z * z)
    engine.expect(lambda x: primitive(lambda z: z.imag)(square(turn(x))), 8 * _X, 8)


_PROMISES: list[Callable[[_Engine], None]] = [
    *(_uses_either_rule, _lends_programs, _takes_structs, _sums_over_results, _is_lazy, _stops_derivatives),
    *(_protects_memory, _keeps_scopes, _is_never_silently_wrong),
]


@not_a_test
def test_bridge(
    grad: Function, *, jvp: Function | None = None, hessian: Function | None = None, complex: bool = False
) -> None:
    """Check a bridge to another engine. The `AssertionError` lists the promises that it breaks.

    Each function takes and returns NumPy arrays, and calls `f` on the engine's own. `f` maps a real vector to a real
    scalar, and calls only primitives.

    Args:
        grad: `grad(f, x)` is the gradient.
        jvp: `jvp(f, x, dx)` is the derivative along `dx`, if the engine has forward mode.
        hessian: `hessian(f, x)` is the matrix of second derivatives, if the engine has higher orders.
        complex: whether the engine differentiates through complex numbers.
    """
    __tracebackhide__ = True
    if not all(map(callable, (grad, jvp or grad, hessian or grad))):
        raise TypeError("test_bridge takes functions: grad(f, x), jvp(f, x, dx) and hessian(f, x).")
    report(lambda: _check(_Engine(grad, jvp, hessian), _PROMISES + [_follows_complex_numbers] * complex))


def _check(engine: _Engine, promises: list[Callable[[_Engine], None]]) -> None:
    broken, cause = [], None
    with rule_scope():
        for promise in promises:
            try:
                promise(engine)
            except Exception as error:
                cause = cause or error
                found = str(error) if isinstance(error, CheckError) else f"it raised {type(error).__name__}: {error}"
                broken.append(f"- {promise.__doc__}\n  But {found}")
    if broken:
        raise CheckError("\n".join(["The bridge breaks these promises:", *broken])) from cause
