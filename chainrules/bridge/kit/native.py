"""A call whose body and rule see the engine's own arrays. The engine gives whatever the rule itself doesn't."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ...core.authoring.linear import LinearRule
from ...core.authoring.scalar import ScalarRule
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.rule import FORWARD, REVERSE, LeftOut, Match
from ...core.dispatch.rule_results import project_output
from ...core.tangent import part_at, tangent_from_parts
from ...core.thunks import Thunk, unthunk
from ...core.unbroadcasting import unbroadcast
from ...core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import Spec, is_inexact
from ...core.values.trees import Path
from ...core.zeros import NO_TANGENT, ZERO, Symbolic
from ...tracing.templates import extract
from . import reruns, residuals
from .call import Call, needed
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts

if TYPE_CHECKING:
    from .native_bridge import NativeBridge


class NativeCall(Call):
    """`matches` has the rule for each direction. A body that is not `native` still gives the value in NumPy."""

    native = True

    def __init__(self, f: Primitive[..., Any], engine: NativeBridge, matches: dict[str, Match]) -> None:
        super().__init__(f, engine)
        self.engine, self.matches = engine, matches

    def apply(self, xs: Arrays) -> list[Array]:
        if self.f.native:
            args, kwargs = self.fill(xs)
            return self._split(self.f.body(*args, **kwargs))
        args, kwargs = self.fill(list(map(self.engine.detach, xs)))
        return self._split(self.engine.call_in_numpy(self.f, args, kwargs))

    def _split(self, y: Value) -> list[Array]:
        ys: list[Array] = []
        self.note_result(*extract(y, lambda leaf: self.engine.owns(leaf) or is_inexact(leaf), ys))
        return [y if self.engine.owns(y) else self.engine.xp.asarray(y) for y in ys]

    def in_scope(self, compute: Function, *args: Value) -> Value:
        with self.engine.resumed(self.context):
            return super().in_scope(compute, *args)

    def run(self, compute: Flat, xs: Arrays) -> list[Array]:
        return self.in_scope(compute, xs)

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Array]:
        self.verify()
        return self.in_scope(pullback, dict(zip(given, dys)), wanted)

    def residuals_under(self, key: Array) -> residuals.Residuals | None:
        numbers = self.engine.numbers(key) if self.engine.owns(key) else key
        return None if numbers is None else residuals.find(numbers)

    def witness(self, op: Operation, xs: Arrays, ys: Arrays, is_repeat: bool) -> Arrays:
        return list(map(self.engine.detach, ys))  # to read them now would wait for the device

    def reproduces(self, digests: Arrays, ys: Arrays) -> bool:
        pairs = [(self.engine.numbers(old), self.engine.numbers(new)) for old, new in zip(digests, ys)]
        return all(reruns.agree(*map(reruns.digests, zip(pair))) for pair in pairs if all(x is not None for x in pair))

    def map(self, apply: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[Array]:
        def with_engines_key(xs: Arrays) -> list[Array]:
            return [y if self.engine.owns(y) else self.engine.xp.asarray(residuals.blank()) for y in apply(xs)]

        return self.engine.vmap(with_engines_key, batched, xs, size, axis_name)

    def match_for(self, inputs: Sequence[Spec]) -> Match:
        return self.matches[REVERSE]

    def _match(self, direction: str, xs: Arrays) -> tuple[Any, Arguments, Keywords]:
        return self.matches[direction], *self.fill(xs)

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        engine = self.engine
        if op is not self:
            return engine.reverse(op.apply, xs, wanted)
        match, args, kwargs = self._match(REVERSE, xs)
        if REVERSE not in match.rule.directions:
            return self._by_transposing(xs, wanted)
        if isinstance(match.rule, ScalarRule):
            y = self.f(*args, **kwargs)
            pull = functools.partial(self._scalar_pullback, match, args, kwargs, y)
        else:
            y, pull = match.rule.reverse(match, engine, self.f, args, kwargs)
        ys = self._split(y)

        def pullback(dys: Parts, wanted: Indices) -> list[Array]:
            floats = {path: dys.get(k, ZERO) for k, path in enumerate(self.paths or ()) if engine.is_float(ys[k])}
            dxs = self.gather(match, (*args, *kwargs.values()), pull(tangent_from_parts(y, floats)), wanted)
            return [engine.dense(dx, xs[n]) for n, dx in zip(wanted, dxs)]

        return ys, pullback

    def _by_transposing(self, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        """`reverse` for a function that has only an frule: the engine's pullback of its pushforward."""

        def push(dxs: Arrays) -> list[Array]:
            ys, dys = self._by_frule(xs, dict(zip(wanted, dxs)))
            return [*dys, *ys]

        seeds = [self.engine.xp.ones_like(xs[n]) for n in wanted]
        both, pull = self.engine.reverse(push, seeds, tuple(range(len(wanted))))
        return both[len(both) // 2 :], lambda dys, results: pull(dys, tuple(map(wanted.index, results)))

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Array], list[Array]]:
        rule = self.matches[FORWARD].rule
        if op is self and FORWARD in rule.directions and not isinstance(rule, LinearRule):
            ys, dys = self._by_frule(xs, tangents)
            return ys, [dys[k] for k in results]
        ys, pullback = self.reverse(op, xs, tuple(tangents))
        return ys, self.engine.transposed(ys, pullback, tangents, results)

    def _by_frule(self, xs: Arrays, moving: Parts) -> tuple[list[Array], list[Array]]:
        match, args, kwargs = self._match(FORWARD, xs)
        parts: list[dict[Path, AnyTangent]] = [{} for _ in self.template]
        for n, (i, path) in enumerate(self.places):
            if self.engine.is_float(xs[n]):
                parts[i][path] = moving.get(n, ZERO)
        tangents = tuple(map(tangent_from_parts, (*args, *kwargs.values()), parts))
        if isinstance(match.rule, ScalarRule):
            y = self.f(*args, **kwargs)
            dy = self._scalar_pushforward(match, args, kwargs, y, tangents)
        else:
            y, dy = match.rule.forward(match, self.engine, tangents, self.f, args, kwargs)
        ys, dys = self._split(y), nonzero_parts(project_output(match, y, dy), self.paths or ())
        return ys, [self.engine.dense(dys.get(k), y) for k, y in enumerate(ys)]

    # A scalar_rule's own methods compute in NumPy. These three apply its partials in the engine.

    def _partial(self, match: Any, args: Arguments, kwargs: Keywords, y: Array, n: int) -> AnyTangent:
        operands, options = match.arrange(args, kwargs)
        i = match.layout.places[n]
        if type(i) is not int:
            return LeftOut(match, n)
        partial = match.rule.partials[i]
        return NO_TANGENT if partial is None else unthunk(partial(y, *operands, **options))

    def _scalar_pullback(self, match: Match, args: Arguments, kwargs: Keywords, y: Array, dy: Array) -> list[Array]:
        def cotangent(n: int, x: Array) -> AnyTangent:
            partial = self._partial(match, args, kwargs, y, n)
            if isinstance(partial, Symbolic):
                return partial
            adjoint = self.engine.xp.conj(partial) if self.engine.owns(partial) else partial.conjugate()
            return unbroadcast(self.engine.scale(dy, adjoint), x)

        return [Thunk(functools.partial(cotangent, n, x)) for n, x in enumerate((*args, *kwargs.values()))]

    def _scalar_pushforward(
        self, match: Match, args: Arguments, kwargs: Keywords, y: Array, tangents: Arguments
    ) -> AnyTangent:
        dy: AnyTangent = ZERO
        for n, t in enumerate(tangents):
            if self.engine.owns(t) and (partial := needed(self._partial(match, args, kwargs, y, n))) is not None:
                term = self.engine.xp.broadcast_to(self.engine.scale(t, partial), y.shape)
                dy = term if dy is ZERO else dy + term
        return dy


def nonzero_parts(t: AnyTangent, paths: Sequence[Path]) -> Parts:
    return {k: part for k, path in enumerate(paths) if (part := needed(part_at(t, path))) is not None}
