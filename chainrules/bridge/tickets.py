"""Carrying a pullback from the forward pass to the backward pass, through engines that carry only arrays.

The forward pass makes a `Record` and returns a ticket for it, a small integer array. This is only a cache: a backward
pass that finds no pullback under its ticket runs the rule again.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.values.arrays import Spec

TICKET = Spec((2,), np.dtype(np.int32))
"""Eight bytes. JAX may have no 64-bit integers."""
WAITING_LIMIT = 1 << 28
"""About how many bytes may wait for a compiled backward pass, which may never come."""
_RECORD_BYTES = 1 << 12

# A random start, so that a ticket that was pickled means nothing in another process.
_numbers = itertools.count(int.from_bytes(os.urandom(7), "little") + 1)
_records: dict[bytes, weakref.ref[Record]] = {}
"""A WeakValueDictionary would cost more than a small rule."""
_waiting: dict[bytes, tuple[Record, int]] = {}
_waiting_bytes = 0
_released: collections.deque[Record] = collections.deque(maxlen=64)
"""These have lost their pullbacks. Their excerpts still serve to check a rerun."""
_lock = threading.Lock()


class Record:
    """What a forward pass leaves for derivatives: a pullback to the `wanted` inputs, and excerpts of its results."""

    __slots__ = ("__weakref__", "excerpts", "key", "pullback", "wanted")

    def __init__(self, wanted: tuple[int, ...], pullback: Any, excerpts: Sequence[Any]) -> None:
        self.wanted, self.pullback, self.excerpts = wanted, pullback, excerpts
        self.key = next(_numbers).to_bytes(8, "little")
        _records[self.key] = weakref.ref(self, functools.partial(_records.pop, self.key))


class Ticket(np.ndarray):
    """The key of a record, or a stack of keys. It keeps their records alive; a copy or a view of it doesn't."""

    __slots__ = ("records",)
    records: list[Record]


def issue(record: Record) -> Ticket:
    ticket = Ticket(TICKET.shape, TICKET.dtype, bytearray(record.key))
    ticket.records = [record]
    return ticket


def stack(rows: Sequence[Ticket]) -> Ticket:
    ticket = np.array(rows).view(Ticket)
    ticket.records = [record for row in rows for record in row.records]
    return ticket


def blank() -> Any:
    return np.zeros(TICKET.shape, TICKET.dtype)


def find(ticket: Any) -> Record | None:
    reference = _records.get(np.asarray(ticket).tobytes())
    return None if reference is None else reference()


def hold(ticket: Any, arrays: Sequence[Any]) -> Any:
    """For compiled code, which passes only copies: keep the records until `release`, counted as the `arrays`' size."""
    global _waiting_bytes
    size = sum(map(operator.attrgetter("nbytes"), arrays))
    with _lock:
        for record in getattr(ticket, "records", ()):
            share = _RECORD_BYTES + size // len(ticket.records)
            while _waiting and _waiting_bytes + share > WAITING_LIMIT:
                _drop(next(iter(_waiting)))
            _waiting[record.key] = record, share
            _waiting_bytes += share
    return np.array(ticket)


def release(ticket: Any) -> None:
    keys = ticket.tobytes()
    with _lock:
        for start in range(0, len(keys), 8):
            if keys[start : start + 8] in _waiting:
                _drop(keys[start : start + 8])


def _drop(key: bytes) -> None:
    global _waiting_bytes
    record, share = _waiting.pop(key)
    _waiting_bytes -= share
    record.pullback = None
    _released.append(record)
