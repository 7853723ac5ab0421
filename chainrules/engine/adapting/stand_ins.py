"""Traceable stand-ins for Python's built-in functions, `math`, `cmath` and NumPy's scalar types."""

from __future__ import annotations

import builtins
import cmath
import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import Wrapper, as_array, cast, dtype_of, plain
from ...core.trees import map_leaves
from ..creation import asarray, holds_tracer, writable
from ..mirrors import load_scipy_rules
from . import calls, hooks

Function = Callable[..., Any]


def _values(x: Any) -> Any:
    return map_leaves(lambda path, leaf: plain(leaf.held()[0]) if isinstance(leaf, Wrapper) else leaf, x)  # type: ignore[attr-defined]


def _number(x: Any) -> Any:
    """A scalar of double precision, as Python's own functions make of their arguments."""
    if not isinstance(x, Wrapper):
        return x
    x = x.item() if isinstance(plain(x), np.ndarray) else x  # type: ignore[attr-defined]
    double = np.dtype(complex if dtype_of(x).kind == "c" else float)
    return x if dtype_of(x) == double else cast(x, double)


def _stand_in(original: Function, formula: Function | None) -> Function:
    """`formula`, with the errors of `original`. Without one, the result has no derivative."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_tracer(args):
            return original(*args, **kwargs)
        y = original(*_values(args), **_values(kwargs))
        return y if formula is None else formula(*map(_number, args), **kwargs)

    return call


def _special(name: str) -> Function:
    def call(x: Any) -> Any:
        ufunc = getattr(importlib.import_module("scipy.special"), name)
        load_scipy_rules(ufunc)
        return ufunc(x)

    return call


def _norm(*parts: Any) -> Any:
    return functools.reduce(np.hypot, parts, 0.0)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _fsum(terms: Any) -> Any:
    terms = list(terms)
    if not holds_tracer(terms):
        return math.fsum(terms)
    total = np.sum(as_array([_number(term) for term in terms]))
    if not math.isfinite(plain(total)):
        return total
    return total + (math.fsum(_values(terms)) - plain(total))  # the correction is rounding error, with no derivative


def _complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    return real + 1j * imag


def _of_complex(formula: Function) -> Function:
    return lambda *args: formula(*(cast(x, complex) for x in args))


_SHARED = {
    **{name: getattr(np, name) for name in ("exp", "sqrt", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "log": _log,
}
_TESTS = dict.fromkeys(("isnan", "isinf", "isfinite", "isclose"))
_MATH: dict[str, Function | None] = {
    **_SHARED,
    **_TESTS,
    **{name: getattr(np, name) for name in ("exp2", "expm1", "log1p", "log2", "cbrt", "fabs", "fmod", "copysign")},
    **{name: getattr(np, name) for name in ("degrees", "radians", "ldexp", "modf")},
    **{name: _special(name) for name in ("erf", "erfc", "gamma")},
    "lgamma": _special("gammaln"),
    "atan2": np.arctan2,
    "pow": np.float_power,
    "hypot": _norm,
    "dist": lambda p, q: _norm(*map(operator.sub, p, q)),
    "remainder": lambda x, y: x - round((plain(x) - math.remainder(plain(x), plain(y))) / plain(y)) * y,
    "frexp": lambda x: (np.ldexp(x, -math.frexp(plain(x))[1]), math.frexp(plain(x))[1]),
    "fma": lambda x, y, z: x * y + z,
    "ulp": None,
}
_CMATH: dict[str, Function | None] = {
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

    def call(*args: Any, **kwargs: Any) -> Any:
        method = hooks.special(args[0], f"__{cls.__name__}__") if len(args) == 1 else None
        return convert(*args, **kwargs) if method is None else method()

    return call


def _isinstance(x: Any, classes: Any) -> bool:
    return isinstance(x, classes) or (isinstance(x, Wrapper) and isinstance(plain(x), classes))


def _type(*args: Any, **kwargs: Any) -> Any:
    return type(plain(args[0])) if len(args) == 1 else type(*args, **kwargs)


def _mapping(higher: Function) -> Function:
    return lambda f, /, *args, **kwargs: higher(f and calls.callee(f), *args, **kwargs)


def _keyed(higher: Function) -> Function:
    return lambda *args, key=None, **kwargs: higher(*args, key=key and calls.callee(key), **kwargs)


def _vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.vectorize.__call__`, which goes through object arrays."""
    if self.signature or self.excluded or self.pyfunc is np._NoValue:  # type: ignore[attr-defined]
        return self(*args, **kwargs)
    operands = [as_array(x) for x in (*args, *kwargs.values())]
    shape = np.broadcast_shapes(*map(np.shape, operands))
    if 0 in shape:
        return self(*_values(args), **_values(kwargs))
    f, operands, results = calls.callee(self.pyfunc), [np.broadcast_to(x, shape) for x in operands], []
    for index in np.ndindex(shape):
        entries = [x[index] for x in operands]
        entries = [x.item() if isinstance(x, np.generic) else x for x in entries]
        results.append(f(*entries[: len(args)], **dict(zip(kwargs, entries[len(args) :]))))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results)) if several else [results]
    types = self.otypes or [dtype_of(column[0]) for column in columns]  # the first result decides, as in NumPy
    ys = [asarray(None, list(column), dtype).reshape(shape) for column, dtype in zip(columns, types)]
    return tuple(ys) if several else ys[0]


def _ndarray(*args: Any, **kwargs: Any) -> Any:
    x = np.ndarray(*args, **kwargs)
    return writable(calls.current_trace(), x) if x.flags.owndata else x


_TABLE: dict[Any, Function] = {
    **{getattr(math, name): _stand_in(getattr(math, name), f) for name, f in _MATH.items() if hasattr(math, name)},
    **{getattr(cmath, name): _stand_in(getattr(cmath, name), f) for name, f in _CMATH.items()},
    **{cls: _scalar_type(cls) for cls in (np.float16, np.float32, np.float64, np.complex64, np.complex128)},
    **{f: _mapping(f) for f in (map, filter, functools.reduce, itertools.starmap)},
    **{f: _keyed(f) for f in (min, max, sorted)},
    math.fsum: _fsum,
    float: _converter(float, lambda x: x),
    complex: _converter(complex, _complex),
    isinstance: _isinstance,
    type: _type,
    abs: lambda x: (hooks.special(x, "__abs__") or functools.partial(builtins.abs, x))(),
    np.vectorize.__call__: _vectorized,
    np.ndarray: _ndarray,
}
STAND_INS = {id(original): f for original, f in _TABLE.items()}
"""By id, because adapted code may call things that can't be hashed."""
