"""Short names for the annotations of rules."""

from collections.abc import Callable
from typing import Any

Array = Any
"""Whatever a formula may be given: an ndarray, a number, a tracer or a registered array."""

Function = Callable[..., Any]

Axis = Any
"""What a function takes as `axis`: an int and, for some, a tuple of them or None."""

Tangents = tuple[Any, ...]
"""One tangent or cotangent for the function, and one for each of the rule's positional parameters."""

DType = Any
"""What a function takes as `dtype`: a dtype, a scalar type, its name, or None."""
