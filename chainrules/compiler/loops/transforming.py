"""A loop under a differentiation or a `vmap` is another loop, whose step is the transform of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from ...batching.trace import BatchTrace
from ...core import HasForwardMode, HasReverseMode, RuleConfig, frule, ignore_derivatives, part_at, primitive, rrule
from ...core.authoring.strong_zero import count_mends
from ...core.dispatch.terms import MACHINERY, declare_terms
from ...core.values.aliases import AnyTangent, Array, Function, Pullback
from ...core.values.arrays import PYTHON_DTYPES, cast, dtype_of, example_of, generic_vector, is_inexact, shape_of
from ...core.values.trees import leaves
from ...core.zeros import NO_TANGENT, ZERO, AbstractZero
from ...engine.singular.masks import anywhere
from ...engine.singular.probe import probing
from ...engine.transforms import jvp, vjp
from ...tracing.boundary import ordinary_leaf
from ...tracing.running import running
from ...tracing.traced import Traced
from ..recording.looping import Arrays, Scan, record_loop
from ..recording.recorder import the_recorder

T = TypeVar("T")
Results = tuple[Arrays, Arrays]
Operands = Sequence[Arrays]
"""The carry, the `xs` or their rows, and the constants."""

_SINGULAR = "a step of a scan is at a singular point, as x * sqrt(x) is at 0, and np.where doesn't mask it"

declare_terms(__name__, MACHINERY)


def rolled(scan: Scan, carry: Arrays, xs: Arrays, constants: Arrays) -> Results:
    """The last carry and the stacked results. The innermost trace among the operands decides how."""
    tracers = [x for x in (*carry, *xs, *constants) if isinstance(x, Traced)]
    for x in tracers:
        x.held()  # a view may have changed its trace
    trace = max((x.owner for x in tracers), key=lambda trace: trace.level, default=the_recorder())
    if trace.differentiates:
        return _in_singles(scan, (carry, xs, constants))
    if isinstance(trace, BatchTrace):
        return _batched(trace, scan, (carry, xs, constants))
    return record_loop(scan, carry, xs, constants)


def _in_singles(scan: Scan, operands: Operands) -> Results:
    """The loop, with float16 held as float32 between its steps. So its cotangents are float32, as on a tape."""
    taken, given = list(map(_halves, operands)), list[list[bool]]()

    def step(*values: Arrays) -> Results:
        carry, y = scan.step(*map(_narrowed, values, taken))
        given[:] = _halves(carry), _halves(y)
        return _singles(carry), _singles(y)

    last, ys = scan_call(Scan(step, scan.how), *map(_singles, operands))
    return _narrowed(last, given[0]), _narrowed(ys, given[1])


def _widened(x: Array, least: type) -> Array:
    dtype = dtype_of(x)
    wide = np.promote_types(dtype, least) if dtype.kind in "fc" else dtype
    return x if wide == dtype else cast(x, wide)


def _singles(xs: Arrays) -> Arrays:
    return [_widened(x, np.float32) for x in xs]


def _halves(xs: Arrays) -> list[bool]:
    return [dtype_of(x) == np.float16 for x in xs]


def _narrowed(xs: Arrays, halves: list[bool]) -> Arrays:
    return [cast(x, np.float16) if half else x for x, half in zip(xs, halves)]


def _rolled_for_rule(scan: Scan, *operands: Arrays) -> Results:
    """The step's own differentiation stands for the one whose rule this is, and is not nested in it."""
    level = max((x.owner.level for group in operands for x in group if isinstance(x, Traced)), default=-1)
    token = running.set(tuple([t for t in running.get() if t.level <= level or not t.differentiates]))
    try:
        return rolled(scan, *operands)
    finally:
        running.reset(token)


@primitive
def scan_call(scan: Scan, carry: Arrays, xs: Arrays, constants: Arrays) -> Results:
    return rolled(scan, carry, xs, constants)


class _Spread(BaseException):
    """A transform has reached a further part of the carry. It is no `Exception`, so that no step can catch it."""


class Reach:
    """The places of the operands that a transform reaches. Those of the carry grow, until a step adds no more."""

    def __init__(self, operands: Operands, reached: Callable[[int, int, Array], bool]) -> None:
        self.places = [[i for i, x in enumerate(group) if reached(g, i, x)] for g, group in enumerate(operands)]
        self.idle: set[int] = set()
        """The places of the carry whose derivative the step hands on as it got it."""

    def settled(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except _Spread as spread:
                if spread.args[0] is not self:
                    raise

    def of(self, operands: Operands) -> list[Arrays]:
        return [_at(group, places) for group, places in zip(operands, self.places)]

    def step(self, scan: Scan, operands: Operands) -> Callable[[list[Arrays]], Results]:
        """The step as a function of the reached operands alone."""

        was_probing = probing.get()

        def partial_step(given: list[Arrays]) -> Results:
            if probing.get() and not was_probing:  # only the whole function can tell whether the convention is right
                the_recorder().abandon(_SINGULAR)
            carry, y = scan.step(*map(_replaced, operands, self.places, given))
            if more := [i for i in _moved_by(given, carry) if i not in self.places[0]]:
                self.places[0] += more
                raise _Spread(self)
            self.idle = {i for i, x in zip(self.places[0], given[0]) if _shares_node(x, carry[i])}
            return carry, y

        return partial_step


def _shares_node(x: Array, y: Array) -> bool:
    return isinstance(x, Traced) and isinstance(y, Traced) and x.held()[1] is y.held()[1] and x.owner is y.owner


def _moved_by(given: list[Arrays], results: Arrays) -> list[int]:
    """The places of the results that depend on the `given` tracers, which are those of one trace."""
    owners = {x.owner for group in given for x in group if isinstance(x, Traced)}
    return [i for i, x in enumerate(results) if isinstance(x, Traced) and x.held()[1] is not None and x.owner in owners]


def _at(values: Sequence[T], places: Iterable[int]) -> list[T]:
    return [values[i] for i in places]


def _replaced(values: Sequence[T], places: Iterable[int], new: Iterable[T]) -> list[T]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(i, x) for i, x in enumerate(values)]


def _dense(x: Array, dx: AnyTangent) -> Array:
    """A tangent in the form in which `jvp` and `vjp` return them, so that a carry keeps its class."""
    return ordinary_leaf(x, None if isinstance(dx, AbstractZero) else dx)


def _opened(trace: BatchTrace, x: Array) -> tuple[Array, Array | None]:
    """The value, and the whole batch if it differs between examples."""
    held = x.held() if isinstance(x, Traced) else None
    return held if held and x.owner is trace else (x, None)


def _batched(trace: BatchTrace, scan: Scan, operands: Operands) -> Results:
    """One loop whose steps each take the whole batch. What all examples share is computed once."""
    held = [[_opened(trace, x) for x in group] for group in operands]
    reach = Reach(operands, lambda g, i, x: held[g][i][1] is not None)
    first, xs, constants = ([value if batch is None else batch for value, batch in group] for group in held)
    xs = _replaced(xs, reach.places[1], [np.swapaxes(x, 0, 1) for x in _at(xs, reach.places[1])])
    count, varying = len(first), list[int]()

    def step(*values: Arrays) -> Results:
        inner = BatchTrace(trace.size)
        given = [list(map(inner.batched, group)) for group in reach.of(values)]
        carry, y = inner.run(lambda: reach.step(scan, values)(given))
        pairs = [_opened(inner, x) for x in carry + y]
        varying[:] = reach.places[0] + [i for i, (_, batch) in enumerate(pairs) if i >= count and batch is not None]
        results = [spread(*pair) if i in varying else pair[0] for i, pair in enumerate(pairs)]
        return results[:count], results[count:]

    def spread(value: Array, batch: Array | None) -> Array:
        return np.broadcast_to(value, (trace.size, *shape_of(value))) if batch is None else batch

    def attempt() -> Results:
        carry = _replaced(first, reach.places[0], [spread(*pair) for pair in _at(held[0], reach.places[0])])
        return rolled(Scan(step, scan.how._replace(python=scan.how.python - {*reach.places[1]})), carry, xs, constants)

    last, ys = reach.settled(attempt)
    results = [
        trace.batched(x if i < count else np.swapaxes(x, 0, 1)) if i in varying else trace.constant(x)
        for i, x in enumerate(last + ys)
    ]
    return results[:count], results[count:]


@frule.register(scan_call, config=HasForwardMode)
def scan_frule(
    config: RuleConfig, tangents: AnyTangent, f: Function, scan: Scan, *operands: Arrays
) -> tuple[Results, AnyTangent]:
    """One loop that carries the tangents beside the values."""
    given = [[part_at(t, (i,)) for i in range(len(group))] for t, group in zip(tangents[2:], operands)]
    reach = Reach(operands, lambda g, i, x: not isinstance(given[g][i], AbstractZero))
    counts, width = [len(group) for group in operands], 0

    def step(*both: Arrays) -> Results:
        nonlocal width
        values = [group[:n] for group, n in zip(both, counts)]
        moved = [group[n:] for group, n in zip(both, counts)]
        (carry, y), (dcarry, dy) = jvp(reach.step(scan, values), (reach.of(values),), (moved,))
        width = len(y)
        return carry + _at(dcarry, reach.places[0]), y + [t for x, t in zip(y, dy) if is_inexact(x)]

    def attempt() -> Results:
        moved = [list(map(_dense, *pair)) for pair in zip(reach.of(operands), reach.of(given))]
        return _rolled_for_rule(Scan(step, scan.how), *(group + more for group, more in zip(operands, moved)))

    both, ys = reach.settled(attempt)
    carry, ys, dys = both[: counts[0]], ys[:width], ys[width:]
    dcarry = _replaced([ZERO] * len(carry), reach.places[0], both[counts[0] :])
    return (carry, ys), (dcarry, _replaced([ZERO] * width, [i for i, y in enumerate(ys) if is_inexact(y)], dys))


@rrule.register(scan_call, config=HasReverseMode)
def scan_rrule(config: HasReverseMode, f: Function, scan: Scan, *operands: Arrays) -> tuple[Results, Pullback]:
    """The loop keeps each step's carry. A second loop goes back, and makes each step again to pull back through it."""
    (first, xs, constants), how = operands, scan.how
    reach = Reach(operands, lambda g, i, x: is_inexact(x) and config.wants(x))  # type: ignore[attr-defined]
    count = len(first)

    def keeping_step(carry: Arrays, x: Arrays, constants: Arrays) -> Results:
        values = carry, x, constants
        following, y = vjp(reach.step(scan, values), reach.of(values))[0]  # its rules and tracers, as on the way back
        return following, carry + y + following * how.may_vary

    last, kept = reach.settled(lambda: _rolled_for_rule(Scan(keeping_step, how), *operands))
    carries, ys = kept[:count], kept[count : len(kept) - count * how.may_vary]
    outcomes = kept[count:] * how.may_vary
    python = {len(xs) + i for i, x in enumerate(first) if type(example_of(x)) in PYTHON_DTYPES}

    def scan_pullback(cotangent: AnyTangent) -> tuple[AnyTangent, ...]:
        dlast, dys = ([part_at(cotangent, (g, i)) for i in range(len(group))] for g, group in enumerate((last, ys)))
        used = [i for i, dy in enumerate(dys) if not isinstance(dy, AbstractZero)]

        def accumulating() -> list[bool]:
            """Which cotangents are sums with a term for each step. Those are made in double precision."""
            return [i in reach.idle for i in reach.places[0]] + [True] * len(reach.places[2])

        def step_back(sums: Arrays, row: Arrays, constants: Arrays) -> Results:
            rest, cut = iter(row), len(reach.places[0])
            x, carry, dy, outcome = ([next(rest) for _ in group] for group in (xs, carries, used, outcomes))
            values = carry, x, constants
            (following, y), pullback = vjp(reach.step(scan, values), reach.of(values))
            if not all(map(_repeats, y + following, outcome)):
                the_recorder().abandon("the step of a scan gives another result when it is run again")
            passed = [ZERO if adds else dx for dx, adds in zip(sums[:cut], accumulating())]
            seeds = _replaced([ZERO] * count, reach.places[0], passed), _replaced([ZERO] * len(y), used, dy)
            mends = count_mends()
            ((dcarry, dx, dconstants),) = pullback(seeds)
            if count_mends() != mends:
                _require_no_steep_carry(pullback, following, reach.places[0], len(y))
            terms = zip(sums, dcarry + dconstants, accumulating())
            return [_dense(total, np.add(total, term)) if adds else term for total, term, adds in terms], dx

        def attempt() -> Results:
            sums = [_dense(last[i], dlast[i]) for i in reach.places[0]]
            sums += [_dense(constants[i], ZERO) for i in reach.places[2]]
            sums = [_widened(dx, np.float64) if adds else dx for dx, adds in zip(sums, accumulating())]
            back = Scan(step_back, how._replace(reverse=not how.reverse, python=how.python | python))
            return rolled(back, sums, xs + carries + _at(dys, used) + outcomes, constants)

        sums, dxs = reach.settled(attempt)
        cut = len(reach.places[0])
        found = zip(operands, reach.places, (sums[:cut], dxs, sums[cut:]))
        return NO_TANGENT, NO_TANGENT, *(_replaced([ZERO] * len(group), at, new) for group, at, new in found)

    return (last, ys), scan_pullback


def _require_no_steep_carry(pullback: Function, carry: Arrays, places: list[int], count: int) -> None:
    """A step takes the zeros of its cotangent for strong ones, but those of the carry may have been computed."""
    generic = [
        generic_vector(math.prod(shape_of(x))).reshape(shape_of(x)).astype(dtype_of(x)) for x in _at(carry, places)
    ]
    slopes = pullback((_replaced([ZERO] * len(carry), places, generic), [ZERO] * count))
    if any(anywhere(~np.isfinite(ignore_derivatives(slope))) for _, slope in leaves(slopes)):
        the_recorder().abandon(_SINGULAR)


def _repeats(now: Array, before: Array) -> bool:
    """Whether a step has given the same result again, but for rounding."""
    if not is_inexact(now):
        return bool(np.all(now == before))
    rounding = np.sqrt(np.finfo(dtype_of(now)).eps) * (np.abs(before) + np.abs(now) + np.finfo(dtype_of(now)).eps)
    return not np.any(np.abs(now - before) > rounding)
