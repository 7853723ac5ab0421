"""What recordings change in the whole process, and how that is undone after an interrupt or a `fork`."""

from __future__ import annotations

import _thread
import gc
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

LOCK = threading.RLock()
"""For the caches, and for every use of LLVM. A `fork` waits for it, so the child never inherits half of such work."""
_recordings: dict[object, tuple[object, int]] = {}
"""For each recording in progress: what it is for, and its thread."""
_paused_gc: dict[object, bool] = {}


def is_recording(subject: object) -> bool:
    return any(other is subject for other, _ in list(_recordings.values()))


def recording(subject: object, record: Callable[[], T]) -> T:
    """Call `record` with the garbage collector paused.

    A graph is many small objects that all stay alive. Searching them for cycles would take a third of the time.
    """
    token = object()
    try:
        _recordings[token] = subject, threading.get_ident()
        if gc.isenabled():
            _paused_gc[token] = True
            gc.disable()
        return record()
    finally:  # an interrupt can land at each call, so the only one comes last
        if token in _recordings:
            del _recordings[token]  # noqa: RUF051
        if token in _paused_gc:
            del _paused_gc[token]
            gc.enable()


def uninterrupted(work: Callable[[], T]) -> T:
    """Call `work` in a thread, where no signal's handler runs. An interrupt in `Thread.start` could hang the exit."""
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Lock()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.release()

    done.acquire()
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the process may start no more
        return work()
    try:
        done.acquire()
    finally:
        while not (results or errors):  # an interrupt waits, so that the process doesn't exit under the work
            time.sleep(0.001)
    if errors:
        raise errors.pop()
    return results[0]


def _in_child() -> None:
    """The other threads are gone, and will never finish their recordings."""
    LOCK.release()
    for token, (_, thread) in list(_recordings.items()):
        if thread != threading.get_ident():
            del _recordings[token]
            if _paused_gc.pop(token, False):
                gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_in_child)
