"""A call whose body and rule see NumPy arrays. The built-in engine gives whatever the rule itself doesn't."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.linear import LinearRule
from ..core.authoring.scalar import ScalarRule
from ..core.authoring.written import WrittenRule
from ..core.dispatch.interception import handler_for, pack_object_arrays
from ..core.dispatch.lookup import find
from ..core.dispatch.primitive import hidden_tracer_error
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE, Match
from ..core.errors import DifferentiationError, RuleError, name_of, user_line
from ..core.projection import project
from ..core.tangent import tangent_from_parts, zeros_for
from ..core.values.aliases import Arguments, Keywords
from ..core.values.arrays import (
    Spec,
    TracerBase,
    acts_differently,
    cast,
    dtype_of,
    example_of,
    is_array,
    is_inexact,
    shape_of,
)
from ..core.values.trees import leaves
from ..core.zeros import ZERO
from ..engine.passes import Tape, push
from ..tracing.constants import Guard
from ..tracing.hidden_floats import require_known
from . import lending, pickling, reruns, shapes
from .call import Call, Slot, extract, needed, scalar_forms
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts

ndarray = np.ndarray
_WHOLE = Slot(0)
"""The template of a result that is a single array."""
_PLAIN = frozenset({ndarray, float, int, complex, bool, *np.sctypeDict.values()})


class Snapshot(Guard):
    """For an engine that compiles: constants are copied once, not watched at every run."""

    def keep(self, x: Any) -> Any:
        return lending.read_only(x.copy("K"))

    watch = keep


def no_such_dtype(f: Any, dtype: Any) -> DifferentiationError:
    return DifferentiationError(
        f"{name_of(f)} was given an array of dtype {dtype}, which NumPy lacks, at {user_line()}.\n"
        "Convert it (to float32, say), or write the function for the engine's own arrays with native=True."
    )


def _never(leaf: Any) -> bool:
    return False


def _is_direct(rule: Any) -> bool:
    """Whether the rule gives a pullback with no engine's help."""
    if type(rule) is WrittenRule:
        return rule.directions == (REVERSE,) and rule.ability is None
    return type(rule) in (ScalarRule, LinearRule)


class HostCall(Call):
    narrows = True
    """Whether results get no more precision than the widest input, as those of the engine's own functions."""
    trial: shapes.Trial | None = None
    """The run on sample values that found the result's shapes, until compiled code has checked it."""

    def apply(self, xs: Arrays) -> list[Any]:
        args, kwargs = self.fill(xs)
        if not _PLAIN.issuperset(map(type, xs)) and not find(REVERSE, self.f, args, kwargs):
            self._refuse_rules_for_engines()
        return self._flatten(self.f(*args, **kwargs), xs, args, kwargs)

    def _refuse_rules_for_engines(self) -> None:
        """The body is about to be differentiated. A rule that names an engine's class can never have matched."""
        for layer in self.registry.layers:
            for direction in (REVERSE, FORWARD):
                for types, rule in layer.rules.get((self.f.function, direction), {}).items():
                    if any(map(handler_for, types)):
                        raise RuleError(
                            f"{rule} is for an engine's own arrays, but the function is given NumPy's, at "
                            f"{user_line()}.\nRegister it for np.ndarray, or use @chainrules.primitive(native=True)."
                        )

    def _flatten(self, y: Any, xs: Arrays, args: Arguments, kwargs: Keywords) -> list[Any]:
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

    def _retyped(self, y: Any, dtype: np.dtype[Any], xs: Arrays, args: Arguments, kwargs: Keywords) -> Any:
        """An array of a result with no declared dtype: no wider than the inputs, and a float if it has a rule."""
        floats = [np.finfo(dtype_of(x)).dtype for x in xs if is_inexact(x)]
        if floats and dtype.kind in "iu" and self.result is _WHOLE:
            match = find(REVERSE, self.f, args, kwargs)
            if match and isinstance(match.rule, (WrittenRule, ScalarRule)):  # a quantiser: its rule must not be lost
                return cast(y, max(floats))
        if floats and self.narrows and dtype.kind in "fc" and np.finfo(dtype).dtype > max(floats):
            return cast(y, np.result_type(max(floats), 1j if dtype.kind == "c" else 1.0))
        return y

    def _split(self, y: Any) -> list[Any]:
        if (type(y) is ndarray and y.dtype.kind in "fciub") or isinstance(y, (float, np.number)):
            self.note_result(_WHOLE, [()])
            return [y]
        ys: list[Any] = []
        template, paths = extract(pack_object_arrays(y), self._is_result, ys)
        self.note_result(_WHOLE if paths == [()] else template, paths)
        return ys

    def _is_result(self, leaf: Any) -> bool:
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

    def run(self, kind: str, compute: Flat, xs: Arrays) -> list[Any]:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.run, kind, compute, xs)
        for x in xs[: self.arity]:
            if not x.ndim:
                compute = functools.partial(self._with_matching_scalars, compute)
                break
        while (ys := lending.lend(self.f, kind, compute, xs)) is None:
            pass  # at most once, since the function now gets copies
        return ys

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Any] | None:
        if registry_in_force() is not self.registry:
            return self.in_scope(self.pull, pullback, given, dys, wanted)
        self.verify()
        return lending.lend(self.f, "pullback of ", lambda lent: pullback(dict(zip(given, lent)), wanted), dys)

    def _with_matching_scalars(self, compute: Flat, xs: Arrays) -> list[Any]:
        """`compute(xs)`, with the scalars in a form for which the function has a rule, if there is one."""
        scalars = [n for n, (_, path) in enumerate(self.places) if not path and type(xs[n]) is not ndarray]
        for tried in scalar_forms(self.registry, self.f, xs, scalars):
            if find(REVERSE, self.f, *self.fill(tried)):
                return compute(tried)
        return compute(xs)

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback]:
        if op is self and _PLAIN.issuperset(map(type, xs)):
            args, kwargs = self.fill(xs)
            match = find(REVERSE, self.f, args, kwargs)
            if match and _is_direct(match.rule):
                return self._by_rule(match, xs, args, kwargs)
        tape = Tape(
            lambda *traced: op.apply(traced), xs, [is_inexact if n in wanted else _never for n in range(len(xs))]
        )

        def pullback(dys: Parts, wanted: Indices) -> list[Any]:
            dxs = tape.tangents([dys.get(k, ZERO) for k in range(len(tape.y))])
            return [_dense(needed(dxs[n]), xs[n]) for n in wanted]

        return tape.y, pullback

    def _by_rule(self, match: Match, xs: Arrays, args: Arguments, kwargs: Keywords) -> tuple[list[Any], FlatPullback]:
        y, pull = match.rule.reverse(match, None, self.f, args, kwargs)
        ys = self._flatten(y, xs, args, kwargs)
        values = (*args, *kwargs.values())
        whole = self.result is _WHOLE

        def pullback(dys: Parts, wanted: Indices) -> list[Any]:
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

    def _cotangent(self, y: Any, dys: Parts) -> Any:
        """Some engines give dense zeros for the results that weren't used. Rules are promised symbolic ones."""
        paths: Any = self.paths
        parts = dict(leaves(y))
        used = {
            paths[k]: project(parts[paths[k]], dy) for k, dy in dys.items() if isinstance(dy, TracerBase) or dy.any()
        }
        return tangent_from_parts(y, used) if used else None

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Any], list[Any]]:
        def of_moving(*moving: Any) -> list[Any]:
            traced = dict(zip(tangents, moving))
            return op.apply([traced.get(n, x) for n, x in enumerate(xs)])

        ys, parts = push(of_moving, [xs[n] for n in tangents], list(tangents.values()))
        return ys, [_dense(parts.get((k,)), ys[k]) for k in results]

    def infer_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        if self.f.out is not None:
            return shapes.infer(self.f, self._declared, inputs, self.template)[0]
        specs, trial = shapes.infer(self.f, self.evaluate, inputs, self.template)
        if self.known_specs is None:
            self.trial = trial
        return specs

    def _declared(self, xs: Arrays) -> list[Any]:
        return self._split(shapes.declared_result(self.f, *self.fill(xs)))

    def verify_trial(self) -> None:
        """Raise if the body has become another function between the call and the compiled code's first run."""
        if (trial := self.trial) is not None:
            now = trial.run(self.evaluate)
            if not reruns.agree(trial.excerpts, now):
                # A random body is let through: its gradient comes from the same run as its value.
                is_repeatable = reruns.agree(map(reruns.excerpt, now), trial.run(self.evaluate))
                if is_repeatable:
                    raise reruns.changed_result(self.f, "by the compiled code")
            self.trial = None

    def __getstate__(self) -> Any:
        if self.captured:
            self._restore_closure(self.captured)
        state = {name: value for name, value in vars(self).items() if name not in ("registry", "captured")}
        return state, pickling.describe(self.registry, self.f)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[0])
        self.result = _WHOLE if self.paths == [()] else self.result
        self.registry = pickling.restore(*state[1])


def _dense(dx: Any, x: Any) -> Any:
    return zeros_for(x) if dx is None else dx
