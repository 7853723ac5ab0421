"""Deriving one direction of a rule from the other.

A pushforward is linear in its tangents and a pullback is its adjoint, so each is the other's reverse-mode derivative.
That derivative is the same at every tangent. It is taken at a seed near 1, because at 0 a rule may take a short cut,
or a strong zero may hide a term.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ..core.authoring.overrides import as_constant
from ..core.authoring.untraceable import UntraceableRuleError, untraceable
from ..core.dispatch.config import RuleConfig
from ..core.dispatch.interception import traced_in
from ..core.dispatch.rule import LeftOut, Match
from ..core.dispatch.rule_results import project_input, project_output
from ..core.errors import ArrayKindError, MissingDerivativeError, RuleError, user_line
from ..core.projection import is_zero
from ..core.tangent import part_at, tangent_from_parts, zeros_for
from ..core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import example_of, generic_vector, is_inexact, numbers_of, tangent_dtype
from ..core.values.trees import Path, leaves
from ..core.zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent, Symbolic
from .passes import Tape

Pairs = Iterable[tuple[Any, Any]]


def _pullback(f: Function, seeds: Collection[Array]) -> tuple[Value, Function]:
    tape = Tape(f, list(seeds))
    return tape.y, tape.tangents


def _traced(match: Match, f: Function, seeds: Collection[Any], inputs: Arguments) -> tuple[Any, Function]:
    """The value and pullback of `f`, which runs the rule's own formula on the `seeds`."""
    try:
        return _pullback(f, seeds)
    except (MissingDerivativeError, RuleError, ArrayKindError):
        raise
    except Exception as error:  # compiled code has errors of its own for a tracer
        failure = error
    if not traced_in(inputs):
        f(*seeds)  # if it fails untraced too, as for a singular matrix, that error is the one to show
    raise untraceable(match, failure) from failure


def _seed(match: Match, x: Value) -> AnyTangent:
    """The tangent of `x` at which to trace the rule.

    A user's rule gets unequal entries: a softmax cancels equal ones, and the rounding left over would look nonlinear.
    """
    if match.rule.traceable or type(example_of(x)) is not np.ndarray:
        return zeros_for(x) + 1 if hasattr(example_of(x), "__array_function__") or np.isscalar(example_of(x)) else x
    seed = zeros_for(x)
    seed[...] = generic_vector(seed.size).reshape(seed.shape)
    return seed


def _is_plain_or_batched(t: AnyTangent) -> bool:
    return isinstance(example_of(t), (np.ndarray, np.generic, Symbolic)) and as_constant(t) is t


def _needed(t: AnyTangent) -> AnyTangent:
    """`t`, unless it is `not_implemented`, which raises."""
    if isinstance(t, NotImplementedTangent):
        t.fail()
    return t


def push_by_transposing(
    match: Match, config: RuleConfig | None, tangents: Arguments, f: Function, args: Arguments, kwargs: Keywords
) -> tuple[Any, Any]:
    """`(y, dy)` from a rule that has only a pullback."""
    y, pullback = match.rule.reverse(match, config, f, args, kwargs)
    inputs = (*args, *kwargs.values())
    outputs = {path: leaf for path, leaf in leaves(y) if is_inexact(leaf) or (not path and tangent_dtype(leaf))}
    moving = {
        i: {path: part for path, _ in leaves(x) if not isinstance(part := _needed(part_at(t, path)), AbstractZero)}
        for i, (x, t) in enumerate(zip(inputs, tangents))
        if not is_zero(t)
    }
    if not outputs or not moving:
        return y, ZERO if outputs else NO_TANGENT

    def pull(*parts: Any) -> list[Any]:
        entries = pullback(tangent_from_parts(y, dict(zip(outputs, parts))))
        projected = {i: project_input(match, i, inputs[i], entries[i]) for i in moving}
        return [_needed(part_at(projected[i], path)) for i in moving for path in moving[i]]

    directions = [part for parts in moving.values() for part in parts.values()]
    seeds = [_seed(match, leaf) for leaf in outputs.values()]
    pulled, transpose = _traced(match, pull, seeds, inputs)
    pushed = transpose([ZERO if isinstance(p, Symbolic) else t for p, t in zip(pulled, directions)])
    _require_linear(match, zip(pulled, directions), zip(seeds, pushed))
    if not match.rule.traceable and all(map(_is_plain_or_batched, pulled)):
        _require_odd(match, pulled, pull(*(-seed for seed in seeds)))
    return y, tangent_from_parts(y, dict(zip(outputs, pushed)))


def pull_by_transposing(
    match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
) -> tuple[Any, Any]:
    """`(y, pullback)` from a rule that has only a pushforward."""
    inputs = (*args, *kwargs.values())
    wanted = getattr(config, "wants", lambda leaf: True)
    seeds: dict[tuple[int, Path], Any] = {
        (i, path): _seed(match, leaf)
        for i, x in enumerate(inputs)
        if type(match.layout.places[i]) is int
        for path, leaf in leaves(x)
        if is_inexact(leaf) and wanted(leaf)
    }
    results = []

    def by_input(parts: Any) -> list[Any]:
        grouped: list[dict[Path, Any]] = [{} for _ in inputs]
        for (i, path), part in zip(seeds, parts):
            grouped[i][path] = part
        return [tangent_from_parts(x, found) for x, found in zip(inputs, grouped)]

    def push(*parts: Any) -> AnyTangent:
        for part in traced_in(parts):
            part.owner.transposed = match.rule
        y, dy = match.rule.forward(match, config, tuple(by_input(parts)), f, args, kwargs)
        results.append(y)
        dy = project_output(match, y, dy)
        return [_needed(part_at(dy, path)) for path, leaf in leaves(y) if is_inexact(leaf)]

    pushed, transpose = _traced(match, push, seeds.values(), inputs)
    y = results[0]  # a rule that makes object arrays is run again, to check it

    def transposed_pullback(dy: AnyTangent) -> list[Any]:
        parts = [part_at(dy, path) for path, leaf in leaves(y) if is_inexact(leaf)]
        pulled = transpose([ZERO if isinstance(p, Symbolic) else part for p, part in zip(pushed, parts)])
        _require_linear(match, zip(pushed, parts), zip(seeds.values(), pulled))
        entries = by_input(pulled)
        return [
            t if type(place) is int else LeftOut(match, i)
            for i, (t, place) in enumerate(zip(entries, match.layout.places))
        ]

    return y, transposed_pullback


def _require_linear(match: Match, written: Pairs, derived: Pairs) -> None:
    """Test <L seed, t> = <seed, L* t>, which holds if the `written` map L is linear. One that clips, say, is not."""
    scale: Any = np.float64(0)
    totals, eps, traced = [], 0.0, False
    for pairs in (written, derived):
        total = np.float64(0)
        for a, b in pairs:
            if isinstance(a, Symbolic) or isinstance(b, Symbolic):
                continue
            a, b, traced = as_constant(a), as_constant(b), pairs is derived
            if not all(isinstance(example_of(v), (np.ndarray, np.generic, float, int, complex)) for v in (a, b)):
                return
            with np.errstate(all="ignore"):
                total = total + np.real(np.vdot(a, b))
                scale = scale + np.linalg.norm(np.ravel(a)) * np.linalg.norm(np.ravel(b))
            eps = max(eps, float(np.finfo(np.result_type(a, b, 1.0)).eps))
        totals.append(total)
    # Both sides can be pure cancellation, as for a softmax. That is no fault, provided that tracing found a term.
    with np.errstate(all="ignore"):
        beyond_rounding = (np.maximum(abs(totals[0]), abs(totals[1])) > eps**0.5) | (not traced)
        differ = abs(totals[0] - totals[1]) > max(eps**0.5, 1e-4) * scale
    if np.any(numbers_of(differ & beyond_rounding)):  # in any example of a batch
        raise _not_linear(match)


def _require_odd(match: Match, at_seeds: list[Any], at_opposite: list[Any]) -> None:
    """`abs(dy)` and `maximum(dy, 0)` pass the test above, because they are linear on each side of zero."""
    for a, b in zip(at_seeds, at_opposite):
        if all(isinstance(example_of(v), (np.ndarray, np.generic)) for v in (a, b)):
            a, b = as_constant(a), as_constant(b)
            with np.errstate(all="ignore"):
                if np.any(numbers_of(np.linalg.norm(np.ravel(a + b)) > 1e-2 * np.linalg.norm(np.ravel(a - b)))):
                    raise _not_linear(match)


def _not_linear(match: Match) -> UntraceableRuleError:
    return UntraceableRuleError(
        f"{match.rule} is not linear in its tangent, or hides it from tracing, so its other direction can't be "
        f"derived, at {user_line()}.\nRegister that direction too."
    )
