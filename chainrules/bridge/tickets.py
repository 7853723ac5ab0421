"""Carrying a pullback from the forward pass to the backward pass, through engines that carry only arrays.

The forward pass files the pullback here and returns a ticket for it, a small integer array. This is only a cache: a
backward pass that finds nothing under its ticket runs the rule again.
"""

from __future__ import annotations

import itertools
import operator
import os
import threading
from typing import Any

import numpy as np

from ..core.arrays import Spec

TICKET = Spec((2,), np.dtype(np.int32))
"""JAX may have no 64-bit integers."""
WAITING_LIMIT = 1 << 28
"""About how many bytes may wait for a compiled backward pass, which may never come."""
_OVERHEAD = 1 << 12

# A random start, so that a ticket that was pickled means nothing in another process.
_numbers = itertools.count(int.from_bytes(os.urandom(7), "little") + 1)
_filed: dict[bytes, Any] = {}
_waiting: dict[bytes, int] = {}
_total = 0
_size = operator.attrgetter("nbytes")
_lock = threading.Lock()


class Lease(list[bytes]):
    """Keeps the pullbacks that were filed with it for as long as it lives."""

    __slots__ = ()

    def __del__(self, drop: Any = _filed.pop) -> None:  # bound early: globals may be gone when the interpreter exits
        for key in self:
            drop(key, None)


def blank() -> Any:
    return np.zeros(TICKET.shape, TICKET.dtype)


def file(pullback: Any, lease: Lease | None, arrays: Any) -> Any:
    """A ticket for `pullback`. With no lease it waits for `release`, counted by the size of the `arrays`."""
    global _total
    key = next(_numbers).to_bytes(8, "little")
    _filed[key] = pullback
    if lease is not None:
        lease.append(key)
    else:
        size = _OVERHEAD + sum(map(_size, arrays))
        with _lock:
            while _waiting and _total + size > WAITING_LIMIT:
                _forget(next(iter(_waiting)))
            _waiting[key] = size
            _total += size
    return np.frombuffer(bytearray(key), TICKET.dtype)


def find(ticket: Any) -> Any:
    return _filed.get(np.asarray(ticket).tobytes())


def release(tickets: Any) -> None:
    """Drop what waits under a ticket, or under each of a stack of them."""
    keys = tickets.tobytes()
    with _lock:
        for start in range(0, len(keys), 8):
            if keys[start : start + 8] in _waiting:
                _forget(keys[start : start + 8])


def _forget(key: bytes) -> None:
    global _total
    _total -= _waiting.pop(key)
    del _filed[key]
