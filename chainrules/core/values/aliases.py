"""Names for the annotations of values that share no base class."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A number or an array of any kind, or a tracer of one."""
Value: TypeAlias = Any
"""An argument or a result: an `Array`, a struct of values, or an object that has no derivative."""
AnyTangent: TypeAlias = Any
"""A tangent or cotangent in any form: an `Array`, a `Tangent`, a plain container, a thunk or a zero."""

NDArray: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]
Shape = tuple[int, ...]

Function = Callable[..., Value]
Arguments = tuple[Value, ...]
Keywords = dict[str, Value]
Pullback = Callable[[AnyTangent], tuple[AnyTangent, ...]]
