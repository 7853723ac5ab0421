"""Calling a user's function again: many times and quickly, or later and as it was."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import DifferentiationError, Tracer, compile, map_leaves
from .._mirrors import Array, Function
from .._solvers import call_untraced

_CALLS_PER_RECORDING = 50  # a recording costs about as much as this many plain calls


class Replayed:
    """`f`, compiled after `patience` calls, and for as long as recordings stay rare."""

    def __init__(self, f: Function, patience: int = 2 * _CALLS_PER_RECORDING) -> None:
        self._f, self._calls = f, -patience
        # A replay repeats the serial number of its recording, so each new number is one more run of `f` itself.
        self._compiled: Function | None = compile(lambda *args: (f(*args), Tracer.new_level()))
        self._runs: set[int] = set()

    def __call__(self, *args: Any) -> Any:
        self._calls += 1
        if self._compiled and self._calls > 0:
            if len(self._runs) <= 2 + self._calls // _CALLS_PER_RECORDING:
                try:
                    y, run = self._compiled(*args)
                except DifferentiationError:  # if it is the function's own, it comes again below
                    pass
                else:
                    self._runs.add(run)
                    return y
            self._compiled = None
        return self._f(*args)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a solver that calls a `Replayed`. The user asked for no compiling, nor for the solver's trials."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", ".*(runs uncompiled|runs generated NumPy calls|lsoda)")
        yield


def _snapshot(x: Any) -> Any:
    """A copy of the arrays, containers and plain objects that `x` reaches."""

    def copied(path: Any, leaf: Any) -> Any:
        if type(leaf) is float:  # a new object, so that the container or closure that holds it is rebuilt
            return leaf * 1.0
        if id(leaf) not in seen:
            seen[id(leaf)] = leaf.copy() if type(leaf) is np.ndarray and leaf.size < 10_000 else leaf
            if _is_plain_object(leaf) and len(seen) < 1000:
                twin = seen[id(leaf)] = copy.copy(leaf)
                vars(twin).update(map_leaves(copied, dict(vars(leaf))))
        return seen[id(leaf)]

    seen: dict[int, Any] = {}
    return map_leaves(copied, x)


def _is_plain_object(x: Any) -> bool:
    cls = type(x)
    custom = any(hasattr(cls, name) for name in ("__del__", "__copy__", "__setstate__", "__getattr__"))
    return (
        cls.__new__ is object.__new__ and hasattr(x, "__dict__") and not custom and cls.__module__[:10] != "chainrules"
    )


def remembered(family: Any, theta: Array, points: list[tuple[Any, ...]]) -> Callable[[], Any]:
    """A function that gives the family as it is now, even after attributes that it reads have changed.

    Its values at the `points` tell whether it has changed, and whether a copy of what it reaches undoes that.
    """

    def sample(family: Any, theta: Array, points: Any) -> list[Array]:
        with np.errstate(all="ignore"):  # a little off `theta`, where a factor of 0 hides nothing
            f = family.at(theta + 1e-9 * (theta == 0))
            return [f(*map(copy.copy, point)) for point in points]

    def unchanged(family: Any, theta: Array, before: list[Array]) -> bool:
        now = sample(family, theta, points[::-1])[::-1]
        return np.allclose(now, before, rtol=1e-10, atol=1e-14 * np.max(np.abs(before), axis=0), equal_nan=True)

    before = call_untraced(sample, family, theta, points)
    kept = _snapshot(family)

    def recall() -> Any:
        for candidate in (family, kept):
            if call_untraced(unchanged, candidate, theta, before):
                return candidate
        raise DifferentiationError(
            "a solver's function no longer gives the values that it gave the solver: a global has changed since, or it "
            "keeps state or draws random numbers.\nPass what varies through `args`."
        )

    return recall
