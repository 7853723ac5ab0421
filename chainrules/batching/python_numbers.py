"""A batch of Python's numbers, as `x.item()` gives. It holds NumPy's, which it converts where the two act differently.

Python's booleans count as integers in arithmetic, and any of its numbers takes the precision of the array beside it.
"""

from __future__ import annotations

import operator

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.values.aliases import Arguments, Function, Keywords, Value
from ..core.values.arrays import PYTHON_DTYPES, dtype_of, example_of, is_array
from ..core.values.spelling import BINARY, COMPARISONS, UNARY
from .values import BatchedScalar, PythonScalar, as_python

_ARITHMETIC = {python for python, _ in (*BINARY.values(), *UNARY.values())} | {operator.invert}
_OPERATORS = _ARITHMETIC | {python for python, _ in COMPARISONS.values()}


def on_python_numbers(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """A call with a `PythonScalar` among its arguments; NotImplemented if it is neither an operator nor a ufunc."""
    if f not in _OPERATORS and not isinstance(f, np.ufunc) and f is not np.where:
        return NotImplemented
    operands = args[1:] if f is np.where else args
    dtypes = [dtype_of(x) for x in operands if is_array(x) and not _is_python(x)]
    is_python = f in _OPERATORS and all(map(_is_python, args))

    def converted(k: int, x: Value) -> Value:
        if type(x) is not PythonScalar:
            return x
        x = BatchedScalar(x.owner, x.primal, x.node)
        if is_python and f in _ARITHMETIC and x.dtype == bool:
            return x.astype(int)
        if k < len(args) - len(operands) or not dtypes or any(dtype.kind not in "biufc" for dtype in dtypes):
            return x
        common = np.result_type(*dtypes, example_of(x).item())
        return x.astype(np.finfo(common).dtype, copy=False) if common.kind in "fc" and x.dtype != bool else x

    y = dispatch(np.invert if f is operator.invert else f, tuple(map(converted, range(len(args)), args)), kwargs)
    return as_python(y) if is_python else y


def _is_python(x: Value) -> bool:
    return type(x) is PythonScalar or type(example_of(x)) in PYTHON_DTYPES
