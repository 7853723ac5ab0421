"""Traceable stand-ins for Python's built-in functions, `math`, `cmath` and NumPy's scalar types."""

from __future__ import annotations

import builtins
import cmath
import functools
import importlib
import itertools
import math
from typing import Any

import numpy as np

from ...core.errors import NoRuleError, user_line
from ...core.values.aliases import Function, Value
from ...core.values.arrays import TracerBase, as_array, cast, dtype_of, example_of
from ...tracing.traced import Traced, python_number
from ..creation import asarray, holds_tracer, undifferentiated, writable
from ..mirrors import load_scipy_rules, mirror_of
from . import context, hooks


def _value(x: Value) -> Any:
    """The plain value. `compile` doesn't see this read, so no result may depend on it."""
    return example_of(x.held()[0]) if isinstance(x, Traced) else x


def _python_numbers(y: Value) -> Any:
    return type(y)(map(_python_numbers, y)) if type(y) in (list, tuple) else python_number(y)


def _stand_in(original: Function, formula: Function) -> Function:
    """`formula`, made to take and return Python's numbers and to raise the same errors, as `original` does."""

    def call(*args: Value, **kwargs: Value) -> Value:
        if not holds_tracer(args, kwargs):
            return original(*args, **kwargs)
        try:
            original(*map(_value, args), **{key: _value(x) for key, x in kwargs.items()})
        except (ValueError, ArithmeticError):  # again, so that `compile` knows which values raise
            for x in args:
                if isinstance(x, Traced):
                    x.owner.note_zero(x)
            return original(*undifferentiated(args), **undifferentiated(kwargs))
        y = _python_numbers(formula(*map(python_number, args), **kwargs))
        if isinstance(y, Traced) and isinstance(recorded := undifferentiated(y), Traced):
            bool(np.isfinite(recorded))  # a guard: a replay of `compile` must not go on where `original` would raise
        return y

    return call


def _without_derivative(original: Function) -> Function:
    return lambda *args, **kwargs: original(*undifferentiated(args), **undifferentiated(kwargs))


def _closeness(original: Function) -> Function:
    def isclose(a: Value, b: Value, **tolerances: Value) -> bool:
        close: bool = _without_derivative(original)(a, b, **tolerances)
        if close and holds_tracer((a, b)):
            np.isclose(a, b)  # so that the engine sees the special case
        return close

    return isclose


def _test(ufunc: np.ufunc) -> Function:
    return lambda x: bool(ufunc(x))


def _scipy_special(name: str) -> Function:
    def call(x: Value) -> Value:
        try:
            ufunc = getattr(importlib.import_module("scipy.special"), name)
        except ImportError:
            message = f"the derivative of this function of `math` needs SciPy, at {user_line()}."
            raise NoRuleError(f"{message}\nInstall it: pip install 'chainrules[scipy]'.") from None
        load_scipy_rules(ufunc)
        return ufunc(x)

    return call


def _norm(*parts: Any) -> Any:
    return functools.reduce(np.hypot, parts, 0.0)


def _log(x: Value, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(1.0 * x) / np.log(1.0 * base)  # an int may be huge


def _dist(p: Any, q: Any) -> Any:
    p, q = list(p), list(q)
    y = math.dist(map(_value, p), map(_value, q))
    differences = (python_number(a) - python_number(b) for a, b in zip(p, q))
    return python_number(_norm(*differences)) if holds_tracer(p, q) else y


def _remainder(x: Value, y: Value) -> Any:
    a, b = undifferentiated((x, y))
    return x - round((a - math.remainder(a, b)) / b) * y


def _frexp(x: Value) -> Any:
    exponent = math.frexp(undifferentiated(x))[1]
    return np.ldexp(x, -exponent), exponent


def _fsum(terms: Any) -> Any:
    terms = list(terms)
    if not holds_tracer(terms):
        return math.fsum(terms)
    total = python_number(np.sum(as_array([python_number(term) for term in terms])))
    if not np.isfinite(total):
        return total
    # The correction is rounding error, with no derivative.
    return total + (math.fsum(undifferentiated(terms)) - undifferentiated(total))


def _float(x: Value) -> Any:
    return x if type(example_of(x)) is float else 1.0 * x  # `compile` traces integers too


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    return real + 1j * imag


def _of_complex(formula: Function) -> Function:
    return lambda *args: formula(*(cast(x, complex) for x in args))


_SHARED = {
    **{name: getattr(np, name) for name in ("exp", "sqrt", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "log": _log,
}
_TESTS = {name: _test(getattr(np, name)) for name in ("isnan", "isinf", "isfinite")}
_MATH: dict[str, Function] = {
    **_SHARED,
    **_TESTS,
    **{name: getattr(np, name) for name in ("exp2", "expm1", "log1p", "log2", "cbrt", "fabs", "fmod", "copysign")},
    **{name: getattr(np, name) for name in ("degrees", "radians", "ldexp", "modf")},
    **{name: _scipy_special(name) for name in ("erf", "erfc", "gamma")},
    "lgamma": _scipy_special("gammaln"),
    "atan2": np.arctan2,
    "pow": np.float_power,
    "hypot": _norm,
    "remainder": _remainder,
    "frexp": _frexp,
    "fma": lambda x, y, z: x * y + z,
}
_CMATH: dict[str, Function] = {
    **{name: _of_complex(formula) for name, formula in _SHARED.items()},
    **_TESTS,
    "phase": np.angle,
    "polar": lambda z: (abs(z), np.angle(z)),
    "rect": lambda r, phi: r * np.exp(1j * phi),
}


def _scalar_type(cls: type) -> Function:
    return lambda *args: asarray(None, *args, cls)[()] if len(args) == 1 and holds_tracer(args) else cls(*args)


def _converter(cls: type, formula: Function) -> Function:
    """`float` and `complex`, which an object may answer with a method of its own."""
    convert = _stand_in(cls, formula)

    def call(*args: Value, **kwargs: Value) -> Value:
        method = hooks.special(args[0], f"__{cls.__name__}__") if len(args) == 1 else None
        return convert(*args, **kwargs) if method is None else method()

    return call


def _isinstance(x: Value, classes: Any) -> bool:
    """A tracer is an instance of its value's classes, and of `Tracer`. A traced spline is one of SciPy's class."""
    options = classes if type(classes) is tuple else getattr(classes, "__args__", (classes,))
    if not isinstance(x, TracerBase):
        ours = str(type(x).__module__).startswith("chainrules.scipy.")
        return isinstance(x, classes) or (ours and any(isinstance(x, mirror_of(cls) or ()) for cls in options))
    tracers = tuple(cls for cls in options if isinstance(cls, type) and issubclass(cls, TracerBase))
    return isinstance(example_of(x), classes) or isinstance(x, tracers)


def _getattr(x: Value, name: str, *default: Any) -> Any:
    try:
        if isinstance(x, TracerBase):
            getattr(example_of(x), name)
        return hooks.attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(x: Value, name: str) -> bool:
    missing = object()
    return hasattr(example_of(x), name) if isinstance(x, TracerBase) else _getattr(x, name, missing) is not missing


def _ndenumerate(arr: Any) -> Any:
    x = as_array(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape)) if isinstance(x, Traced) else np.ndenumerate(arr)


def _type(*args: Value, **kwargs: Value) -> Any:
    return type(example_of(args[0])) if len(args) == 1 else type(*args, **kwargs)


def _with_function_first(higher: Function) -> Function:
    return lambda f, /, *args, **kwargs: higher(f and context.callee(f), *args, **kwargs)


def _with_key(higher: Function) -> Function:
    return lambda *args, key=None, **kwargs: higher(*args, key=key and context.callee(key), **kwargs)


def _vectorized(self: Any, /, *args: Value, **kwargs: Value) -> Any:
    """`np.vectorize.__call__`, which goes through object arrays."""
    if self.signature or self.excluded or not callable(self.pyfunc):
        return self(*args, **kwargs)
    operands = [as_array(x) for x in (*args, *kwargs.values())]
    shape = np.broadcast_shapes(*map(np.shape, operands))
    if 0 in shape:
        return self(*undifferentiated(args), **undifferentiated(kwargs))
    f, operands, results = context.callee(self.pyfunc), [np.broadcast_to(x, shape) for x in operands], []
    for index in np.ndindex(shape):
        entries = [python_number(x[index]) for x in operands]
        results.append(f(*entries[: len(args)], **dict(zip(kwargs, entries[len(args) :]))))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results)) if several else [results]
    types = self.otypes or [dtype_of(column[0]) for column in columns]  # the first result decides, as in NumPy
    ys = [asarray(None, list(column), dtype).reshape(shape) for column, dtype in zip(columns, types)]
    return tuple(ys) if several else ys[0]


def _ndarray(*args: Value, **kwargs: Value) -> Any:
    x = np.ndarray(*args, **kwargs)
    return writable(context.current_trace(), x) if x.flags.owndata else x


_TABLE: dict[Any, Function] = {
    **{getattr(math, name): _stand_in(getattr(math, name), f) for name, f in _MATH.items() if hasattr(math, name)},
    **{getattr(cmath, name): _stand_in(getattr(cmath, name), f) for name, f in _CMATH.items()},
    **{cls: _scalar_type(cls) for cls in (np.float16, np.float32, np.float64, np.complex64, np.complex128)},
    **{f: _with_function_first(f) for f in (map, filter, functools.reduce, itertools.starmap)},
    **{f: _with_key(f) for f in (min, max, sorted)},
    **{f: _closeness(f) for f in (math.isclose, cmath.isclose)},
    math.ulp: _without_derivative(math.ulp),
    math.dist: _dist,
    math.fsum: _fsum,
    float: _converter(float, _float),
    complex: _converter(complex, _complex),
    isinstance: _isinstance,
    getattr: _getattr,
    hasattr: _hasattr,
    type: _type,
    abs: lambda x: (hooks.special(x, "__abs__") or functools.partial(builtins.abs, x))(),
    np.vectorize.__call__: _vectorized,
    np.ndarray: _ndarray,
    np.ndenumerate: _ndenumerate,
}
BY_ID = {id(original): f for original, f in _TABLE.items()}
"""The stand-ins, by the id of what they replace, because adapted code may call things that can't be hashed."""
