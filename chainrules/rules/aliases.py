"""Short names for the annotations of rules."""

from collections.abc import Callable
from typing import Any

Array = Any
"""Whatever a formula may be given: an ndarray, a number, a tracer or a Dask array."""

Function = Callable[..., Any]
