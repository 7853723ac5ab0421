"""What a pass does when it has met a singular step, before it hands its derivative over."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.authoring.strong_zero import checked_later
from ...core.errors import user_line
from ...core.tangent import zeros_for
from ...core.values.aliases import Function, Value
from ...core.values.arrays import cast, dtype_of, tangent_dtype
from ...core.values.trees import Path, leaves
from ...tracing.boundary import Leaf
from ...tracing.debugging import debug
from ...tracing.running import running_traces
from ...tracing.traced import Traced
from ..backward import BackwardPass, Mend, backward
from ..elementwise_steps import elementwise_parts
from ..reverse import ReverseTrace
from .ladder import Parts, Point, unflat
from .marks import can_move, doubted
from .masks import anywhere, is_dense, is_dense_or_deferred, is_visible, looking, magnifies
from .probe import Doubt, SingularPointError, Verdict, judge, probing
from .repeating import Pull, Seeds, by_path

if TYPE_CHECKING:
    from ..forward import ForwardTrace
    from ..passes import Tape


def backward_checked_later(trace: ReverseTrace, seeds: Seeds, consume: bool) -> BackwardPass:
    token = checked_later.set(True)
    try:
        return backward(trace, seeds, consume)
    finally:
        checked_later.reset(token)


def guard_against_nan(derivatives: Value) -> None:
    """`compile` recorded plain products. A replay in which one of them needs a strong zero must not go on."""
    if probing.get() or not any(trace.records for trace in running_traces()):  # a batch runs users' rules too
        return
    nans = [np.isnan(np.sum(ignore_derivatives(x))) for _, x in leaves(derivatives) if isinstance(x, Traced)]
    if nans and anywhere(functools.reduce(operator.or_, nans)):
        for trace in running_traces():
            trace.distrust("its derivative is NaN")


def _floats(parts: Iterable[tuple[Path, Value]]) -> Parts:
    return {path: x for path, x in parts if tangent_dtype(x) and is_dense_or_deferred(x)}


def _with_zeros(parts: Parts, like: Parts) -> Parts:
    return {path: parts[path] if path in parts else zeros_for(x) for path, x in like.items()}


def settle_push(
    trace: ForwardTrace,
    f: Function,
    xs: Sequence[Value],
    inputs: list[list[Leaf]],
    push: Callable[[list[Value]], tuple[Value, Parts]],
    y: Value,
    parts: Parts,
) -> None:
    """Refuse a tangent that a singular step has made wrong. Where the value overflowed, it becomes NaN."""
    doubt = trace.note_doubt()
    finite = doubt.products and not any(anywhere(np.isinf(x)) for _, _, x in itertools.chain(*inputs) if is_dense(x))
    for path, value in leaves(y) if finite else ():
        if path in parts and is_visible(value) and anywhere(infinite := np.isinf(value) & np.isfinite(parts[path])):
            refuse_if_handed_over(doubt.step)
            parts[path] = np.where(infinite, np.nan, parts[path])[()]

    def again(xs: list[Value]) -> tuple[Parts, Parts]:
        y, parts = push(xs)
        return dict(leaves(y)), parts

    given, values = by_path(inputs), _floats(leaves(y))
    moved = _floats((path, leaf.primal) for path, leaf in given.items() if leaf.node is not None)
    point = Point(f, xs, again, values, _with_zeros(parts, values), paired=True)
    doubt.patched = trace.made_nan
    if verdict := judge(doubt, point, moved, {path: given[path].node for path in moved}, trace.had_inner):
        verdict.refuse()


def doubt_ties(trace: ReverseTrace, inputs: list[list[Leaf]]) -> None:
    given = list(itertools.chain(*inputs))
    dense = all(is_dense_or_deferred(leaf.primal) for leaf in given)
    for (kinks, line), tied in sorted((trace.ties or {}).items(), key=lambda item: item[0][0]):
        if not trace.doubt and (not dense or can_move(trace, tied, [leaf.node for leaf in given])):
            trace.doubt = Doubt(functools.partial(str, f"at {line}"), kinks=kinks)
    trace.ties = None


def refuse_if_handed_over(step: Callable[[], str]) -> None:
    """A deferred derivative that is being computed can't be given a NaN any more."""
    if looking.get():
        raise SingularPointError(f"{step()}: a value overflowed, and its derivative was lost.\nUse a stable formula.")


def settle_pull(tape: Tape, back: BackwardPass, seeds: Seeds, pulled: list[Parts]) -> None:
    """The same for cotangents."""
    doubt, given = tape.trace.doubt, {node: dy for node, dy in seeds if is_dense_or_deferred(dy)}
    inputs = [leaf.primal for leaf in itertools.chain(*tape.inputs)]
    if back.mends and all(map(is_dense_or_deferred, [*inputs, *(leaf.primal for leaf in tape.outputs)])):
        ends = [(y, given[node]) for _, node, y in tape.outputs if node in given]
        overflowed = any(anywhere(np.isinf(y) & (dy != 0)) for y, dy in ends if is_visible(y) and is_visible(dy))
        overflowed = overflowed and not any(anywhere(np.isinf(x)) for x in inputs if is_dense(x))
        marks = doubted(back, seeds, overflowed)
        for parts, entered in zip(pulled, tape.inputs):
            for path, node, x in entered:
                if marks[node] is None or not anywhere(marks[node] != 0):
                    continue
                if overflowed:
                    refuse_if_handed_over(lambda: _locate(tape, seeds))
                    parts[path] = parts.get(path, 0) + cast(marks[node], dtype_of(x))
                else:
                    doubt = Doubt(lambda: _locate(tape, seeds), True, doubt.threshold if doubt else 0.0)
                    doubt.magnifies = any(magnifies(p[0], x, p[1][-1]) for p in map(elementwise_parts, back.done) if p)
    if doubt is None and tape.trace.found_nan and any(map(_dropped_an_infinite_slope, back.mends)):
        doubt = Doubt(lambda: _locate(tape, seeds))
    if doubt is None:
        return

    wanted = {leaf.path: ignore_derivatives(given[leaf.node]) != 0 for leaf in tape.outputs if leaf.node in given}

    def used(y: Value) -> Parts:
        """A jump or a kink in another entry is no excuse for these."""
        parts = ((path, part) for path, part in _floats(leaves(y)).items() if path in wanted)
        return {path: np.where(wanted[path], part, 0) if np.ndim(part) else part for path, part in parts}

    def joined(pulled: list[Parts]) -> Parts:
        return {(i, *path): dx for i, parts in enumerate(pulled) for path, dx in parts.items()}

    def again(xs: list[Value]) -> tuple[Parts, Parts]:
        near, moved = Pull.of(tape, seeds).taped_at(xs)
        return used(near.y), joined(near.pull(moved))

    moved = _floats((path, leaf.primal) for path, leaf in by_path(tape.inputs).items())
    found = _with_zeros(joined(pulled), moved)
    point = Point(tape.f, tape.xs, again, used(tape.y), found, paired=False)
    doubt.patched = bool(back.mends)
    verdict = judge(doubt, point, moved, None, tape.trace.had_inner)
    if verdict and (tape.verdicts is None or verdict.entries is None):
        verdict.refuse()
    if verdict:  # NaN in the wrong entries is dropped by strong zeros if they can't move, as padding can't
        tape.verdicts.append(verdict)  # type: ignore[union-attr]
        for path, wrong in unflat(verdict.entries, moved).items():
            pulled[path[0]][path[1:]] = np.where(wrong, np.nan, found[path])[()]


def refuse_what_remains(verdicts: list[Verdict], pulled: list[Parts]) -> None:
    """Raise for a rule's inner pass, if its wrong entries have reached an argument."""
    if any(is_visible(dx) and anywhere(np.isnan(ignore_derivatives(dx))) for _, dx in leaves(pulled)):
        verdicts[0].refuse()


def _dropped_an_infinite_slope(mend: Mend) -> bool:
    """0 / 0 has one. Missing data has slopes that are NaN."""
    _, k, dy, partial = mend
    return k is not None and is_visible(partial) and anywhere((dy == 0) & np.isinf(partial))


def _locate(tape: Tape, seeds: Seeds) -> str:
    """The call in which a strong zero was needed last. Only a tape that is being debugged knows its lines."""
    try:
        with debug():
            other, seeds = Pull.of(tape, seeds).taped_at(tape.xs)
    except FloatingPointError as error:  # from a differentiation inside or around this one, which names the call
        return str(error).partition(".\n")[0]
    except Exception:  # it can't be run again
        return user_line()
    deferred = other.trace.deferred
    back = (deferred.backward_pass(False) if deferred else BackwardPass)(other.trace)
    back.run(seeds, True)
    mends = [m for m in back.mends if not looking.get() or _dropped_an_infinite_slope(m)] or back.mends
    return other.trace.calls.get(mends[-1][0][1], user_line()) if mends else user_line()
