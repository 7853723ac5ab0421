"""The many ways to write one NumPy function, and the one name under which its rules are kept."""

from __future__ import annotations

import operator
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from .aliases import Function
from .arrays import cast

# The stem of a special method: the Python function that calls it, and its NumPy name.
BINARY: dict[str, tuple[Function, Function]] = {
    "add": (operator.add, np.add),
    "sub": (operator.sub, np.subtract),
    "mul": (operator.mul, np.multiply),
    "truediv": (operator.truediv, np.divide),
    "floordiv": (operator.floordiv, np.floor_divide),
    "mod": (operator.mod, np.remainder),
    "pow": (operator.pow, np.power),
    "matmul": (operator.matmul, np.matmul),
    "divmod": (divmod, np.divmod),
}
COMPARISONS: dict[str, tuple[Function, Function]] = {
    "lt": (operator.lt, np.less),
    "le": (operator.le, np.less_equal),
    "gt": (operator.gt, np.greater),
    "ge": (operator.ge, np.greater_equal),
    "eq": (operator.eq, np.equal),
    "ne": (operator.ne, np.not_equal),
}
UNARY: dict[str, tuple[Function, Function]] = {
    "neg": (operator.neg, np.negative),
    "pos": (operator.pos, np.positive),
    "abs": (abs, np.absolute),
}
OPERATORS: dict[str, tuple[Any, Any]] = {
    **BINARY,
    **COMPARISONS,
    **UNARY,
    "round": (round, np.round),
    "getitem": (operator.getitem,) * 2,
}

# ndarray methods that take the same arguments as the function of their name.
METHODS: dict[str, Function] = {
    name: getattr(np, name)
    for name in """all any argmax argmin argpartition argsort choose clip conj conjugate cumprod cumsum diagonal dot max
    mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()  # noqa: SIM905
}

PROPERTIES: dict[str, Function] = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}

_NUMPY_NAME: dict[Any, Function] = {
    **dict(OPERATORS.values()),  # type: ignore[arg-type]
    **{getattr(np.ndarray, f"__{stem}__", python): numpy for stem, (python, numpy) in OPERATORS.items()},
    **{getattr(np.ndarray, name): function for name, function in METHODS.items()},
    **{getattr(np.ndarray, name): getattr(np, name) for name in ("reshape", "transpose", "astype", "copy")},
    **{pow: np.power, operator.abs: np.absolute, cast: np.astype},
    **{np.around: np.round, np.amax: np.max, np.amin: np.min, np.radians: np.deg2rad, np.degrees: np.rad2deg},
}

_DISPATCHER = type(np.sum)
NUMPY_CALLABLES = (np.ufunc, _DISPATCHER, BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)


class PrimitiveBase:
    """The part of a primitive that the lower modules need: its rules are kept under `function`."""

    __slots__ = ("__dict__", "__weakref__", "_tables")  # the registry's tables are no part of a copy or a pickle
    function: Function
    _tables: dict[str, Any]


def numpy_name(f: Function) -> Function:
    return _NUMPY_NAME.get(f, f)


def special_method(name: str) -> tuple[Function, Function, bool] | None:
    """For a method's name: how Python spells the call, its NumPy name, and whether the operands are swapped."""
    stem = name[2:-2] if name.startswith("__") and name.endswith("__") else ""
    if stem in OPERATORS:
        return OPERATORS[stem][0], OPERATORS[stem][1], False
    if stem[:1] == "r" and stem[1:] in BINARY:
        return *BINARY[stem[1:]], True
    return (METHODS[name], METHODS[name], False) if name in METHODS else None


def is_dispatched(f: Function) -> bool:
    """Whether NumPy or Python hands calls of `f` to the tracers among its arguments."""
    return (
        isinstance(f, (np.ufunc, _DISPATCHER))
        or isinstance(getattr(f, "__self__", None), np.ufunc)
        or f is operator.getitem
    )
