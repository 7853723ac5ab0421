"""Faults of an author's rule that show only when it is traced, or when its pullback is called again.

Each check is made once for a rule, at the first call that can settle it.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import math
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from ..core.accumulation import copy_tangent
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.strong_zero import checked_later
from ..core.authoring.untraceable import UntraceableRuleError, untraceable
from ..core.authoring.written import WrittenRule
from ..core.dispatch.config import default_config
from ..core.dispatch.interception import ATOMS, traced_in
from ..core.dispatch.rule import REVERSE, Match, Rule, rule_runner
from ..core.errors import DifferentiationError, RuleError, user_line
from ..core.projection import materialize, project
from ..core.tangent import Tangent, part_at, structural, tangent_from_parts
from ..core.thunks import Thunk, unthunk
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.arrays import deferred_kind, dtype_of, example_of, generic_vector, is_inexact, shape_of
from ..core.values.trees import Path, leaves, map_leaves, search
from ..core.zeros import ZERO, Symbolic
from ..tracing.inputs import private_copy
from ..tracing.reruns import agree, largest
from ..tracing.running import running, running_traces
from ..tracing.traced import Traced
from .saved_state import SavedState, generators_of
from .singular.masks import is_dense, shifted
from .singular.probe import probing

_traceable: weakref.WeakSet[Rule] = weakref.WeakSet()
_traceable_in: weakref.WeakKeyDictionary[Rule, set[Path]] = weakref.WeakKeyDictionary()
"""For a rule that may read saved values, the inputs in which it has been found to hide none."""
_UNSEEN = "it uses values that tracing doesn't see, such as those that the body saved. Compute them in the rule"
_repeatable: weakref.WeakSet[Rule] = weakref.WeakSet()


def generic(x: Array) -> Array:
    """A tangent of `x` with unequal entries."""
    entries = generic_vector(math.prod(shape_of(x))).reshape(shape_of(x))
    return (entries * (1 + 0.7j if dtype_of(x).kind == "c" else 1)).astype(dtype_of(x))[()]


def generic_step(x: Array) -> Array:
    """Likewise, with each entry about as large as that of `x`, or as 1 at a zero."""
    return generic(x) * np.where(x == 0, 1, abs(x)).astype(dtype_of(x))[()]


def dense_floats(x: Value) -> dict[Path, Array]:
    return {path: leaf for path, leaf in leaves(x) if is_inexact(leaf) and is_dense(leaf)}


def _inner(tangent: AnyTangent, weights: dict[Path, Array]) -> Array:
    """The real inner product of a tangent, or of a value, with the weights."""
    parts = ((part_at(tangent, path), w) for path, w in weights.items())
    return sum((np.sum(np.real(part * np.conj(w))) for part, w in parts if not isinstance(part, Symbolic)), 0.0)


class Line:
    """A rule's value and derivative, each reduced to a number, as the `moving` inputs go along one direction."""

    def __init__(
        self, match: Match, f: Function, inputs: Arguments, keywords: Keywords, moving: Collection[Path]
    ) -> None:
        self.match, self.f, self.keywords = match, f, tuple(keywords)
        self.inputs = map_leaves(lambda path, x: example_of(x), inputs)
        self.generators = generators_of(match.rule, f, self.inputs)
        floats = {path: x for path, x in dense_floats(self.inputs).items() if path in moving}
        self.eps = max((float(np.finfo(dtype_of(x)).eps) for x in floats.values()), default=0.0)
        self.direction = self.tangents = {path: generic_step(x) for path, x in floats.items()}
        """Where the inputs go, and the direction of the derivative. They differ for a mixed derivative."""

    def along(self, paths: Collection[Path], step: Function = generic_step) -> Line:
        """The same two numbers, as other inputs move."""
        line = copy.copy(self)
        line.direction = {path: step(x) for path, x in dense_floats(self.inputs).items() if path in paths}
        return line

    def _at(self, t: Array) -> tuple[Arguments, Arguments, Keywords]:
        """The inputs; and the same as arguments and keywords."""

        def moved(path: Path, x: Value) -> Value:
            if path in self.direction:
                return shifted(x, t * self.direction[path])
            return x.copy() if isinstance(x, np.ndarray) else private_copy(x)

        inputs = map_leaves(moved, self.inputs)
        count = len(inputs) - len(self.keywords)
        return inputs, inputs[:count], dict(zip(self.keywords, inputs[count:]))

    def plain(self, t: Array) -> Value:
        """The result of the function itself."""
        _, args, kwargs = self._at(t)
        try:
            return self.f(*args, **kwargs)
        finally:
            self.generators.undo()

    def run(self, t: Array) -> tuple[Value, Value, Arguments]:
        """The result, its pullback or tangent, and the inputs. Each run draws the same random numbers."""
        rule, (inputs, args, kwargs) = self.match.rule, self._at(t)
        try:
            if REVERSE in rule.directions:
                return *rule.reverse(self.match, None, self.f, args, kwargs), inputs
            tangents = tuple(tangent_from_parts(inputs, copy.deepcopy(self.tangents)))
            return *rule.forward(self.match, None, tangents, self.f, args, kwargs), inputs
        finally:
            self.generators.undo()

    def __call__(self, t: Array) -> tuple[Array, Array]:
        y, derivative, inputs = self.run(t)
        weights = {path: generic(x) for path, x in dense_floats(y).items()}
        value = _inner(structural(y), weights)
        if REVERSE not in self.match.rule.directions:
            return value, _inner(project(y, unthunk(derivative)), weights)
        entries = derivative(tangent_from_parts(y, copy.deepcopy(weights)))
        used = {path[0] for path in self.tangents}
        found = [project(x, unthunk(dx)) if i in used else ZERO for i, (x, dx) in enumerate(zip(inputs, entries))]
        return value, _inner(Tangent(tuple, *found), self.tangents)


def in_isolation(trial: Function, *args: Value) -> Any:
    """`trial(*args)`, unseen by the traces that are running."""
    context = contextvars.copy_context()
    for variable, value in ((running, ()), (rule_runner, None), (checked_later, False), (probing, True)):
        context.run(variable.set, value)  # type: ignore[arg-type]
    with contextlib.ExitStack() as stack:
        for trace in running_traces():
            if trace.records:
                stack.enter_context(trace.suspended(always_replayed=True))  # type: ignore[attr-defined]
        return context.run(np.errstate(all="ignore")(trial), *args)


def require_traceable(match: Match, f: Function, args: Arguments, kwargs: Keywords, moving: Collection[Path]) -> None:
    """An outer differentiation is about to trace the rule. Raise if that would miss some of what it depends on."""
    rule, inputs = match.rule, (*args, *kwargs.values())
    if rule in _traceable or type(rule) not in (WrittenRule, ScalarRule) or deferred_kind(search(inputs, ATOMS)):
        return
    if any(isinstance(x, Traced) and x.owner.differentiates for x in traced_in(inputs)):
        paths = {*moving, *(path for path, x in leaves(inputs) if _is_differentiated(x))}
        if not paths <= _traceable_in.get(rule, set()):
            in_isolation(_require_nothing_hidden, Line(match, f, inputs, kwargs, moving), paths)


def _is_differentiated(x: Value) -> bool:
    return isinstance(x, Traced) and (x.node is not None if x.owner.differentiates else _is_differentiated(x.primal))


def _require_nothing_hidden(call: Line, paths: set[Path]) -> None:
    """Most rules have the benefit of the doubt. One that reads floats which the body saved must be shown right."""
    rule = call.match.rule
    state = SavedState(rule, call.f, call.inputs)
    centre, traced = _at_point(call)
    if np.isnan(traced).all():
        return
    value, slope = centre
    size = abs(slope) + abs(traced[0])
    if abs(traced[0] - slope) > call.eps ** (1 / 4) * size + call.eps**0.75 * abs(value) and not _is_identity(call):
        raise _hidden(call.match, "its value doesn't have the derivative that it states. Get the value by calling `f`")
    is_settled = _passes_roughly(call, centre, traced)
    state.compare(vars(rule).get("implementation"))
    if state.reads_floats():
        is_settled = _confirm(call, paths)
    elif is_settled and state.is_suspect and paths != call.tangents.keys():
        mixed = call.along(paths)
        is_settled = _passes_roughly(mixed, *_at_point(mixed))
    if is_settled and state.is_suspect:
        _traceable_in.setdefault(rule, set()).update(paths)
    elif is_settled:
        _traceable.add(rule)


def _at_point(call: Line) -> tuple[NDArray, NDArray]:
    """The call's two numbers and their traced derivatives. They are NaN if it fails, as the real call then will."""
    failed = np.full(2, np.nan)
    try:
        centre = np.array(call(np.float64(0)), float)
    except Exception:
        return failed, failed
    traced = _slopes(call)
    return centre, failed if traced is None else traced


def _differences(call: Line, centre: NDArray, step: float) -> tuple[NDArray, NDArray]:
    """The derivatives of the call's two numbers, and bounds on their errors, which are large at a kink."""
    try:
        far, far_left, near, near_left = (np.array(call(np.float64(step / n)), float) for n in (1, -1, 3, -3))
    except Exception:  # the edge of its domain, say
        return np.zeros(2), np.full(2, np.nan)
    coarse, fine = (far - far_left) / (2 * step), (near - near_left) / (2 * step / 3)
    corner = abs(9 * (near + near_left) - (far + far_left) - 16 * centre) / (2 * step)
    return fine, 10 * (abs(coarse - fine) + corner) + 100 * call.eps * abs(centre) / step


def _passes_roughly(call: Line, centre: NDArray, traced: NDArray) -> bool:
    """Raise for a gross mismatch. Returns whether one would have shown."""
    fine, error = _differences(call, centre, call.eps ** (1 / 4))
    error += 3e-3 * abs(fine) + call.eps**0.5 * abs(centre[1])
    if not abs(fine[0] - traced[0]) <= error[0] or not np.isfinite(error[1] + traced[1]):
        return False  # a surrogate, such as a straight-through estimator, or a kink: differences say nothing here
    if abs(traced[1] - fine[1]) > error[1]:
        raise _hidden(call.match, _UNSEEN)
    return bool(abs(fine[1]) > error[1] or not (fine[1] or traced[1]))


def _confirm(call: Line, paths: set[Path]) -> bool:
    """Raise unless the best of several differences agrees. Returns False if the rule is just flat here."""
    for line in (call.along(paths), call.along(paths, np.copy)):  # scaling keeps a matrix symmetric
        centre, traced = _at_point(line)
        found = [_differences(line, centre, step) for step in (1e-2, 1e-4, call.eps**0.45)]
        error, fine = min(((error[1], fine[1]) for fine, error in found if np.isfinite(error[1])), default=(np.nan, 0))
        size = max(abs(fine), abs(traced[1]))
        if abs(traced[1] - fine) > error + call.eps**0.35 * size:
            break
        if error < 0.1 * size or error + size <= max(call.eps**0.5, 3e4 * call.eps) * abs(centre[1]):
            return bool(error < 0.1 * size)
    raise _hidden(call.match, _UNSEEN)


def _is_identity(call: Line) -> bool:
    """Whether the result is made of the arguments themselves. Its rule then only steers the cotangent, by design."""
    y, _, inputs = call.run(np.float64(call.eps**0.25))
    given = dense_floats(inputs).values()
    return all(any(np.array_equal(part, x) for x in given) for part in dense_floats(y).values())


def _slopes(call: Line) -> NDArray | None:
    """The derivatives of the call's two numbers, as the engine finds them."""
    engine, zero = default_config(), np.float64(0)
    try:
        _, pullback = engine.rrule_of_arguments(lambda t: np.stack([x + 0 * t for x in call(t)]), zero)
        return np.array([materialize(pullback(unit)[0], zero) for unit in np.eye(2)])
    except DifferentiationError:  # the real call says more, if it fails too
        return None
    except Exception as error:  # it runs on plain values, so compiled code has refused a tracer
        raise untraceable(call.match, error) from error


def _hidden(match: Match, why: str) -> RuleError:
    return UntraceableRuleError(
        f"{match.rule} can't be traced, which higher orders need, at {user_line()}: {why}.\n"
        "A part that leaves NumPy must be a primitive with a rule of its own."
    )


def on_own_tangent(match: Match, f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """An frule applies its function to the tangent. That is linear, and only its body can give the transpose."""
    try:
        return f.body(*args, **kwargs)  # type: ignore[attr-defined]
    except Exception as error:
        raise UntraceableRuleError(
            f"{match.rule} calls its own function on the tangent, and reverse mode needs the transpose of that call, "
            f"at {user_line()}. The body can't be traced to find it.\nGive it a chainrules.linear_rule, or an rrule."
        ) from error


def repeatable(match: Match, pullback: Function) -> Function:
    """`pullback`, made to raise at its second call if its first has used up something that it needs."""
    return pullback if match.rule in _repeatable else _Repeatable(match, pullback)


class _Repeatable:
    def __init__(self, match: Match, pullback: Function) -> None:
        self.match, self.pullback = match, pullback
        self.first: AnyTangent = None
        self.results: dict[int, AnyTangent] = {}
        """Copies of the entries of the first result, as far as they were asked for."""

    def __call__(self, dy: AnyTangent) -> Any:
        if self.match.rule in _repeatable or traced_in((dy,)):
            return self.pullback(dy)
        if self.first is not None:
            self._require_same()
            return self.pullback(dy)
        self.first = copy_tangent(dy)
        entries = self.pullback(dy)
        if not isinstance(entries, (tuple, list)):
            return entries
        return tuple(self._noted(i, dx) for i, dx in enumerate(entries))

    def _noted(self, i: int, dx: AnyTangent) -> AnyTangent:
        if type(dx) is Thunk:
            return Thunk(lambda: self._noted(i, unthunk(dx)))
        if type(dx) is np.ndarray or isinstance(dx, (float, np.inexact)):
            self.results[i] = copy.copy(dx)
        return dx

    def _require_same(self) -> None:
        """A unit cotangent may leave a buffer as it is, so another is pulled back in between."""
        other = self.pullback(copy_tangent(self.first) * 1.5)
        for i in self.results:
            unthunk(other[i])
        again = self.pullback(copy_tangent(self.first))
        for i, before in self.results.items():
            if not agree(unthunk(again[i]), before, 0, 1e-3 * largest(before)):
                raise RuleError(
                    f"the pullback of {self.match.rule} gave another result when it was called again, at "
                    f"{user_line()}.\nIt must not use up what it holds: write to a copy of its buffer."
                )
        if any(map(largest, self.results.values())):
            _repeatable.add(self.match.rule)
