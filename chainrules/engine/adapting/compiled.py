"""Calls from adapted code into code that `adapt` can't follow, such as a compiled extension."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ...core.errors import DifferentiationError, LeftNumPyError, name_of, user_line
from ..object_arrays import note_alias
from ..traced import Traced
from ..traced_array import TracedArray


def call_compiled(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Arrays that are traced only to be writable are lent as plain ones, and take over what `f` writes to them."""
    traced = [x for x in (*args, *kwargs.values()) if isinstance(x, Traced)]
    idle = [x for x in traced if isinstance(x, TracedArray) and x.held()[1] is None and type(x.value) is np.ndarray]
    lent = {id(x): x.held()[0].copy("K") for x in idle}
    try:
        y = f(*[lent.get(id(x), x) for x in args], **{key: lent.get(id(x), x) for key, x in kwargs.items()})
    except (TypeError, ValueError) as error:
        if isinstance(error, DifferentiationError) or len(idle) == len(traced):
            raise
        raise LeftNumPyError(
            f"{name_of(f)} refused a traced value ({error}), at {user_line()}. chainrules.adapt can't follow it.\n"
            "Mark a function around it with @chainrules.primitive, and give that a rule."
        ) from error
    for x in {id(x): x for x in idle}.values():
        if lent[id(x)].tobytes() != x.held()[0].tobytes():
            x[...] = lent[id(x)].copy()
        y = x if y is lent[id(x)] else y
        kept = weakref.ref(lent.pop(id(x)))
        if kept() is not None:
            note_alias(x, kept())
    return y
