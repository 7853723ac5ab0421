"""Lending an engine's memory to NumPy code, and handing the results back, with no harm to either side.

Small arrays are copied both ways. Large ones are copied until the function has shown that it neither overwrites its
inputs (compiled code may ignore the read-only flag) nor keeps its results (as a workspace that it will use again).
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Wrapper
from ..core.primitive import hidden_tracer_error
from ..engine.constants import COPY_LIMIT, fingerprint
from .operations import Arrays

ndarray = np.ndarray


class Conduct:
    """What one function has done with large arrays."""

    def __init__(self) -> None:
        self.overwrites = False
        self.spared: set[Any] = set()
        """The kinds of operation, with their inputs' layouts, that have left their inputs as they were."""
        self.results: dict[str, list[Any]] = {}
        """For each kind of operation, weak references to its last results. Empty once those have all been freed."""


_conduct: weakref.WeakKeyDictionary[Any, Conduct] = weakref.WeakKeyDictionary()


def conduct_of(f: Any) -> Conduct:
    return _conduct.get(f) or _conduct.setdefault(f, Conduct())


def wrote_to_view(f: Any, error: Exception) -> bool:
    """Whether `error` is the first sign that `f` writes to an array that was lent read-only."""
    conduct = conduct_of(f)
    if conduct.overwrites or not conduct.spared:
        return False
    conduct.overwrites = any(word in str(error) for word in ("read-only", "readonly", "writeable", "writable"))
    return conduct.overwrites


def _copy(x: Any) -> Any:
    return x.copy("K") if x.ndim else x[()]


def read_only(x: Any) -> Any:
    view = x.view()
    view.flags.writeable = False
    return view


def lend(f: Any, kind: str, compute: Callable[[Arrays], list[Any]], xs: Arrays, may_repeat: bool) -> list[Any]:
    """`compute(xs)` on arrays that it can't harm, with NumPy scalars for those of no dimension."""
    copies = []
    for x in xs:
        if x.nbytes > COPY_LIMIT:
            break
        copies.append(x.copy("K") if x.ndim else x[()])
    else:
        return compute(copies)
    conduct = conduct_of(f)
    layout = kind, *((x.dtype, x.flags.c_contiguous, x.flags.f_contiguous) for x in xs)
    if layout in conduct.spared and not conduct.overwrites:
        try:
            return compute([read_only(x) if x.nbytes > COPY_LIMIT else _copy(x) for x in xs])
        except (ValueError, TypeError) as error:
            if not (may_repeat and wrote_to_view(f, error)):
                raise
    copies = [_copy(x) for x in xs]
    if conduct.overwrites:
        return compute(copies)
    before = [(x, fingerprint(x)) for x in copies if x.nbytes > COPY_LIMIT]
    ys = compute(copies)
    conduct.overwrites = any(fingerprint(x) != known for x, known in before)
    conduct.spared.add(layout)
    return ys


def hand_back(f: Any, kind: str, ys: Arrays) -> list[Any]:
    """The results as writable ndarrays that share no memory with each other, the inputs, or a later result."""
    large = []
    for y in ys:
        if type(y) is not ndarray:
            if isinstance(y, Wrapper):
                raise hidden_tracer_error(f)
        elif y.nbytes > COPY_LIMIT and y.flags.writeable:
            large.append(y)
    if not large:
        return list(map(np.array, ys))
    results = conduct_of(f).results
    lets_go = kind in results and all(reference() is None for reference in results[kind])
    owners = {id(y): y if y.base is None else y.base for y in large}
    owners = {key: owner for key, owner in owners.items() if type(owner) is ndarray and owner.flags.owndata}
    if lets_go or owners:
        results[kind] = [] if lets_go else [weakref.ref(owner) for owner in owners.values()]
    given: list[Any] = []
    for y in ys:
        fresh = lets_go and id(y) in owners and y.flags.forc and not any(np.may_share_memory(y, z) for z in given)
        given.append(y if fresh else np.array(y))
    return given
