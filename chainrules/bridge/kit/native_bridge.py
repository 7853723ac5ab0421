"""A bridge to an engine in which bodies and rules can run: for `native=True`, and for rules that name its arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...core.authoring.constant import ConstantRule
from ...core.dispatch.config import HasForwardMode, HasReverseMode
from ...core.dispatch.expansion import CompositeRule
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import registry_in_force
from ...core.dispatch.rule import FORWARD, REVERSE, Match
from ...core.projection import ProjectTo, project
from ...core.tangent import tangent_from_parts
from ...core.thunks import unthunk
from ...core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, NDArray, Pullback, Value
from ...core.zeros import NO_TANGENT
from ...tracing.constants import Guard
from ...tracing.templates import extract, insert
from .bridge import Bridge
from .call import detached, scalar_forms
from .lending import Snapshot
from .native import NativeCall, nonzero_parts
from .operations import Arrays, Flat, FlatPullback, Indices, Parts

_SCALARS = {"f": np.float64(0), "c": np.complex128(0), "i": np.int64(0)}


class NativeBridge(Bridge, HasReverseMode, HasForwardMode):
    """A `Bridge` that can also run a body and its rule on the engine's own arrays. `bind` then gets native operations.

    It is the `RuleConfig` through which such rules call back into the engine. Cotangents are in our convention.

    Attributes:
        xp: the engine's `asarray`, `zeros_like`, `ones_like`, `broadcast_to`, `where`, `isnan`, `real` and `conj`.
    """

    xp: Any

    def kind(self, x: Array) -> str:
        """The kind of the dtype: "f" for real floats, "c" for complex ones, and "i" for all others."""
        raise NotImplementedError

    def cast(self, x: Array, like: Array) -> Array:
        """`x`, an array or a number, with the dtype and device of `like`."""
        raise NotImplementedError

    def vjp(self, f: Callable[[Arrays], tuple[list[Array], Arrays]], xs: Arrays) -> tuple[list[Array], Flat, Arrays]:
        """For an `f` that returns two lists of arrays, the first of floats: that list, its pullback, and the other."""
        raise NotImplementedError

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[Array]:
        """`f` for each row of the `batched` inputs. It is needed only if `bind` maps native operations."""
        raise NotImplementedError

    def numbers(self, x: Array) -> NDArray | None:
        """The entries of `x`, or None if they can't be read now. They serve to compare a rerun with the first run."""
        return None

    def resumed(self, context: Value) -> contextlib.AbstractContextManager[object]:
        """Puts back what `context` returned at the call, around each later run of its body or rule."""
        return contextlib.nullcontext()

    def register(self) -> None:
        super().register()
        for cls in self.arrays:
            ProjectTo.register(cls)(self._project)

    def call_natively(self, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> Value:
        match = self._find(REVERSE, f, args, kwargs)
        if match is None:
            return f.body(*args, **kwargs)
        if isinstance(match.rule, CompositeRule):
            return match.rule.expand(match, f, args, kwargs)
        if isinstance(match.rule, ConstantRule):
            args, kwargs = detached((args, kwargs), self.arrays, self.detach)
            return f.body(*args, **kwargs) if f.native else self.call_in_numpy(f, args, kwargs)
        call = NativeCall(f, self, {REVERSE: match, FORWARD: self._find(FORWARD, f, args, kwargs) or match})
        ys = self.bind(call, call.take(args, kwargs, Snapshot if self.compiles else Guard))
        return insert(call.result, ys)

    def _find(self, direction: str, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> Match | None:
        """A rule for the engine's own class; else the one that the same call would meet in NumPy."""
        if match := find(direction, f, self.examples(args), kwargs):
            return match
        stand_ins = [x if not self.owns(x) else np.zeros(0) if len(x.shape) else _SCALARS[self.kind(x)] for x in args]
        scalars = [n for n, x in enumerate(args) if self.owns(x) and not len(x.shape)]
        forms = scalar_forms(registry_in_force(), f, stand_ins, scalars)
        return next(filter(None, (find(direction, f, tuple(tried), kwargs) for tried in forms)), None)

    def owns(self, x: Value) -> bool:
        return isinstance(x, self.arrays)

    def is_float(self, x: Value) -> bool:
        return self.owns(x) and self.kind(x) in "fc"

    def _project(self, x: Array, dx: Array) -> AnyTangent:
        if not self.is_float(x):
            return NO_TANGENT
        dx = dx if self.owns(dx) else self.xp.asarray(dx) if np.iscomplexobj(dx) else self.cast(dx, x)
        if dx.shape != x.shape:
            raise ValueError(f"a tangent of shape {tuple(dx.shape)} doesn't fit a value of shape {tuple(x.shape)}.")
        return self.cast(self.xp.real(dx) if self.kind(dx) == "c" != self.kind(x) else dx, x)

    def dense(self, t: Array | None, x: Array) -> Array:
        return self.xp.zeros_like(x) if t is None else t

    def reverse(self, f: Flat, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        """`f(xs)`, which may hold integers too, and the engine's own pullback to the `wanted` inputs."""

        def of_wanted(moving: Arrays) -> tuple[list[Array], Arrays]:
            traced = dict(zip(wanted, moving))
            ys = f([traced.get(n, x) for n, x in enumerate(xs)])
            return [y for y in ys if self.is_float(y)], ys

        _, pull, ys = self.vjp(of_wanted, [xs[n] for n in wanted])

        def pullback(dys: Parts, results: Indices) -> list[Array]:
            dxs = pull([self.dense(dys.get(k), y) for k, y in enumerate(ys) if self.is_float(y)])
            return [dxs[wanted.index(n)] for n in results]

        return list(ys), pullback

    def transposed(self, ys: Arrays, pullback: FlatPullback, tangents: Parts, results: Indices) -> list[Array]:
        """A pushforward, as the pullback of the pullback. It is taken at ones, where no strong zero hides a term."""

        def pull(dys: Arrays) -> tuple[list[Array], Arrays]:
            return pullback(dict(zip(results, dys)), tuple(tangents)), []

        return self.vjp(pull, [self.xp.ones_like(ys[k]) for k in results])[1](list(tangents.values()))

    def rrule_via_ad(self, f: Function, /, *args: Value, **kwargs: Value) -> tuple[Value, Pullback]:
        flat = _FlatFunction(self, f, args, kwargs)
        every = tuple(range(len(flat.inputs)))
        ys, pull = self.reverse(flat, flat.inputs, every)
        y = insert(flat.result, ys)

        def pullback(dy: AnyTangent) -> tuple[AnyTangent, ...]:
            dxs = pull(nonzero_parts(project(y, unthunk(dy)), flat.result_paths), every)
            return tuple(tangent_from_parts((f, *args), dict(zip(flat.input_paths, dxs))))

        return y, pullback

    def frule_via_ad(
        self, tangents: Sequence[AnyTangent], f: Function, /, *args: Value, **kwargs: Value
    ) -> tuple[Value, AnyTangent]:
        flat = _FlatFunction(self, f, args, kwargs)
        moving = nonzero_parts(project((f, *args), tuple(tangents)), flat.input_paths)
        ys, pull = self.reverse(flat, flat.inputs, tuple(moving)) if moving else (flat(flat.inputs), None)
        floats = tuple(k for k, y in enumerate(ys) if self.is_float(y))
        dys = self.transposed(ys, pull, moving, floats) if pull else ()
        y = insert(flat.result, ys)
        return y, tangent_from_parts(y, {flat.result_paths[k]: dy for k, dy in zip(floats, dys)})

    def scale(self, t: Array, partial: Array) -> Array:
        """`t * partial` with strong zeros. Only a NaN is replaced, so that the product keeps its own derivatives."""
        product = t * partial
        return self.xp.where(self.xp.isnan(product) & ((t == 0) | (partial == 0)), 0, product)


class _FlatFunction:
    """`f(*args, **kwargs)` as a function of the engine's floating arrays in `f` and `args`."""

    def __init__(self, engine: NativeBridge, f: Function, args: Arguments, kwargs: Keywords) -> None:
        self.engine, self.kwargs = engine, kwargs
        self.inputs: list[Array] = []
        self.template, self.input_paths = extract((f, *args), engine.is_float, self.inputs)

    def __call__(self, xs: Arrays) -> list[Array]:
        f, *args = insert(self.template, xs)
        ys: list[Array] = []
        self.result, self.result_paths = extract(f(*args, **self.kwargs), self.engine.owns, ys)
        return ys
