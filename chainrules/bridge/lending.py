"""Lending an engine's memory to NumPy code, and handing the results back, with no harm to either side.

Small arrays are copied both ways. Large ones are copied until the function has shown that it neither overwrites its
inputs (compiled code may ignore the read-only flag) nor keeps its results (as a workspace that it will use again).
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..core.dispatch.primitive import hidden_tracer_error
from ..core.values.arrays import TracerBase
from ..tracing.constants import COPY_LIMIT, fingerprint
from .operations import Arrays, Flat

ndarray = np.ndarray


class _Habits:
    """What one function has done with large arrays."""

    def __init__(self) -> None:
        self.overwrites = False
        self.harmless: set[Any] = set()
        """The kinds of operation, with their inputs' layouts, that have left their inputs as they were."""
        self.results: dict[str, list[Any]] = {}
        """For each kind of operation, weak references to its last results. Empty once those have all been freed."""


_habits: weakref.WeakKeyDictionary[Any, _Habits] = weakref.WeakKeyDictionary()


def _habits_of(f: Any) -> _Habits:
    return _habits.get(f) or _habits.setdefault(f, _Habits())


def _wrote_to_view(f: Any, error: Exception) -> bool:
    """Whether `error` is the first sign that `f` writes to an array that was lent read-only."""
    habits = _habits_of(f)
    if habits.overwrites or not habits.harmless:
        return False
    habits.overwrites = any(word in str(error) for word in ("read-only", "readonly", "writeable", "writable"))
    return habits.overwrites


def _copy(x: Any) -> Any:
    return x.copy("K") if x.ndim else x[()]


def read_only(x: Any) -> Any:
    view = x.view()
    view.flags.writeable = False
    return view


def lend(f: Any, kind: str, compute: Flat, xs: Arrays) -> list[Any] | None:
    """`compute(xs)` on arrays that it can't harm, with NumPy scalars for those of no dimension.

    The results are writable ndarrays that share no memory with each other, the inputs, or a later result. None means
    that `compute` stopped at a write to a read-only view; from then on `f` gets copies.
    """
    copies = []
    for x in xs:
        if x.nbytes <= COPY_LIMIT:
            copies.append(x.copy("K") if x.ndim else x[()])
    try:
        ys = compute(copies) if len(copies) == len(xs) else _lend_large(f, kind, compute, xs)
    except (ValueError, TypeError) as error:
        if _wrote_to_view(f, error):
            return None
        raise
    large = []
    for y in ys:
        if type(y) is not ndarray:
            if isinstance(y, TracerBase):
                raise hidden_tracer_error(f)
        elif y.nbytes > COPY_LIMIT and y.flags.writeable:
            large.append(y)
    return _hand_back_large(f, kind, ys, large) if large else list(map(np.array, ys))


def _lend_large(f: Any, kind: str, compute: Flat, xs: Arrays) -> list[Any]:
    habits = _habits_of(f)
    layout = kind, *((x.dtype, x.flags.c_contiguous, x.flags.f_contiguous) for x in xs)
    if layout in habits.harmless and not habits.overwrites:
        return compute([read_only(x) if x.nbytes > COPY_LIMIT else _copy(x) for x in xs])
    copies = [_copy(x) for x in xs]
    before = [] if habits.overwrites else [(x, fingerprint(x)) for x in copies if x.nbytes > COPY_LIMIT]
    ys = compute(copies)
    habits.overwrites |= any(fingerprint(x) != known for x, known in before)
    habits.harmless.add(layout)
    return ys


def _hand_back_large(f: Any, kind: str, ys: Arrays, large: Arrays) -> list[Any]:
    """A `large` result is not copied if its memory is its own, and `f` freed the results of its last such run."""
    results = _habits_of(f).results
    frees_results = kind in results and all(reference() is None for reference in results[kind])
    owners = {id(y): y if y.base is None else y.base for y in large}
    owners = {key: owner for key, owner in owners.items() if type(owner) is ndarray and owner.flags.owndata}
    if frees_results or owners:
        results[kind] = [] if frees_results else [weakref.ref(owner) for owner in owners.values()]
    given: list[Any] = []
    for y in ys:
        fresh = frees_results and id(y) in owners and y.flags.forc and not any(np.may_share_memory(y, z) for z in given)
        given.append(y if fresh else np.array(y))
    return given
