"""Telling whether two runs of a function computed a result by the same calls on the same constants.

Equal values don't show that: `(x - 1) * w` is 0 at 1, whatever `w` is. So each tracer that depends on an input gets a
*lineage*, a hash of its call and of its operands' lineages. A constant counts by its value, up to rounding. Whatever
doesn't lead to the result, such as a log or a counter, doesn't count.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.values.aliases import Arguments, Function, Keywords, NDArray, Value
from ..core.values.arrays import example_of, generic_vector, is_array
from ..core.values.trees import search
from ..tracing.constants import COPY_LIMIT
from ..tracing.outputs import may_fill
from ..tracing.traced import Traced
from ..tracing.traced_array import TracedArray
from ..tracing.views import is_broadcast, unrepeated

ndarray = np.ndarray
_WIDTH = 251
_WEIGHTS = {"d": generic_vector(_WIDTH), "f": generic_vector(_WIDTH).astype("f")}
_found: ContextVar[dict[str, int] | None] = ContextVar("chainrules.lineages", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, int]]:
    """By name, the lineages of the results of the functions that are followed inside the block."""
    token = _found.set(found := dict[str, int]())
    try:
        yield found
    finally:
        _found.reset(token)


def pass_on(lineages: dict[str, int]) -> None:
    if (found := _found.get()) is not None:
        found.update(lineages)


class Follower:
    """While it is entered inside `collecting`, it stands in front of the methods by which the trace gets its calls."""

    _METHODS = ("unary", "binary", "read", "call", "apply", "store", "update", "constant_result")

    def __init__(self, trace: Any, inputs: Iterable[Value]) -> None:
        self.trace, self._large = trace, dict[int, tuple[weakref.ref[NDArray], int]]()
        for k, x in enumerate(inputs):
            if isinstance(x, Traced) and x.owner is trace:
                x.lineage = k

    def __enter__(self) -> Follower:
        is_wanted = _found.get() is not None and "apply" not in vars(self.trace)
        self._taken = self._METHODS if is_wanted else ()
        for name in self._taken:
            setattr(self.trace, name, functools.partial(getattr(self, name), getattr(self.trace, name)))
        return self

    def __exit__(self, *error: object) -> None:
        for name in self._taken:
            delattr(self.trace, name)

    def report(self, name: str, result: Value) -> None:
        if self._taken:
            pass_on({name: hash((*map(self._own, search(result, ATOMS)),))})

    def unary(self, run: Function, f: Function, *operands: Value) -> Value:
        y = run(f, *operands)
        return y if y is NotImplemented else self._mark(y, _of_function(f), operands)

    binary = read = unary

    def call(self, run: Function, f: Function, args: Arguments, kwargs: Keywords, *rest: Value) -> Value:
        if type(f) is not Primitive:
            y = run(f, args, kwargs, *rest)
            return y if y is NotImplemented else self._mark(y, _of_function(f), (*args, *kwargs.values()))
        with collecting() as inner:
            y = run(f, args, kwargs, *rest)
        if y is NotImplemented:
            return y
        given = (*args, *kwargs.values())  # an object or a list may hold a log, and a workspace anything
        operands = [*filter(self._own, search(given, ATOMS)), *(() if may_fill(f) else filter(is_array, given))]
        return self._mark(y, hash((_of_function(f), *inner.values())), operands)

    apply = call

    def store(self, run: Function, target: TracedArray, index: Value, value: Value) -> None:
        old, new = self._own(target), self._own(value)
        lineage = (old or new) and hash((old, self._of(index), self._of(value)))
        run(target, index, value)
        self._mark_write(target, lineage)

    def update(self, run: Function, target: TracedArray, f: Function, other: Value) -> Value:
        lineage = (self._own(target) or self._own(other)) and hash((_of_function(f), *map(self._of, (target, other))))
        y = run(target, f, other)
        self._mark_write(target, lineage)
        return y

    def constant_result(self, run: Function, *args: Value) -> Value:
        y = run(*args)
        for x in search(y, ATOMS):
            if isinstance(x, Traced) and x.owner is self.trace:
                x.lineage = None
        return y

    def _mark(self, y: Value, call: int, operands: Iterable[Value]) -> Value:
        """A result that an inner call has marked is left as it is."""
        lineage = None
        for k, x in enumerate((y,) if isinstance(y, Traced) else search(y, ATOMS)):
            if isinstance(x, Traced) and x.owner is self.trace and not hasattr(x, "lineage"):
                if lineage is None:
                    moves = any(map(self._own, operands)) or any(map(self._own, search(operands, ATOMS)))
                    lineage = moves and hash((call, *map(self._of, operands)))
                x.lineage = lineage + k if lineage else None
        return y

    def _mark_write(self, target: TracedArray, lineage: int) -> None:
        if lineage and target.root.owner is self.trace:
            target.root.lineage = lineage

    def _own(self, x: Value) -> int:
        """The lineage of a tracer that depends on an input; otherwise 0."""
        if not isinstance(x, Traced) or x.owner is not self.trace:
            return 0
        own, root = getattr(x, "lineage", None), x.view_of and x.view_of.root
        if isinstance(x, TracedArray) and (memory := x.root.memory) and memory.handed_back:
            return 1  # a run that knows the function better may hand back more
        above = getattr(root, "lineage", None) if root is not None else None
        return 0 if own is None and above is None else hash((own or 0, above or 0))

    def _of(self, x: Value) -> int:
        if type(x) is not float and type(x) is not ndarray:
            if own := self._own(x):
                return own
            x = example_of(x)
        if isinstance(x, (float, int)):
            return _of_number(x)
        if type(x) is ndarray:
            return _of_array(x) if x.nbytes <= COPY_LIMIT else self._of_large(x)
        if isinstance(x, (np.number, np.bool_, complex)):
            return _of_array(np.array(x))
        parts = (x.start, x.stop, x.step) if type(x) is slice else x if type(x) in (list, tuple) else ()
        return hash((*map(self._of, parts),))

    def _of_large(self, x: NDArray) -> int:
        if id(x) not in self._large or self._large[id(x)][0]() is not x:
            self._large[id(x)] = weakref.ref(x), _of_array(unrepeated(x) if is_broadcast(x) else x)
        return self._large[id(x)][1]


def _of_function(f: Function) -> int:
    """The same in any process."""
    return zlib.crc32(getattr(f, "__name__", "").encode())


def _of_number(x: float) -> int:
    """Its first 30 bits. The factor keeps Python from giving -1 the hash of -2."""
    fraction, exponent = math.frexp(x * 0.7390851332151607 if abs(x) < 1e308 else 0.3 if x > 0 else 0.1)
    return round(fraction * 2**30) * 4096 + exponent


def _of_array(x: NDArray) -> int:
    """Floats are summed by rows of `_WIDTH`, with unequal weights, and the last bits of each sum are rounded off."""
    flat = x.ravel("K")
    if x.dtype.char in "DF":
        flat = flat.view(flat.real.dtype)
    if (weights := _WEIGHTS.get(flat.dtype.char)) is None:
        return (
            zlib.crc32((flat.astype(float) if x.dtype.kind == "f" else flat).tobytes())
            if x.dtype.kind in "biufc"
            else 0
        )
    if (
        flat.size <= _WIDTH
        and weights.dtype.char == "d"
        and math.isfinite(total := np.vdot(flat, weights[: flat.size]))
    ):
        return _of_number(float(total))
    with np.errstate(all="ignore"):
        sums = _row_sums(flat, weights)
        if not np.isfinite(sums).all():
            sums = _row_sums(np.nan_to_num(flat, nan=0.1, posinf=0.3, neginf=0.7), weights)
    dropped = 22 if sums.itemsize == 8 else 8
    return zlib.crc32((sums.view(f"i{sums.itemsize}") + (1 << dropped - 1)) >> dropped)


def _row_sums(flat: NDArray, weights: NDArray) -> NDArray:
    end = flat.size - flat.size % _WIDTH
    return np.append(flat[:end].reshape(-1, _WIDTH) @ weights, flat[end:] @ weights[: flat.size - end])
