"""A call whose body and rule see NumPy arrays. The built-in engine gives whatever the rule itself doesn't."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...core.authoring.linear import LinearRule
from ...core.authoring.scalar import ScalarRule
from ...core.authoring.written import WrittenRule
from ...core.dispatch.interception import handler_for, pack_object_arrays
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import hidden_tracer_error
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import REVERSE, Match, Rule
from ...core.errors import DifferentiationError, name_of, user_line
from ...core.projection import project
from ...core.tangent import tangent_from_parts, zeros_for
from ...core.values.aliases import AnyTangent, Arguments, Array, DType, Function, Keywords, Value
from ...core.values.arrays import (
    Spec,
    TracerBase,
    acts_differently,
    cast,
    dtype_of,
    example_of,
    is_array,
    is_inexact,
    numbers_of,
    shape_of,
)
from ...core.values.trees import Path, leaves, map_leaves
from ...core.zeros import ZERO
from ...engine.passes import Tape, push
from ...tracing.constants import Guard
from ...tracing.hidden_floats import require_known
from ...tracing.templates import Slot, extract
from . import pickling, reruns, residuals, shapes
from .call import Call, needed, scalar_forms
from .lending import Snapshot, from_bytes, lend
from .mapping import on_batches
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts

ndarray = np.ndarray
_WHOLE = Slot(0)
"""The template of a result that is a single array."""
_PLAIN = frozenset({ndarray, float, int, complex, bool, *np.sctypeDict.values()})
_not_yet_run: dict[Function, tuple[dict[Hashable, Value], weakref.ref[HostCall]]] = {}
"""For each function, its last call into a program, and what its body would have read then."""


def _never(leaf: Value) -> bool:
    return False


def _is_direct(rule: Rule) -> bool:
    """Whether the rule gives a pullback with no engine's help."""
    if type(rule) is WrittenRule:
        return rule.directions == (REVERSE,) and rule.ability is None
    return type(rule) in (ScalarRule, LinearRule)


class HostCall(Call):
    trial: shapes.Trial | None = None
    """The run on sample values that found the result's shapes, until compiled code has checked it."""
    is_outdated = False
    carried: list[Spec | None] | None = None
    """For each input that holds the bytes of a NumPy constant, its shape and dtype."""

    def close_over(self, args: Arguments, kwargs: Keywords) -> list[Array]:
        """`take`, with the constants protected as the engine needs it."""
        bridge = self.bridge
        guard = Snapshot if bridge.compiles else Guard if bridge.may_differentiate() else None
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
        return self._flatten(self.f(*args, **kwargs), xs, args, kwargs)

    def match_for(self, inputs: Sequence[Spec]) -> Match | None:
        return find(REVERSE, self.f, *self.fill([shapes.placeholder(x.shape, x.dtype)[()] for x in inputs]))

    def _flatten(self, y: Value, xs: Arrays, args: Arguments, kwargs: Keywords) -> list[Array]:
        """The arrays of the result `y`, in the dtypes that the engine is to get."""
        if type(y) is ndarray is type(xs[0]) and y.dtype is xs[0].dtype and self.f.out is None:
            if self.result is not _WHOLE:
                self.note_result(_WHOLE, [()])
            return [y]
        ys = self._split(y)
        if self.f.out is not None:
            declared = self._split(shapes.declared_result(self.f, args, kwargs))
            shapes.require_fit(self.f, [Spec(shape_of(y), dtype_of(y)) for y in ys], declared)
            return [y if dtype_of(y) == like.dtype else cast(y, like.dtype) for y, like in zip(ys, declared)]
        for k, y in enumerate(ys):
            dtype = dtype_of(y)
            if dtype is not getattr(xs[0], "dtype", None) or dtype.kind not in "fc":
                ys[k] = self._retyped(y, dtype, xs, args, kwargs)
        return ys

    def _retyped(self, y: Value, dtype: DType, xs: Arrays, args: Arguments, kwargs: Keywords) -> Array:
        """An array of a result with no declared dtype: no wider than the inputs, and a float if it has a rule."""
        floats = [np.finfo(dtype_of(x)).dtype for x in xs if is_inexact(x)]
        if floats and dtype.kind in "iu" and self.result is _WHOLE:
            match = find(REVERSE, self.f, args, kwargs)
            if match and isinstance(match.rule, (WrittenRule, ScalarRule)):  # a quantiser: its rule must not be lost
                return cast(y, max(floats))
        if floats and self.bridge.narrows and dtype.kind in "fc" and np.finfo(dtype).dtype > max(floats):
            return cast(y, np.result_type(max(floats), 1j if dtype.kind == "c" else 1.0))
        return y

    def _split(self, y: Value) -> list[Array]:
        if (type(y) is ndarray and y.dtype.kind in "fciub") or isinstance(y, (float, np.number)):
            self.note_result(_WHOLE, [()])
            return [y]
        ys: list[Array] = []
        template, paths = extract(pack_object_arrays(y), self._is_result, ys)
        self.note_result(_WHOLE if paths == [()] else template, paths)
        return ys

    def _is_result(self, leaf: Value) -> bool:
        cls: Any = type(example_of(leaf))
        if handler_for(cls):
            raise hidden_tracer_error(self.f)
        if not is_array(leaf):
            require_known(leaf, f"a part of the result of {name_of(self.f)}", ())
            return False
        if acts_differently(cls) or dtype_of(leaf).kind not in "fciub":
            raise DifferentiationError(
                f"{name_of(self.f)} returned a {cls.__name__} of dtype {dtype_of(leaf)}, which another engine can't "
                f"hold, at {user_line()}.\nReturn plain arrays of numbers."
            )
        return True

    def run(self, compute: Flat, xs: Arrays) -> list[Array]:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.run, compute, xs)
        for x in xs[: self.arity]:
            if not x.ndim:
                compute = functools.partial(self._with_matching_scalars, compute)
                break
        if _not_yet_run:
            _not_yet_run.clear()
        ys = lend(self.f, compute, xs)
        if type(self.guard) is Snapshot:
            self.guard.verify()
        return ys

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Array]:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.pull, pullback, given, dys, wanted)
        self.verify()
        return lend(self.f, lambda lent: pullback(dict(zip(given, lent)), wanted), dys)

    def verify(self) -> None:
        if self.guard is not None and type(self.guard) is not Snapshot:
            self.guard.verify()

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

    def _with_matching_scalars(self, compute: Flat, xs: Arrays) -> list[Array]:
        """`compute(xs)`, with the scalars in a form for which the function has a rule, if there is one."""
        scalars = [n for n, (_, path) in enumerate(self.places) if not path and type(xs[n]) is not ndarray]
        for tried in scalar_forms(self.registry, self.f, xs, scalars):
            if find(REVERSE, self.f, *self.fill(tried)):
                return compute(tried)
        return compute(xs)

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        if op is self and _PLAIN.issuperset(map(type, xs)):
            args, kwargs = self.fill(xs)
            match = find(REVERSE, self.f, args, kwargs)
            if match and _is_direct(match.rule):
                return self._by_rule(match, xs, args, kwargs)
        tape = Tape(
            lambda *traced: op.apply(traced), xs, [is_inexact if n in wanted else _never for n in range(len(xs))]
        )

        def pullback(dys: Parts, wanted: Indices) -> list[Array]:
            dxs = tape.tangents([dys.get(k, ZERO) for k in range(len(tape.y))])
            return [_dense(needed(dxs[n]), xs[n]) for n in wanted]

        return tape.y, pullback

    def _by_rule(self, match: Match, xs: Arrays, args: Arguments, kwargs: Keywords) -> tuple[list[Array], FlatPullback]:
        y, pull = match.rule.reverse(match, None, self.f, args, kwargs)
        ys = self._flatten(y, xs, args, kwargs)
        values = (*args, *kwargs.values())
        whole = self.result is _WHOLE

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

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Array], list[Array]]:
        def of_moving(*moving: Array) -> list[Array]:
            traced = dict(zip(tangents, moving))
            return op.apply([traced.get(n, x) for n, x in enumerate(xs)])

        ys, parts = push(of_moving, [xs[n] for n in tangents], list(tangents.values()))
        return ys, [_dense(parts.get((k,)), ys[k]) for k in results]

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
                self._compare_surroundings()
            return shapes.infer(self.f, self._declared, inputs, self.template)[0]
        specs, trial = shapes.infer(self.f, self.evaluate, inputs, self.template)
        if self.known_specs is None:
            self.trial = trial
        return specs

    def _compare_surroundings(self) -> None:
        """With a declared result, no run shows what the body is at the call. But the calls of one program can't each
        get their own state, so it must not change from one to the next, as long as no body has run."""
        state, last = reruns.surroundings(self.f), _not_yet_run.get(self.f)
        if last is not None and reruns.differ(last[0], state) and (call := last[1]()) is not None:
            call.is_outdated = True
        _not_yet_run[self.f] = state, weakref.ref(self)

    def _declared(self, xs: Arrays) -> list[Array]:
        return self._split(shapes.declared_result(self.f, *self.fill(xs)))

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
        self.result = _WHOLE if self.paths == [()] else self.result
        self.registry = pickling.restore(*state[1])


def _dense(dx: Array | None, x: Array) -> Array:
    return zeros_for(x) if dx is None else dx
