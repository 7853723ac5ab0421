"""A call whose body and rule see the engine's own arrays. The engine gives whatever the rule itself doesn't."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.constant import ConstantRule
from ..core.authoring.linear import LinearRule
from ..core.authoring.overrides import ignore_derivatives
from ..core.authoring.scalar import ScalarRule
from ..core.dispatch.expansion import CompositeRule
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import Primitive, hidden_tracer_error
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE, LeftOut, Match
from ..core.dispatch.rule_results import project_output
from ..core.tangent import tangent_from_parts
from ..core.thunks import Thunk, unthunk
from ..core.unbroadcasting import unbroadcast
from ..core.values.aliases import Arguments, Keywords
from ..core.values.arrays import Spec, is_inexact
from ..core.values.parameters import by_position
from ..core.zeros import NO_TANGENT, ZERO, Symbolic
from . import tickets
from .call import Call, detached, extract, needed, scalar_forms
from .native_engine import NativeEngine, nonzero_parts
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts

_SCALARS = {"f": np.float64(0), "c": np.complex128(0), "i": np.int64(0)}


def _find(engine: NativeEngine, direction: str, f: Any, args: Arguments, kwargs: Keywords) -> Match | None:
    """A rule for the engine's own class; else the one that the same call would meet in NumPy."""
    if match := find(direction, f, args, kwargs):
        return match
    stand_ins = [x if not engine.owns(x) else np.zeros(0) if x.ndim else _SCALARS[engine.kind(x)] for x in args]
    scalars = [n for n, x in enumerate(args) if engine.owns(x) and not x.ndim]
    forms = scalar_forms(registry_in_force(), f, stand_ins, scalars)
    return next(filter(None, (find(direction, f, tuple(tried), kwargs) for tried in forms)), None)


def shortcut(engine: NativeEngine, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> tuple[Any] | None:
    """The result, in a tuple, if the engine can do without an operation of ours."""
    if f is ignore_derivatives:
        return (detached(f.body(*args, **kwargs), engine.classes, engine.detach),)
    if not f.native:
        return None
    args, kwargs = by_position(f, args, kwargs)
    match = _find(engine, REVERSE, f, args, kwargs)
    if match is None:
        return (f.body(*args, **kwargs),)
    if isinstance(match.rule, CompositeRule):
        return (match.rule.expand(match, f, args, kwargs),)
    if isinstance(match.rule, ConstantRule):
        args, kwargs = detached((args, kwargs), engine.classes, engine.detach)
        return (f.body(*args, **kwargs),)
    return None


class NativeCall(Call):
    native = True

    def __init__(self, f: Primitive[..., Any], engine: NativeEngine) -> None:
        super().__init__(f)
        self.engine = engine
        engine.register_projection()

    def apply(self, xs: Arrays) -> list[Any]:
        args, kwargs = self.fill(xs)
        return self._split(self.f.body(*args, **kwargs))

    def _split(self, y: Any) -> list[Any]:
        ys: list[Any] = []
        self.note_result(*extract(y, lambda leaf: self.engine.owns(leaf) or is_inexact(leaf), ys))
        return [y if self.engine.owns(y) else self.engine.xp.asarray(y) for y in ys]

    def run(self, kind: str, compute: Flat, xs: Arrays) -> list[Any]:
        return self.in_scope(compute, xs)

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Any]:
        self.verify()
        return self.in_scope(pullback, dict(zip(given, dys)), wanted)

    def map(self, apply: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
        def with_engines_ticket(xs: Arrays) -> list[Any]:
            return [y if self.engine.owns(y) else self.engine.xp.asarray(tickets.blank()) for y in apply(xs)]

        return self.engine.vmap(with_engines_ticket, batched, xs)

    def infer_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        specs = self.in_scope(self.engine.specs, self.apply, inputs)
        if specs is None:
            raise hidden_tracer_error(self.f)
        return specs

    def _match(self, direction: str, xs: Arrays) -> tuple[Any, Arguments, Keywords]:
        args, kwargs = self.fill(xs)
        return _find(self.engine, direction, self.f, args, kwargs), args, kwargs

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback]:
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

        def pullback(dys: Parts, wanted: Indices) -> list[Any]:
            floats = {path: dys.get(k, ZERO) for k, path in enumerate(self.paths or ()) if engine.is_float(ys[k])}
            dxs = self.gather(match, (*args, *kwargs.values()), pull(tangent_from_parts(y, floats)), wanted)
            return [engine.dense(dx, xs[n]) for n, dx in zip(wanted, dxs)]

        return ys, pullback

    def _by_transposing(self, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback]:
        """`reverse` for a function that has only an frule: the engine's pullback of its pushforward."""

        def push(dxs: Arrays) -> list[Any]:
            ys, dys = self._by_frule(xs, dict(zip(wanted, dxs)))
            return [*dys, *ys]

        seeds = [self.engine.xp.ones_like(xs[n]) for n in wanted]
        both, pull = self.engine.reverse(push, seeds, tuple(range(len(wanted))))
        return both[len(both) // 2 :], lambda dys, results: pull(dys, tuple(map(wanted.index, results)))

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Any], list[Any]]:
        rule = self._match(FORWARD, xs)[0].rule
        if op is self and FORWARD in rule.directions and not isinstance(rule, LinearRule):
            ys, dys = self._by_frule(xs, tangents)
            return ys, [dys[k] for k in results]
        ys, pullback = self.reverse(op, xs, tuple(tangents))
        return ys, self.engine.transposed(ys, pullback, tangents, results)

    def _by_frule(self, xs: Arrays, moving: Parts) -> tuple[list[Any], list[Any]]:
        match, args, kwargs = self._match(FORWARD, xs)
        parts: list[dict[Any, Any]] = [{} for _ in self.template]
        for n, (i, path) in enumerate(self.places):
            if self.engine.is_float(xs[n]):
                parts[i][path] = moving.get(n, ZERO)
        tangents = tuple(map(tangent_from_parts, (*args, *kwargs.values()), parts))
        if isinstance(match.rule, ScalarRule):
            y = self.f(*args, **kwargs)
            dy = self._scalar_pushforward(match, args, kwargs, y, tangents)
        else:
            y, dy = match.rule.forward(match, self.engine, tangents, self.f, args, kwargs)
        ys, dys = self._split(y), nonzero_parts(project_output(match, y, dy), self.paths)
        return ys, [self.engine.dense(dys.get(k), y) for k, y in enumerate(ys)]

    # A scalar_rule's own methods compute in NumPy. These three apply its partials in the engine.

    def _partial(self, match: Any, args: Arguments, kwargs: Keywords, y: Any, n: int) -> Any:
        operands, options = match.arrange(args, kwargs)
        i = match.layout.places[n]
        if type(i) is not int:
            return LeftOut(match, n)
        partial = match.rule.partials[i]
        return NO_TANGENT if partial is None else unthunk(partial(y, *operands, **options))

    def _scalar_pullback(self, match: Match, args: Arguments, kwargs: Keywords, y: Any, dy: Any) -> list[Any]:
        def cotangent(n: int, x: Any) -> Any:
            partial = self._partial(match, args, kwargs, y, n)
            if isinstance(partial, Symbolic):
                return partial
            adjoint = self.engine.xp.conj(partial) if self.engine.owns(partial) else partial.conjugate()
            return unbroadcast(self.engine.scale(dy, adjoint), x)

        return [Thunk(functools.partial(cotangent, n, x)) for n, x in enumerate((*args, *kwargs.values()))]

    def _scalar_pushforward(self, match: Match, args: Arguments, kwargs: Keywords, y: Any, tangents: Any) -> Any:
        dy: Any = ZERO
        for n, t in enumerate(tangents):
            if self.engine.owns(t) and (partial := needed(self._partial(match, args, kwargs, y, n))) is not None:
                term = self.engine.xp.broadcast_to(self.engine.scale(t, partial), y.shape)
                dy = term if dy is ZERO else dy + term
        return dy
