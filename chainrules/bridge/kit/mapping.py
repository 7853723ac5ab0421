"""An operation for each row of its inputs, as an engine's `vmap` needs it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ...batching.footprint import Footprint, TooManyExamples
from ...batching.table import spread
from ...batching.trace import BatchTrace
from ...core.unbroadcasting import sum_to
from ...core.values.aliases import Array, Shape
from ...core.values.arrays import Spec
from ...tracing.inputs import private_copy
from . import reruns, residuals
from .operations import Arrays, Indices, Operation
from .recording import Recording

_FEWEST_ROWS = 8
"""These go together whatever their size, since each batch runs the body again."""


class Mapped(Operation):
    """`inner` for each of `size` rows of the `batched` inputs. Its results are stacked, or else `summed`."""

    def __init__(
        self, inner: Operation, size: int, batched: Sequence[bool], summed: Indices, axis_name: Hashable
    ) -> None:
        self.inner, self.size, self.batched, self.summed = inner, size, tuple(batched), summed
        self.call, self.arity, self.linear_from = inner.call, inner.arity, inner.linear_from
        self.kind, self.pulls_to = "mapped " + inner.kind, inner.pulls_to
        self.gives_residuals, self.takes_residuals = inner.gives_residuals, inner.takes_residuals
        self.axis_name = axis_name
        self.takes_batches: bool | None = None
        self.takes_whole = False

    def apply(self, xs: Arrays) -> list[Array]:
        ys = self.call.map(self.inner.apply, self.batched, xs, self.size, self.axis_name)
        return [self._total(y, (0,)) if k in self.summed else y for k, y in enumerate(ys)]

    def _total(self, y: Array, axes: Indices) -> Array:
        """The sum over rows. An engine's own is accurate in narrow floats, and NumPy's is not."""
        if self.call.native:
            return y.sum(axes)
        return np.squeeze(sum_to(y, tuple(1 if i in axes else n for i, n in enumerate(y.shape))), axes)

    def evaluate(self, xs: Arrays) -> list[Array]:
        if self.call.native:
            self.call.verify()
            return super().evaluate(xs)
        if not self.size:
            return [np.zeros(spec.shape, spec.dtype) for spec in self.specs(xs)]
        try:
            ys = self._at_once(xs)
        except (reruns.ChangedResultError, MemoryError):
            raise
        except Exception:  # a true error arises again for some row
            ys = None
        return self._row_by_row(xs) if ys is None else ys

    @functools.cached_property
    def _levels(self) -> list[Mapped]:
        """This and the maps directly inside it, outermost first."""
        return [self, *self.inner._levels] if isinstance(self.inner, Mapped) else [self]

    def _at_once(self, xs: Arrays) -> list[Array] | None:
        """The results from at most one run of the body; None if it must run for each row, or need not run at all."""
        call, base = self.call, self._levels[-1].inner
        left = None if self.takes_residuals is None else call.residuals_under(xs[self.takes_residuals])
        pullback = left.pullback if left and base.pulls_back(call) and {*self.pulls_to} <= {*left.wanted} else None
        if not any(self.batched[: call.arity]):  # the columns of a Jacobian
            return None if pullback or not self.is_derivative else self._run(xs)
        if self.takes_batches is None:
            rows = functools.reduce(lambda specs, level: level._row_specs(specs), self._levels, xs)
            self.takes_batches = call.takes_batches(rows[: call.arity])
            self.takes_whole = self.takes_batches and not self.is_derivative and call.takes_whole(rows)
        if not self.takes_batches or (self.takes_residuals is not None and left is None):
            return None
        if self.takes_whole:
            self.takes_whole = False  # unless this succeeds
            with contextlib.suppress(TypeError, ValueError):
                return self._whole(base, xs)
        if isinstance(base, Recording):
            return self._record(base, xs)
        if pullback and all(level.batched[call.arity] for level in self._levels):
            dys = [self._for_every_row(xs, i) for i in range(self.linear_from, self.arity)]
            with contextlib.suppress(TypeError, ValueError):  # a partial may take only scalars
                return self._summed(call.pull(pullback, base.given, dys, self.pulls_to))  # type: ignore[attr-defined]
        return self._run(xs)

    def _whole(self, base: Operation, xs: Arrays) -> list[Array]:
        """The commonest case, without the cost of a trace: the body gets the batches as they are."""
        whole = [self._for_every_row(xs, i) for i in range(self.arity)]
        ys = self._with_key_for_rows(base.evaluate(whole))
        fixed = len(self._levels) if self.call.f.batched else None
        if any(y.shape[:fixed] != whole[0].shape[:fixed] for y in ys[: len(ys) - self.gives_residuals]):
            raise ValueError("the body doesn't take a batch.")
        self.takes_whole = True
        return ys

    def _run(self, xs: Arrays) -> list[Array]:
        self.call.verify()
        ys = self.call.run(self.apply, xs)
        return [y.astype(xs[i].dtype, copy=False) for y, i in zip(ys, self.pulls_to)] or ys

    def _record(self, base: Recording, xs: Arrays) -> list[Array]:
        """A wanted input that the rows share is repeated for each, as each may need a cotangent of its own."""
        whole: Operation = self.call
        for level in reversed(self._levels):
            whole = whole.mapped(level.size, [b or i in base.wanted for i, b in enumerate(level.batched)])
        repeated = [self._for_every_row(xs, i) if i in base.wanted else x for i, x in enumerate(xs)]
        return self._with_key_for_rows(base.leave(whole, repeated))

    def _with_key_for_rows(self, ys: list[Array]) -> list[Array]:
        if self.gives_residuals:
            ys[-1] = residuals.for_rows(ys[-1], tuple(level.size for level in self._levels))
            self.call.last_run = None  # its name is that of the first row
        return ys

    def _for_every_row(self, xs: Arrays, i: int) -> Array:
        """Input `i`, with the axis of each level."""
        missing = tuple(n for n, level in enumerate(self._levels) if not level.batched[i])
        if not missing:
            return xs[i]
        x = np.expand_dims(xs[i], missing)
        return np.broadcast_to(x, (*(level.size for level in self._levels), *x.shape[len(self._levels) :]))

    def _summed(self, ys: Arrays) -> list[Array]:
        axes = [tuple(n for n, level in enumerate(self._levels) if k in level.summed) for k in range(len(ys))]
        return [np.asarray(self._total(y, over)) if over else y for y, over in zip(ys, axes)]

    def _row_by_row(self, xs: Arrays) -> list[Array]:
        results: list[Array] = []
        keys = []
        for i in range(self.size):
            row = self.inner.evaluate([x[i, ...] if batched else x for x, batched in zip(xs, self.batched)])
            if self.gives_residuals:
                keys.append(row.pop())
            if not i:
                dtypes = [y.dtype for y in row]
                wide = [np.promote_types(t, float) if k in self.summed else t for k, t in enumerate(dtypes)]
                results = [np.zeros(self._shape(k, y), wide[k]) for k, y in enumerate(row)]
            for k, (result, y) in enumerate(zip(results, row)):
                if self._shape(k, y) != result.shape or not np.can_cast(y.dtype, result.dtype, "same_kind"):
                    raise self.refusal(
                        "can't be mapped: its results for two rows differ in shape or dtype",
                        "Pad them to one shape, or call it in a loop.",
                    )
                if k in self.summed:
                    result += y
                else:
                    result[i] = y
        results = [result.astype(dtype, copy=False) for result, dtype in zip(results, dtypes)]
        return [*results, residuals.stack(keys)] if self.gives_residuals else results

    def _shape(self, k: int, y: Array) -> Shape:
        return y.shape if k in self.summed else (self.size, *y.shape)

    def _row_specs(self, xs: Arrays) -> list[Spec]:
        return [Spec(x.shape[batched:], x.dtype) for x, batched in zip(xs, self.batched)]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return [Spec(self._shape(k, y), y.dtype) for k, y in enumerate(self.inner.specs(self._row_specs(inputs)))]

    def note_specs(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        self.inner.note_specs(self._row_specs(inputs), [Spec(y.shape[1:], y.dtype) for y in results])

    def recording(self, wanted: Indices) -> Operation:
        return Mapped(self.inner.recording(wanted), self.size, self.batched, self.summed, self.axis_name)

    def is_linear(self, wanted: Indices, inputs: Sequence[Spec]) -> bool:
        return self.inner.is_linear(wanted, self._row_specs(inputs))

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_key: bool) -> Operation:
        def has_rows(is_input: bool, i: int) -> bool:
            return self.batched[i] if is_input else i not in self.summed

        inner = self.inner.derivative(reverse, given, results, with_key)
        primals = (*self.batched, True)[: inner.linear_from]  # a key has a row for each row
        batched = [*primals, *(has_rows(not reverse, i) for i in given)]
        summed = tuple(k for k, i in enumerate(results) if not has_rows(reverse, i))
        return Mapped(inner, self.size, batched, summed, self.axis_name)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        inner, kept = self.inner.pruned(used)
        summed = tuple(n for n, k in enumerate(kept) if k in self.summed)
        return Mapped(inner, self.size, self.batched, summed, self.axis_name), kept


def on_batches(f: Callable[..., list[Array]], batches: Arrays, in_parts: bool) -> list[Array]:
    """`vmap(f)(*batches)`; `in_parts`, for as many rows at a time as fit in memory."""

    def of_rows(trace: BatchTrace, start: int) -> list[Array]:
        ys = f(*[trace.batched(x[start : start + trace.size] if in_parts else private_copy(x)) for x in batches])
        return [spread(trace.opened(y), trace.size) for y in ys]

    parts: list[list[Array]] = []
    start, fitting = 0, len(batches[0])
    while size := min(fitting, len(batches[0]) - start):
        trace = BatchTrace(size, Footprint(size) if in_parts and size > _FEWEST_ROWS else None)
        try:
            parts.append(trace.run(functools.partial(of_rows, trace, start)))
            start += size
        except TooManyExamples as signal:
            fitting = max(signal.fitting, _FEWEST_ROWS)
    return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts)))
