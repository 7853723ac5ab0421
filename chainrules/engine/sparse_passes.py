"""The passes for a sparse Jacobian, which sees all the floats of a result as one vector."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..core.errors import DifferentiationError, RuleError, user_line
from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import dtype_of, generic_vector, numbers_of, shape_of
from ..core.values.trees import Path
from ..patterns.colouring import colour
from ..tracing.reruns import not_repeatable, same_floats
from .blocks import is_complex
from .compression import Compression, Passes, Seeds
from .directions import Floats, Pushes, floats_of, pull_many
from .passes import Tape

Batches = Iterator[tuple[int, int, Array]]


def spans_of(floats: Floats) -> dict[Path, slice]:
    """Where each float lies when all are laid end to end."""
    ends = itertools.accumulate((math.prod(shape_of(x)) for x in floats.values()), initial=0)
    return dict(zip(floats, itertools.starmap(slice, itertools.pairwise(ends))))


def unrepeatable() -> DifferentiationError:
    return not_repeatable("the function of a sparse Jacobian", user_line())


def _shaped(seeds: NDArray, x: Array) -> NDArray:
    """Each row as a direction for `x`."""
    return (seeds if is_complex(x) else seeds.real).astype(dtype_of(x)).reshape(len(seeds), *shape_of(x))


def _joined(found: Floats, floats: Floats, count: int) -> Array:
    """A row for each direction, with the derivatives of all the floats."""
    shapes = {path: (count, math.prod(shape_of(x))) for path, x in floats.items()}
    parts = [np.reshape(found[at], shape) if at in found else np.zeros(shape, bool) for at, shape in shapes.items()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


class SparsePasses:
    """The derivatives of `ys`, the floats of `f(*args)[0]`, by the float of `args` that is at `path`."""

    def __init__(self, f: Function, args: list[Value], path: Path, ys: Floats, tape: Callable[[], Tape]) -> None:
        self.f, self.args, self.path, self.ys, self.tape = f, args, path, ys, tape
        self.xs = floats_of(args)

    def _require_same(self, y: Value) -> None:
        """The pattern is that of another run."""
        if not same_floats(floats_of(y), self.ys, normwise=True):
            raise unrepeatable()

    def _push(self, count: int, seeds: Seeds) -> Batches:
        def tangents(start: int, stop: int) -> Floats:
            zeros = {at: np.zeros((stop - start, *shape_of(x)), dtype_of(x)) for at, x in self.xs.items()}
            return {**zeros, self.path: _shaped(seeds(start, stop), self.xs[self.path])}

        pushes = Pushes(lambda *given: self.f(*given)[0], self.args, count, tangents)
        for start, stop, found in pushes:
            self._require_same(pushes.y)
            yield start, stop, _joined(found, self.ys, stop - start)

    def _pull(self, count: int, seeds: Seeds) -> Batches:
        def cotangents(start: int, stop: int) -> Floats:
            rows = seeds(start, stop)
            return {(0, *out): _shaped(rows[:, span], self.ys[out]) for out, span in spans_of(self.ys).items()}

        self._require_same(self.tape().y[0])
        for start, stop, found in pull_many(self.tape(), count, cotangents):
            yield start, stop, _joined(found, {self.path: self.xs[self.path]}, stop - start)

    def settle_doubt(self) -> None:
        """A special case, such as `if x == 0`, may drop entries of the pattern. A pass that seeds all refuses it."""

        def everywhere(floats: Floats) -> Seeds:
            return lambda start, stop: generic_vector(sum(map(np.size, floats.values())))[None]

        try:
            list(self._push(1, everywhere({self.path: self.xs[self.path]})))
        except RuleError:
            list(self._pull(1, everywhere(self.ys)))

    def _entries(self, compression: Compression, symmetric: bool) -> Array:
        push = _of_complex(self._push) if is_complex(self.xs[self.path]) else self._push
        pull = _of_complex(self._pull) if any(map(is_complex, self.ys.values())) else self._pull
        return compression.entries(push, push if symmetric else pull)

    def entries(self, compression: Compression, symmetric: bool) -> Array:
        """The stored entries. Some rules serve one direction only, so after a refusal each is tried on its own."""
        try:
            return self._entries(compression, symmetric)
        except DifferentiationError as error:
            refusal = error
        pattern = compression.pattern
        for reverse in (True, False):
            if symmetric or (compression.forward if reverse else compression.reverse).count:
                colouring = colour(pattern, np.full(pattern.shape[0], reverse))
                try:
                    found = self._entries(Compression(pattern, colouring), symmetric=False)
                except DifferentiationError:
                    continue
                if np.isfinite(numbers_of(found)).all():  # what one direction refuses as singular may be NaN here
                    return found
        raise refusal


def _of_complex(passes: Passes) -> Passes:
    """For complex directions: the result for each seed, plus i times the result for i times the seed."""

    def both(count: int, seeds: Seeds) -> Batches:
        real = [found for *_, found in passes(count, seeds)]
        imaginary = [found for *_, found in passes(count, lambda start, stop: 1j * seeds(start, stop))]
        yield 0, count, np.concatenate(real) + 1j * np.concatenate(imaginary)

    return both
