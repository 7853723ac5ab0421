"""A call whose body and rule see NumPy arrays. The built-in engine gives whatever the rule itself doesn't."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...core.authoring.linear import LinearRule
from ...core.authoring.scalar import ScalarRule
from ...core.authoring.written import WrittenRule
from ...core.dispatch.interception import traced_in
from ...core.dispatch.lookup import find
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import REVERSE, Match, Rule
from ...core.projection import project
from ...core.tangent import tangent_from_parts, zeros_for
from ...core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import (
    Spec,
    TracerBase,
    is_inexact,
    numbers_of,
)
from ...core.values.trees import Path, leaves, map_leaves
from ...core.zeros import ZERO
from ...engine.passes import Tape, push
from ...engine.vetting import vetted_reverse
from ...tracing.boundary import habits_of
from ...tracing.constants import Guard
from ...tracing.leaving import foreign
from . import pickling, reruns, residuals, shapes
from .call import Call, needed, scalar_forms
from .lending import Snapshot, from_bytes, lend
from .mapping import on_batches
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts
from .results import WHOLE, flatten, split

ndarray = np.ndarray
_PLAIN = frozenset({ndarray, float, int, complex, bool, *np.sctypeDict.values()})


def _never(leaf: Value) -> bool:
    return False


def _running(run: Function, f: Function, constants: list[Value], *xs: Array) -> list[Array]:
    return run(*xs)


def _is_direct(rule: Rule) -> bool:
    """Whether the rule gives a pullback with no engine's help."""
    if type(rule) is WrittenRule:
        return rule.directions == (REVERSE,) and rule.ability is None
    return type(rule) in (ScalarRule, LinearRule)


class HostCall(Call):
    trial: shapes.Trial | None = None
    """The run on sample values that found the result's shapes, until compiled code has checked it."""
    is_outdated = False
    """Whether what the body reads had changed by the function's next call, before compiled code ran this one."""
    tests_type = False
    """Whether the body must be adapted to be traced, as it could tell a tracer by its `type`."""
    carried: list[Spec | None] | None = None
    """For each input that holds the bytes of a NumPy constant, its shape and dtype."""

    # Running the body.

    def close_over(self, args: Arguments, kwargs: Keywords) -> list[Array]:
        """`take`, with the constants protected as the engine needs it."""
        bridge = self.bridge
        guard = Snapshot if bridge.compiles else Guard if bridge.may_differentiate() else None
        self.note_staging()
        if bridge.carry is None:
            return self.take(args, kwargs, guard)
        carry, carried = bridge.carry, {}

        def as_input(path: Path, x: Value) -> Value:
            if type(x) is not ndarray or x.nbytes <= 1024 or x.dtype.kind not in "fciub":
                return x
            if (operand := carry(x)) is None:
                return x
            carried[id(operand)] = Spec(x.shape, x.dtype)
            return operand

        xs = self.take(map_leaves(as_input, args), map_leaves(as_input, kwargs), guard)
        self.carried = [carried.get(id(x)) for x in xs] if carried else None
        return xs

    def fill(self, xs: Arrays) -> tuple[Arguments, Keywords]:
        if self.carried:
            xs = [from_bytes(x, spec) if spec else x for x, spec in zip(xs, self.carried)]
        return super().fill(xs)

    def apply(self, xs: Arrays) -> list[Array]:
        args, kwargs = self.fill(xs)
        f = foreign.target.adapt(self.f) if self.tests_type and traced_in(xs) else self.f
        return flatten(self, f(*args, **kwargs), xs, args, kwargs)

    def evaluate(self, xs: Arrays) -> list[Array]:
        ys = self.run(self.apply, xs)
        if self.is_checkpointed():
            reruns.note(self.f, reruns.digests(ys))
        return ys

    def run(self, compute: Flat, xs: Arrays) -> list[Array]:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.run, compute, xs)
        for x in xs[: self.arity]:
            if not x.ndim:
                compute = functools.partial(self._with_matching_scalars, compute)
                break
        if reruns.not_yet_run:
            reruns.not_yet_run.clear()
        ys = lend(self.f, compute, xs)
        if type(self.guard) is Snapshot:
            self.guard.verify()
        return ys

    def _with_matching_scalars(self, compute: Flat, xs: Arrays) -> list[Array]:
        """`compute(xs)`, with the scalars in a form for which the function has a rule, if there is one."""
        scalars = [n for n, (_, path) in enumerate(self.places) if not path and type(xs[n]) is not ndarray]
        for tried in scalar_forms(self.registry, self.f, xs, scalars):
            if find(REVERSE, self.f, *self.fill(tried)):
                return compute(tried)
        return compute(xs)

    def match_for(self, inputs: Sequence[Spec]) -> Match | None:
        return find(REVERSE, self.f, *self.fill([shapes.placeholder(x.shape, x.dtype)[()] for x in inputs]))

    # Derivatives.

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        if op is self and _PLAIN.issuperset(map(type, xs)):
            args, kwargs = self.fill(xs)
            match = find(REVERSE, self.f, args, kwargs)
            if match and _is_direct(match.rule):
                return self._by_rule(match, xs, wanted, args, kwargs)
        wants = [is_inexact if n in wanted else _never for n in range(len(xs))]
        tape = Tape(self._readable(lambda *traced: op.apply(traced)), xs, wants)

        def pullback(dys: Parts, wanted: Indices) -> list[Array]:
            dxs = tape.tangents([dys.get(k, ZERO) for k in range(len(tape.y))])
            return [_dense(needed(dxs[n]), xs[n]) for n in wanted]

        return tape.y, pullback

    def _readable(self, run: Function) -> Function:
        """`run`, which calls the body, in a form in which the engine finds that code and its habits."""
        self.tests_type = habits_of(self.f, self.template).tests_type
        return functools.partial(_running, run, self.f, self.template)

    def _by_rule(
        self, match: Match, xs: Arrays, wanted: Indices, args: Arguments, kwargs: Keywords
    ) -> tuple[list[Array], FlatPullback]:
        moving = [(self.places[n][0], *self.places[n][1]) for n in wanted]
        y, pull = vetted_reverse(match, None, self.f, args, kwargs, moving)
        ys = flatten(self, y, xs, args, kwargs)
        values = (*args, *kwargs.values())
        whole = self.result is WHOLE

        def pullback(dys: Parts, wanted: Indices) -> list[Array]:
            if not whole:
                dy = self._cotangent(y, dys)
            elif not (type(dy := dys[0]) is ndarray is type(y) and dy.dtype is y.dtype and dy.shape == y.shape):
                dy = None if isinstance(dy, np.generic) and dy == 0 else project(y, dy)
            if dy is None:  # a strong zero, whatever the pullback would make of it
                return [zeros_for(xs[n]) for n in wanted]
            dxs = self.gather(match, values, pull(dy), wanted)
            for k, dx in enumerate(dxs):
                if dx is None:
                    dxs[k] = zeros_for(xs[wanted[k]])
            return dxs

        return ys, pullback

    def _cotangent(self, y: Value, dys: Parts) -> AnyTangent:
        """Some engines give dense zeros for the results that weren't used. Rules are promised symbolic ones."""
        paths: Any = self.paths
        parts = dict(leaves(y))
        used = {
            paths[k]: project(parts[paths[k]], dy) for k, dy in dys.items() if isinstance(dy, TracerBase) or dy.any()
        }
        return tangent_from_parts(y, used) if used else None

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Array]:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.pull, pullback, given, dys, wanted)
        self.verify()
        return lend(self.f, lambda lent: pullback(dict(zip(given, lent)), wanted), dys)

    def verify(self) -> None:
        if self.guard is not None and type(self.guard) is not Snapshot:
            self.guard.verify()

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Array], list[Array]]:
        def of_moving(*moving: Array) -> list[Array]:
            traced = dict(zip(tangents, moving))
            return op.apply([traced.get(n, x) for n, x in enumerate(xs)])

        ys, parts = push(self._readable(of_moving), [xs[n] for n in tangents], list(tangents.values()))
        return ys, [_dense(parts.get((k,)), ys[k]) for k in results]

    # Batches and shapes.

    def map(self, apply: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[Array]:
        def of_rows(*rows: Array) -> list[Array]:
            row = iter(rows)
            return apply([next(row) if is_batched else x for x, is_batched in zip(xs, batched)])

        are_columns = not any(batched[: self.arity]) and _PLAIN.issuperset(map(type, xs))
        return on_batches(of_rows, list(itertools.compress(xs, batched)), are_columns)

    def takes_whole(self, inputs: Sequence[Spec]) -> bool:
        if self.compound:
            return False
        match = self.in_scope(self.match_for, inputs)
        if match is None or not isinstance(match.rule, ScalarRule):
            return self.arity == 1
        return len({x.shape for x in inputs}) == 1 and all(match.rule.takes_array(i) for i, _ in self.places)

    def takes_batches(self, inputs: Sequence[Spec]) -> bool:
        match = self.in_scope(self.match_for, inputs)
        if match is None:  # a rule for another form of scalar must not be bypassed
            return self.f.batched and all(x.shape for x in inputs)
        return self.f.batched or isinstance(match.rule, ScalarRule)

    def infer_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        if self.f.out is not None:
            if self.known_specs is None:
                reruns.compare_surroundings(self.f, self)
            return shapes.infer(self.f, self._declared, inputs, self.template)[0]
        specs, trial = shapes.infer(self.f, self.evaluate, inputs, self.template)
        if self.known_specs is None:
            self.trial = trial
        return specs

    def _declared(self, xs: Arrays) -> list[Array]:
        return split(self, shapes.declared_result(self.f, *self.fill(xs)))

    # Later runs.

    def leave(self, left: residuals.Residuals) -> residuals.Key:
        key = residuals.issue(left)
        if not self.bridge.compiles:
            self.last_run = left.name, left.digests
        return key

    def residuals_under(self, key: Array) -> residuals.Residuals | None:
        key = np.asarray(numbers_of(key))
        left = residuals.find(key)
        if left is None and self.last_run and self.last_run[0] == key.tobytes():
            return residuals.Residuals((), None, self.last_run[1])
        return left

    def witness(self, op: Operation, xs: Arrays, ys: Arrays, is_repeat: bool) -> Arrays:
        digests = list(map(reruns.digest, ys))
        if is_repeat and not reruns.was_noted(self.f, digests) and not self.reproduces(digests, op.evaluate(xs)):
            raise reruns.changed_result(self.f, "by a checkpoint")
        reruns.note(self.f, digests)
        return digests

    def reproduces(self, digests: Arrays, ys: Arrays) -> bool:
        return reruns.agree(digests, reruns.digests(ys))

    def verify_unchanged(self) -> None:
        if self.is_outdated:
            raise reruns.changed_result(self.f, "by the compiled code")
        if (trial := self.trial) is not None:
            now = trial.run(self.evaluate)
            # A random body is let through: its gradient comes from the same run as its value.
            if not self.reproduces(trial.digests, now) and self.reproduces(
                reruns.digests(now), trial.run(self.evaluate)
            ):
                raise reruns.changed_result(self.f, "by the compiled code")
            self.trial = None

    def __getstate__(self) -> Any:
        if self.captured:
            self._restore_closure(self.captured)
        state = {name: value for name, value in vars(self).items() if name not in ("registry", "captured", "scale")}
        return state, pickling.describe(self.registry, self.f)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[0])
        self.result = WHOLE if self.paths == [()] else self.result
        self.registry = pickling.restore(*state[1])


def _dense(dx: Array | None, x: Array) -> Array:
    return zeros_for(x) if dx is None else dx
