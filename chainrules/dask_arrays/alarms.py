"""Singular steps on lazy values. They can't be seen while the graph is built, so the task that meets one settles it.

That task rings its graph's alarm. The whole derivative is then built once more, by a pass that may compute what it
has to look at, and that raises if the derivative is wrong. Where no step is singular, nothing more is computed.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ..core.authoring.strong_zero import count_a_mend, mend_product
from ..core.errors import user_line
from ..core.values.aliases import Arguments, Array, Function, NDArray, Value
from ..engine.differentiation import Differentiation
from ..engine.singular.masks import Looking, looking
from ..engine.singular.probe import SingularPointError, probing, reporting
from ..engine.singular.ties import TINY
from ..tracing.running import running_traces
from .delivery import Delivery
from .guarded import guarded

Settle = Callable[[bool], None]

_pulling: contextvars.ContextVar[Differentiation | None] = contextvars.ContextVar("chainrules.pulling", default=None)


class Alarm:
    """It has a way to settle each derivative that has been taken through its trace."""

    def __init__(self, line: str, settles: Sequence[Settle] = (), sides: Iterable[object] = ()) -> None:
        self.line, self.settles, self.key = line, list(settles), f"alarm-{os.urandom(16).hex()}"
        self.sides = set(sides)
        """The ways in which the trace's kinks settle a tie."""
        self.heard: dict[tuple[int, bool], Exception | None] = {}
        self.lock = threading.Lock()

    def arm(self, settle: Settle) -> None:
        self.settles.append(Delivery(settle))

    def ring(self, products: bool) -> None:
        """Other tasks go on while one settles: they may hold the threads that it needs. Its error ends them too."""
        for k, settle in enumerate(self.settles):
            with self.lock:
                first = (k, products) not in self.heard and (k, True) not in self.heard
                error = self.heard.setdefault((k, products), None)
            if first:
                try:
                    settle(products)
                except Exception as failure:
                    if isinstance(failure, SingularPointError):  # a task's stack may have no line of the user's
                        failure.args = (f"{failure}\nThe lazy derivative was built at {self.line}.",)
                    error = self.heard[k, products] = failure
            if error:
                raise error

    def __reduce__(self) -> tuple[type, Arguments]:
        return Alarm, (self.line, list(map(self._packed, self.settles)), self.sides)

    def _packed(self, settle: Settle) -> Settle:
        """A function that can't travel matters only if it is needed."""
        try:
            return copy.copy(settle)  # a Delivery reduces to its parcel
        except Exception as error:
            return functools.partial(_refuse, self.line, f"{type(error).__name__}: {error}")


def _refuse(line: str, why: str, products: bool) -> None:
    raise SingularPointError(
        f"the derivative that was taken at {line} met a singular step, and the function could not be sent to this "
        f"worker process to check it ({why}).\nKeep what can't be pickled out of it, or start from another point."
    )


@contextlib.contextmanager
def listening(trace: Differentiation) -> Iterator[None]:
    """For the backward pass of a trace, which is no longer running then."""
    token = _pulling.set(_outermost() or trace)
    try:
        yield
    finally:
        _pulling.reset(token)


def _outermost() -> Differentiation | None:
    """An inner trace can't be run again alone, as its function holds the values of the outer one."""
    return _pulling.get() or next((t for t in running_traces() if isinstance(t, Differentiation) and t.deferred), None)


def _present_alarm() -> Alarm | None:
    if probing.get() or looking.get() or (trace := _outermost()) is None:
        return None
    trace.alarm = trace.alarm or Alarm(user_line())
    return trace.alarm  # type: ignore[no-any-return]


def alarm_task() -> Delayed | None:
    """It is a task of its own, so that it is sent to each worker once."""
    alarm = _present_alarm()
    return alarm and dask.delayed(alarm, name=alarm.key, traverse=False)


def watched_blocks(derive: Function) -> tuple[Function, Delayed | None]:
    """For tasks that take derivatives: their function, and its first operand. A pass that looks must doubt them."""
    for trace in (_pulling.get(), *running_traces()) if looking.get() == Looking.AT_PRODUCTS else ():
        if isinstance(trace, Differentiation) and trace.deferred:
            trace.note_doubt().products = True
    return functools.partial(_reporting_doubts, derive), alarm_task()


def _reporting_doubts(derive: Function, alarm: Alarm | None, *blocks: Value) -> Value:
    doubts: list[None] = []
    token = reporting.set(functools.partial(doubts.append, None))
    try:
        results = derive(*blocks)
    finally:
        reporting.reset(token)
    if alarm and doubts:
        alarm.ring(products=True)
    return results


def _by_blocks(f: Function, meta: Array, *operands: Value) -> da.Array:
    arrays = [da.asarray(x) if isinstance(x, da.Array) or np.ndim(x) else x for x in operands[1:]]
    indexed = [y for x in arrays for y in (x, tuple(range(x.ndim))[::-1] if isinstance(x, da.Array) else None)]
    ndim = max(map(np.ndim, arrays))
    meta = np.empty((0,) * ndim, meta.dtype)
    return guarded(da.blockwise(f, tuple(range(ndim))[::-1], operands[0], None, *indexed, meta=meta))


def mended(product: da.Array, a: Array, b: Array) -> da.Array:
    if looking.get() == Looking.AT_PRODUCTS:
        count_a_mend()
    return _by_blocks(_strong_multiply, product, alarm_task(), a, b)


@np.errstate(all="ignore")
def _strong_multiply(alarm: Alarm | None, a: NDArray, b: NDArray) -> NDArray:
    product = a * b
    if np.isfinite(np.vdot(product, product)):
        return product
    if alarm and (np.any(np.isinf(a)) or np.any(np.isinf(b))):
        alarm.ring(products=True)
    return mend_product(product, a, b)  # type: ignore[no-any-return]


def watched(test: Function, operands: Arguments, both_move: bool, side: object) -> Arguments:
    """An entry always equals its own row's maximum, so that is no tie."""
    if (alarm := _present_alarm()) is None:
        return operands
    if side is not None:
        alarm.sides.add(side)
    count = 2 if getattr(test, "nin", 1) == 2 or test is np.isclose else 1
    tested = operands[:count]
    lazy = [x for x in tested if isinstance(x, da.Array)]
    plain = all(isinstance(x, da.Array) or type(x) in (np.ndarray, float, int) or np.isscalar(x) for x in tested)
    if not (lazy and plain) or test in (np.isnan, np.isfinite, np.isinf, np.isposinf, np.isneginf) or side == 0:
        return operands
    k = next(k for k, x in enumerate(tested) if x is lazy[0])
    other = tested[1 - k] if count == 2 else None if test in (np.floor, np.ceil, np.trunc) else 0
    if isinstance(other, (float, np.floating)) and 0 < abs(float(other)) <= TINY:
        other, side = 0, None
    own_rows = both_move and len(lazy) == 2 and lazy[0].numblocks == lazy[1].numblocks
    checked = _by_blocks(_tested, lazy[0], alarm_task(), lazy[0], other, own_rows, side is None)
    return *operands[:k], checked, *operands[k + 1 :]


def _tested(alarm: Alarm, a: NDArray, b: NDArray | None, own_rows: bool, alone: bool) -> NDArray:
    b = np.rint(a) if b is None else b
    tied = a == b
    least, most = sorted((np.size(a), np.size(b)))
    if (alone or len(alarm.sides) > 1) and np.count_nonzero(tied) > (least if own_rows and least < most else 0):
        alarm.ring(products=False)
    return np.broadcast_to(a, np.shape(tied))
