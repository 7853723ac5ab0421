"""Deriving one direction of a rule from the other.

A pushforward is linear in its tangents and a pullback is its adjoint, so each is the other's reverse-mode derivative.
That derivative is taken near ones, not zeros, where a rule may take a short cut or a strong zero may hide a term.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arrays import is_inexact, plain, tangent_dtype
from .compute_guard import NotLazyError
from .config import RuleConfig, default_config
from .errors import DifferentiationError, MissingDerivativeError, RuleError, user_line
from .parameters import Arguments, Keywords
from .projection import is_zero, project
from .rule import LeftOut, Match
from .spelling import Function
from .tangent import part_at, tangent_from_parts, zeros_for
from .thunks import unthunk
from .trees import Path, leaves
from .vectors import generic_vector
from .zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent, Symbolic


class UntraceableRuleError(RuleError):
    """A rule gives first derivatives in its own direction only, because its formula can't itself be differentiated."""


@contextlib.contextmanager
def tracing(match: Match) -> Iterator[None]:
    """Explain a failure to trace the rule's own formula."""
    try:
        yield
    except (MissingDerivativeError, RuleError, NotLazyError):
        raise
    except (TypeError, ValueError) as error:
        raise untraceable(match, error) from error


def untraceable(match: Match, error: Exception) -> UntraceableRuleError:
    cause = error.__cause__ if isinstance(error.__cause__, DifferentiationError) else error
    return UntraceableRuleError(
        f"{match.rule} can't be traced, which the other direction and higher orders need, at {user_line()}.\n"
        f"It raised {type(cause).__name__}: {str(cause).splitlines()[0] if str(cause) else ''}\n"
        "Move the part of the pullback (or frule) that leaves NumPy into a primitive with a rule of its own:\n\n"
        "    @chainrules.primitive\n"
        "    def f_adjoint(x, dy): ...  # the compiled call\n\n"
        "    @chainrules.rrule.register(f_adjoint)\n"
        "    def f_adjoint_rrule(f, x, dy): ...\n"
    )


def project_input(match: Match, index: int, x: Any, dx: Any, stated: bool = False) -> Any:
    """The forced, projected cotangent of one input. One that doesn't fit is the rule's fault."""
    dx = unthunk(dx)
    try:
        return project(x, dx, (), stated)
    except DifferentiationError:
        raise
    except (TypeError, ValueError) as error:
        raise match.malformed(str(error), index) from None


def project_output(match: Match, y: Any, dy: Any) -> Any:
    dy = unthunk(dy)
    try:
        return project(y, dy)
    except DifferentiationError:
        raise
    except (TypeError, ValueError) as error:
        raise match.malformed(f"its tangent doesn't fit its value: {error}") from None


def _ones(x: Any) -> Any:
    return zeros_for(x) + 1 if hasattr(plain(x), "__array_function__") or np.isscalar(plain(x)) else x


def _seed(match: Match, x: Any) -> Any:
    """Unequal entries for a user's rule: a softmax cancels equal ones, and the rounding would look nonlinear."""
    if match.rule.shipped or type(plain(x)) is not np.ndarray:
        return _ones(x)
    seed = zeros_for(x)
    seed[...] = generic_vector(seed.size).reshape(seed.shape)
    return seed


def _needed(t: Any) -> Any:
    if isinstance(t, NotImplementedTangent):
        t.fail()
    return t


def push_by_transposing(
    match: Match, config: RuleConfig | None, tangents: Arguments, f: Function, args: Arguments, kwargs: Keywords
) -> tuple[Any, Any]:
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
    with tracing(match):
        pulled, transpose = default_config().rrule_of_arguments(pull, *seeds)
    pushed = transpose([ZERO if isinstance(p, Symbolic) else t for p, t in zip(pulled, directions)])
    _require_linear(match, zip(pulled, directions), zip(seeds, pushed))
    if not match.rule.shipped and all(isinstance(p, (np.ndarray, np.generic, Symbolic)) for p in pulled):
        _require_odd(match, pulled, pull(*(-seed for seed in seeds)))
    return y, tangent_from_parts(y, dict(zip(outputs, pushed)))


def pull_by_transposing(
    match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
) -> tuple[Any, Any]:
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

    def push(*parts: Any) -> Any:
        y, dy = match.rule.forward(match, config, tuple(by_input(parts)), f, args, kwargs)
        results.append(y)
        dy = project_output(match, y, dy)
        return [_needed(part_at(dy, path)) for path, leaf in leaves(y) if is_inexact(leaf)]

    with tracing(match):
        pushed, transpose = default_config().rrule_of_arguments(push, *seeds.values())
    (y,) = results

    def transposed_pullback(dy: Any) -> list[Any]:
        parts = [part_at(dy, path) for path, leaf in leaves(y) if is_inexact(leaf)]
        pulled = transpose([ZERO if isinstance(p, Symbolic) else part for p, part in zip(pushed, parts)])
        _require_linear(match, zip(pushed, parts), zip(seeds.values(), pulled))
        entries = by_input(pulled)
        return [
            t if type(place) is int else LeftOut(match, i)
            for i, (t, place) in enumerate(zip(entries, match.layout.places))
        ]

    return y, transposed_pullback


def _require_linear(match: Match, one_side: Any, other_side: Any) -> None:
    """<L 1, t> = <1, L* t> holds if L is linear. A pullback that clips, say, has no other direction."""
    totals, scale, eps, traced = [], 0.0, 0.0, False
    for pairs in (one_side, other_side):
        total = 0.0
        for a, b in pairs:
            if isinstance(a, Symbolic) or isinstance(b, Symbolic):
                continue
            a, b, traced = plain(a), plain(b), pairs is other_side
            if not all(isinstance(v, (np.ndarray, np.generic, float, int, complex)) for v in (a, b)):
                return
            with np.errstate(all="ignore"):
                total += float(np.real(np.vdot(a, b)))
                scale += float(np.linalg.norm(np.ravel(a))) * float(np.linalg.norm(np.ravel(b)))
            eps = max(eps, float(np.finfo(np.result_type(a, b, 1.0)).eps))
        totals.append(total)
    tolerance = max(eps**0.5, 1e-4)
    if abs(totals[0] - totals[1]) > tolerance * scale and (not traced or _is_more_than_rounding(totals, eps)):
        raise _not_linear(match)


def _require_odd(match: Match, at_seeds: list[Any], at_opposite: list[Any]) -> None:
    """`abs(dy)` and `maximum(dy, 0)` pass the test above, because they are linear on each side of zero."""
    for a, b in zip(at_seeds, at_opposite):
        if isinstance(a, (np.ndarray, np.generic)) and isinstance(b, (np.ndarray, np.generic)):
            with np.errstate(all="ignore"):
                if np.linalg.norm(np.ravel(np.add(a, b))) > 1e-2 * np.linalg.norm(np.ravel(np.subtract(a, b))):
                    raise _not_linear(match)


def _not_linear(match: Match) -> UntraceableRuleError:
    return UntraceableRuleError(
        f"{match.rule} is not linear in its tangent, or hides it from tracing, so its other direction can't be "
        f"derived, at {user_line()}.\nRegister that direction too."
    )


def _is_more_than_rounding(totals: list[float], eps: float) -> bool:
    """Both sides can be pure cancellation, as for a softmax at ones; then they are tiny beside the seeds."""
    return max(map(abs, totals)) > eps**0.5
