"""Checking that a body gives the same result when it runs again.

Forward mode, higher orders, checkpoints and compiled code run a body later than its call. If it draws random numbers,
or reads a global or an object that has changed meanwhile, the derivative would be that of another function.
"""

from __future__ import annotations

import collections
import numbers
import weakref
import zlib
from collections.abc import Hashable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ...core.dispatch.primitive import Primitive
from ...core.errors import DifferentiationError, name_of
from ...core.values.aliases import Array, Function, NDArray, Value
from ...core.values.arrays import numbers_of
from ...core.values.structs import struct_of
from ...tracing import reruns

_FUNCTIONS: Any = struct_of(FunctionType)
_BLOCK = 64
_WEIGHTS = np.linspace(0.5, 1, _BLOCK, dtype=np.float32) * (-1) ** np.arange(_BLOCK, dtype=np.float32) / 8
_recent: weakref.WeakKeyDictionary[Function, collections.deque[int]] = weakref.WeakKeyDictionary()
"""For each function, hashes of its last results."""
not_yet_run: dict[Function, tuple[dict[Hashable, Value], weakref.ref[Any]]] = {}
"""For each function, what its body would have read at its last call into a program, and that call."""


def digest(y: NDArray) -> NDArray:
    """A flat copy of a small array. Of a large one, a weighted sum of each block of entries."""
    flat = y.ravel()
    if flat.size <= 32 * _BLOCK or flat.dtype.kind not in "fc":
        return flat[: 32 * _BLOCK].copy()
    end = flat.size - flat.size % _BLOCK
    with np.errstate(all="ignore"):
        return np.concatenate([flat[:end].reshape(-1, _BLOCK).dot(_WEIGHTS.astype(y.dtype)), flat[end:]])


def digests(ys: Iterable[Array]) -> list[NDArray]:
    return [digest(y if type(y) is np.ndarray else np.asarray(numbers_of(y))) for y in ys]


def agree(olds: Iterable[NDArray], news: Iterable[NDArray]) -> bool:
    """Whether the digests of floats match. The margin allows for rounding, and for a solver that starts warm."""
    for old, new in zip(olds, news):
        if old.dtype.kind in "fc" and old.tobytes() != new.tobytes():
            scale = reruns.largest(old)
            margin = 1e-4 * scale + 100 * np.finfo(old.dtype).eps * (1 + scale)
            if not reruns.agree(old, new, 0, margin):
                return False
    return True


def _hash(found: Sequence[NDArray]) -> int:
    return hash(tuple(map(zlib.crc32, found)))  # type: ignore[arg-type]


def note(f: Function, found: Sequence[NDArray]) -> None:
    """Remember the digests of a run that a checkpoint may repeat."""
    (_recent.get(f) or _recent.setdefault(f, collections.deque(maxlen=512))).append(_hash(found))


def was_noted(f: Function, found: Sequence[NDArray]) -> bool:
    return _hash(found) in tuple(_recent.get(f, ()))


class ChangedResultError(DifferentiationError):
    """A body is not a function of its arguments."""


def changed_result(f: Function, when: str) -> ChangedResultError:
    return ChangedResultError(
        f"{name_of(f)} gave another result when it was run again {when}. It draws random numbers, or reads something "
        "that has changed since it was called.\nMake it depend on its arguments alone: pass it the random numbers and "
        "the values that change, and don't write to an argument after the call."
    )


def _surroundings(f: Primitive[..., Any]) -> dict[Hashable, Value]:
    """The numbers, texts and arrays that the body may read from its globals, or from the objects that it names."""
    body = f.body
    if not isinstance(body, FunctionType):
        return {}
    names = body.__code__.co_names
    found: dict[Hashable, Value] = {name: body.__globals__[name] for name in names if name in body.__globals__}
    for owner in [*found.values(), *_FUNCTIONS.fields(body).values()]:
        fields = owner if type(owner) is dict else getattr(owner, "__dict__", {})
        keys = body.__code__.co_consts if type(owner) is dict else names
        found |= {(id(owner), key): fields[key] for key in keys if type(key) is str and key in fields}
    return {key: x for key, x in found.items() if isinstance(x, (numbers.Number, str, np.ndarray))}


def compare_surroundings(f: Primitive[..., Any], call: object) -> None:
    """With a declared result, no run shows what the body is at the call. But the calls of one program can't each get
    their own state, so if it has changed since the last one, and no body has run, that one `is_outdated`.
    """
    new, (old, last) = _surroundings(f), not_yet_run.get(f, ({}, None))
    changed = any(new[key] is not x and not np.array_equal(new[key], x) for key, x in old.items() if key in new)
    if changed and last and (earlier := last()) is not None:
        earlier.is_outdated = True
    not_yet_run[f] = new, weakref.ref(call)
