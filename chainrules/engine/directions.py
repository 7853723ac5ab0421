"""Many tangents forward, or many cotangents back: as one batch, or as few as fit in memory.

Both functions take `seeds(start, stop)`, which gives the directions with those numbers: for the path of each float, an
array with one direction in each row. Both yield `(start, stop, found)`, where `found` holds the derivatives in the same
form, dense, and without the floats whose derivative is zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..batching.footprint import Footprint, TooManyExamples, fitting, keep_freed_memory
from ..batching.table import spread
from ..batching.trace import BatchTrace
from ..core.authoring.strong_zero import has_nan
from ..core.errors import user_line
from ..core.tangent import tangent_from_parts
from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import Spec, example_of, generic_vector, is_inexact, numbers_of, shape_of, spec_of
from ..core.values.trees import Path, leaves
from ..tracing.reruns import not_repeatable, same_floats
from ..tracing.running import running_traces
from .batched_forward import BatchedForward
from .elementwise_steps import both_step, one_step, unary_step
from .forward import ForwardTrace
from .passes import Tape, push

Floats = dict[Path, Array]
Seeds = Callable[[int, int], dict[Path, NDArray]]
Linear = Callable[[Floats], Floats]

_FEWEST_TANGENTS = 8
"""These go together whatever their size, since each batch runs the function again."""


def floats_of(x: Value) -> Floats:
    return {path: leaf for path, leaf in leaves(x) if is_inexact(leaf)}


def _fitting(*floats: Floats) -> int:
    """How many directions to try at once. Sparse and deferred arrays take one at a time."""
    arrays = [x for group in floats for x in group.values()]
    if any(type(spec_of(x)) is not Spec for x in arrays):
        return 0
    return fitting(8 * max([1, *(math.prod(shape_of(x)) for x in arrays)]))


def _together(apply: Linear, seeds: Floats, size: int, watch_memory: bool) -> Floats | None:
    """`apply` on a batch, or None if only single directions will do."""
    keep_freed_memory()
    trace = BatchTrace(size, Footprint(size) if watch_memory else None)

    def run() -> Floats:
        found = apply({path: trace.batched(batch) for path, batch in seeds.items()})
        return {path: spread(trace.opened(part), size) for path, part in found.items()}

    found = trace.attempt(lambda: trace.run(run))
    if found is NotImplemented:
        return None
    # A single direction leaves out the floats where it is zero. In a batch, a user's rule may make NaN of that zero.
    plain = list(map(numbers_of, found.values()))
    with np.errstate(all="ignore"):
        return found if all(type(x) is np.ndarray and not has_nan(x) for x in plain) else None


def _alone(apply: Linear, seeds: Floats) -> Floats:
    found = apply({path: batch[0] for path, batch in seeds.items() if batch.any()})
    dense = {path: x.toarray() if hasattr(example_of(x), "toarray") else x for path, x in found.items()}
    return {path: x[None] if hasattr(x, "shape") else np.asarray(x)[None] for path, x in dense.items()}


def _fewest_cotangents(tape: Tape) -> float:
    """A batch of fewer is slower than the tape's fast paths, one cotangent at a time. Numbers have the quickest."""
    if running_traces() or tape.trace.doubt:  # an outer trace closes them, and a doubt has each pass probed
        return 2
    steps = tape.trace.tape
    return 8 + 60 * sum(step[0] in (unary_step, one_step, both_step) for step in steps) / max(len(steps), 1)


def pull_many(tape: Tape, count: int, seeds: Seeds) -> Iterator[tuple[int, int, Floats]]:
    """Pull cotangents of `tape.y` back. The paths of what is found begin with the number of the argument."""
    nodes = {leaf.path: leaf.node for leaf in tape.outputs}

    def pull(cotangents: Floats) -> Floats:
        return tape.parts([(nodes[path], dy) for path, dy in cotangents.items() if path in nodes])

    found: Floats | None
    fewest = _fewest_cotangents(tape)
    start, size = 0, 0 if tape.trace.deferred or count < fewest else _fitting(floats_of(tape.xs), floats_of(tape.y))
    while start < count:
        stop = min(start + size, count)
        if stop - start < fewest:
            stop, found = start + 1, _alone(pull, seeds(start, start + 1))
        else:
            try:
                found = _together(pull, seeds(start, stop), stop - start, True)
            except TooManyExamples as signal:
                size = signal.fitting
                continue
            if found is None:
                size = 0
                continue
        yield start, stop, found
        start = stop


class Pushes:
    """Iterate over it to push tangents of the list `xs` through `f(*xs)`. `y` is then the result of `f`.

    Each batch runs `f` again. The columns of different random draws make no one Jacobian, so that is an error.
    """

    y: Value = None

    def __init__(self, f: Function, xs: Sequence[Value], count: int, seeds: Seeds) -> None:
        self.f, self.xs, self.count, self.seeds = f, list(xs), count, seeds
        self._latest: Value = None
        self._probed: Floats | None = None

    def _push(self, tangents: Floats) -> Floats:
        dxs = [{path[1:]: t for path, t in tangents.items() if path[0] == i} for i in range(len(self.xs))]
        batch = getattr(next(iter(tangents.values()), None), "owner", None)
        new_trace = ForwardTrace if batch is None else functools.partial(BatchedForward, batch)
        self._latest, found = push(self.f, self.xs, list(map(tangent_from_parts, self.xs, dxs)), new_trace)
        return found

    def _probe(self) -> dict[Path, NDArray]:
        """A direction that each run takes too. Equal values prove little: `noise * x` is 0 at 0 for every draw."""
        seeds = self.seeds(0, 1).items()
        return {path: generic_vector(x.size).reshape(x.shape).astype(x.dtype) for path, x in seeds}

    def _require_same(self, probed: Floats | None) -> None:
        same = same_floats(self._latest, self.y, normwise=True) if self.y is not None else True
        if probed is not None and self._probed is not None:
            same = same and same_floats(probed, self._probed, normwise=True)
        if not same:
            raise not_repeatable("the function given to jacobian", user_line())
        self._probed = probed if self._probed is None else self._probed
        self.y = self._latest if self.y is None else self.y

    def __iter__(self) -> Iterator[tuple[int, int, Floats]]:
        start, count, size = 0, self.count, _fitting(floats_of(self.xs))
        size = size and max(size, _FEWEST_TANGENTS)
        while size and count > 1 and start < count:
            stop = min(start + size, count)
            seeds, probing = self.seeds(start, stop), stop - start < count
            if probing:
                seeds = {path: np.concatenate([seeds[path], x]) for path, x in self._probe().items()}
            try:
                found = _together(self._push, seeds, stop - start + probing, stop - start > _FEWEST_TANGENTS)
            except TooManyExamples as signal:
                size = max(signal.fitting - 1, _FEWEST_TANGENTS)
                continue
            if found is None:
                break
            self._require_same({path: x[-1:] for path, x in found.items()} if probing else None)
            yield start, stop, {path: x[:-1] for path, x in found.items()} if probing else found
            start = stop
        for i in range(start, count):
            if count > 1 and i in (start, count - 1):
                self._require_same(_alone(self._push, self._probe()))
            found = _alone(self._push, self.seeds(i, i + 1))
            self._require_same(None)
            yield i, i + 1, found
        if not count:
            self._push({})
            self.y = self._latest
