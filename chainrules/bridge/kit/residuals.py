"""Carrying a pullback from the forward pass to the backward pass, through engines that carry only arrays.

The forward pass leaves its `Residuals` here, and returns their key, a small array of integers. This is only a cache: a
backward pass that finds no pullback under its key runs the rule again.
"""

from __future__ import annotations

import collections
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

from ...core.dispatch.interception import ATOMS
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import Registry
from ...core.dispatch.rule import Rule
from ...core.values.aliases import Array, NDArray
from ...core.values.arrays import Spec
from ...core.values.structs import contents_of, struct_of

KEY = Spec((2,), np.dtype(np.int32))
"""Eight bytes. JAX may have no 64-bit integers."""
WAITING_LIMIT = 1 << 28
"""About how many bytes may wait for a compiled backward pass, which may never come."""
_OBJECT_BYTES = 1 << 7
_OPAQUE_BYTES = 1 << 20
"""The guess for an object of a compiled library, such as a factorisation."""
_SHARED = (type, ModuleType, BuiltinFunctionType, np.generic, Primitive, Registry, Rule)

# A random start, so that a key that was pickled means nothing in another process.
_numbers = itertools.count(int.from_bytes(os.urandom(7), "little") + 1)
_alive: dict[bytes, weakref.ref[Residuals]] = {}
"""A WeakValueDictionary would cost more than a small rule."""
_waiting: dict[bytes, tuple[Residuals, int]] = {}
_waiting_bytes = 0
_released: collections.deque[Residuals] = collections.deque(maxlen=64)
"""These have lost their pullbacks. Their digests still serve to check a rerun."""
_lock = threading.Lock()


class Residuals:
    """What a forward pass leaves for derivatives: a pullback to the `wanted` inputs, and digests of its results."""

    __slots__ = ("__weakref__", "digests", "name", "pullback", "rows", "wanted")
    name: bytes

    def __init__(
        self, wanted: tuple[int, ...], pullback: Callable[..., list[Array]] | None, digests: Sequence[Array]
    ) -> None:
        self.wanted, self.pullback, self.digests = wanted, pullback, digests
        self.rows: NDArray | None = None
        """If one run served a whole batch, its key."""


class Key(np.ndarray):
    """The key of some residuals, or a stack of keys. It keeps them alive; a copy or a view of it doesn't."""

    __slots__ = ("residuals",)
    residuals: list[Residuals]


def issue(residuals: Residuals) -> Key:
    name = residuals.name = next(_numbers).to_bytes(8, "little")
    _alive[name] = weakref.ref(residuals, functools.partial(_alive.pop, name))
    key = Key(KEY.shape, KEY.dtype, bytearray(name))
    key.residuals = [residuals]
    return key


def for_rows(key: Key, shape: tuple[int, ...]) -> Key:
    """The key of one run on a batch of this shape. Its rows differ, so that no other selection of them opens it."""
    rows = np.empty((*shape, 2), KEY.dtype)
    rows[..., 0], rows[..., 1] = key[0], key[1] + np.arange(rows.size // 2, dtype=KEY.dtype).reshape(shape)
    whole = rows.copy().view(Key)
    whole.residuals, key.residuals[0].rows = key.residuals, rows
    return whole


def stack(rows: Sequence[Key]) -> Key:
    key = np.array(rows).view(Key)
    key.residuals = [residuals for row in rows for residuals in row.residuals]
    return key


def blank() -> NDArray:
    return np.zeros(KEY.shape, KEY.dtype)


def find(key: NDArray) -> Residuals | None:
    reference = _alive.get(key.tobytes()[:8])
    found = None if reference is None else reference()
    if found is None or found.rows is None:
        return found if key.ndim == 1 else None
    return found if np.array_equal(key, found.rows) else None


class Scale:
    """Estimates the memory that each run of one call adds: what its pullback holds, and the run before it doesn't."""

    def __init__(self) -> None:
        self.last = b""
        self.size, self.count = 0, 0

    def weigh(self, residuals: Residuals) -> int:
        """Walking a pullback is slow, so it is done only while runs pile up, and ever more rarely."""
        before, self.last = _waiting.get(self.last), residuals.name
        self.count += before is not None
        if before is not None and self.count & (self.count - 1) == 0:
            shared: dict[int, object] = {}
            _bytes_held(before[0].pullback, shared)
            self.size = _bytes_held(residuals.pullback, shared)
        return self.size


def _bytes_held(root: object, seen: dict[int, object]) -> int:
    """The size of what can be reached from `root` and is not in `seen`, to which it is added."""
    total, pending = 0, [root]
    while pending:
        x = pending.pop()
        if type(x) in ATOMS or id(x) in seen or isinstance(x, _SHARED):
            continue
        seen[id(x)] = x
        total += _OBJECT_BYTES
        if isinstance(x, np.ndarray):
            total += x.nbytes if x.flags.owndata else 0
            pending.append(x.base)
        elif struct := struct_of(type(x)):
            pending += struct.fields(x).values()
            pending += (x.__defaults__, x.__kwdefaults__) if isinstance(x, FunctionType) else ()
        elif parts := contents_of(x):
            pending += parts.values()
        elif type(x).__module__.partition(".")[0] not in ("chainrules", "numpy", "collections"):
            total += 0 if type(x) in (set, frozenset, object, weakref.ref) else _OPAQUE_BYTES
    return total


def hold(key: Array, arrays: Sequence[NDArray], scale: Scale) -> NDArray:
    """For compiled code, which passes only copies: keep the residuals until `release`, or until others need the room.

    They count as no less than the `arrays` of their run.
    """
    global _waiting_bytes
    rows = getattr(key, "residuals", ())
    least = 32 * _OBJECT_BYTES + sum([x.nbytes for x in arrays]) // (len(rows) or 1)
    with _lock:
        for residuals in rows:
            size = max(least, scale.weigh(residuals))
            while _waiting and _waiting_bytes + size > WAITING_LIMIT:
                _drop(next(iter(_waiting)))
            _waiting[residuals.name] = residuals, size
            _waiting_bytes += size
    return np.array(key)


def release(key: NDArray) -> None:
    names = key.tobytes()
    with _lock:
        for start in range(0, 8 if key.ndim == 1 or find(key) else len(names), 8):
            if names[start : start + 8] in _waiting:
                _drop(names[start : start + 8])


def _drop(name: bytes) -> None:
    global _waiting_bytes
    residuals, size = _waiting.pop(name)
    _waiting_bytes -= size
    residuals.pullback = None
    _released.append(residuals)
