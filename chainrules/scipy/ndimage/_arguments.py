"""What the functions of `ndimage` share: `output`, and options that are given once or for each axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import Tracer, as_array
from .._mirrors import Array, unsupported


def per_axis(option: Any, count: int) -> list[Any]:
    several = isinstance(option, (list, tuple)) or np.ndim(option)
    if several and len(option) != count:
        raise RuntimeError(f"expected one value, or one for each of the {count} axes, but got {len(option)}.")
    return list(option) if several else [option] * count


def chosen_axes(axes: Any, x: Array) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)


def delivered(y: Array, input: Array, output: Any) -> Array:
    """`y` in the dtype that SciPy gives it. If `output` is an array, it is written there."""
    if isinstance(output, np.ndarray):
        raise unsupported("ndimage with a plain array as `output`", "Use the result that the function returns.")
    wanted = as_array(input) if output is None else output
    dtype = wanted.dtype if isinstance(wanted, (np.ndarray, Tracer)) else np.dtype(wanted)
    if y.dtype.kind == "c":
        dtype = np.promote_types(dtype, np.complex64)
    if dtype.kind not in "fc":
        raise unsupported(
            f"ndimage with an `output` of {dtype}, to which it rounds the result",
            "Convert the image to floats, or pass output=float.",
        )
    if not isinstance(output, Tracer):
        return y.astype(dtype, copy=False)
    if output.shape != y.shape:
        raise RuntimeError(f"output must have the shape {y.shape}, not {output.shape}.")
    output[...] = y
    return output
