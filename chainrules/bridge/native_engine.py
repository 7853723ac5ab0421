"""What `native=True` needs of an engine. It is also the `RuleConfig` through which native rules call back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.dispatch.config import HasForwardMode, HasReverseMode
from ..core.projection import ProjectTo, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.thunks import unthunk
from ..core.values.aliases import Arguments, Keywords, Pullback
from ..core.values.arrays import Spec
from ..core.zeros import NO_TANGENT
from .call import extract, insert, needed
from .operations import Arrays, Flat, FlatPullback, Indices, Parts


class NativeEngine(HasReverseMode, HasForwardMode):
    """A bridge defines the attributes and the first five methods. Cotangents are in our convention."""

    classes: tuple[type, ...]
    xp: Any
    """Its functions `asarray`, `zeros_like`, `ones_like`, `broadcast_to`, `where`, `isnan` and `conj`."""
    detach: Callable[[Any], Any]

    def kind(self, x: Any) -> str:
        """The kind of the dtype: "f" for real floats, "c" for complex ones, and "i" for all others."""
        raise NotImplementedError

    def cast(self, x: Any, like: Any) -> Any:
        """`x`, an array or a number, with the dtype and device of `like`."""
        raise NotImplementedError

    def vjp(self, f: Callable[[Arrays], tuple[list[Any], Any]], xs: Arrays) -> tuple[list[Any], Flat, Any]:
        """For an `f` that returns `(ys, aux)`, with `ys` a list of floating arrays: `(ys, pullback, aux)`."""
        raise NotImplementedError

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
        """`f` for each row of the `batched` inputs."""
        raise NotImplementedError

    def specs(self, f: Flat, inputs: Sequence[Spec]) -> list[Spec] | None:
        """Those of the results, for an engine that compiles; None if `f` reads a traced value that is no input."""
        raise NotImplementedError

    def owns(self, x: Any) -> bool:
        return isinstance(x, self.classes)

    def is_float(self, x: Any) -> bool:
        return self.owns(x) and self.kind(x) in "fc"

    def _project(self, x: Any, dx: Any) -> Any:
        if not self.is_float(x):
            return NO_TANGENT
        dx = dx if self.owns(dx) else self.xp.asarray(dx) if np.iscomplexobj(dx) else self.cast(dx, x)
        if dx.shape != x.shape:
            raise ValueError(f"a tangent of shape {tuple(dx.shape)} doesn't fit a value of shape {tuple(x.shape)}.")
        return self.cast(dx.real if self.kind(dx) == "c" != self.kind(x) else dx, x)

    @functools.cache  # noqa: B019  (one instance an engine)
    def register_projection(self) -> None:
        for cls in self.classes:
            ProjectTo.register(cls)(self._project)

    def dense(self, t: Any, x: Any) -> Any:
        return self.xp.zeros_like(x) if t is None else t

    def reverse(self, f: Flat, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback]:
        """`f(xs)`, which may hold integers too, and the engine's own pullback to the `wanted` inputs."""

        def of_wanted(moving: Arrays) -> tuple[list[Any], Any]:
            traced = dict(zip(wanted, moving))
            ys = f([traced.get(n, x) for n, x in enumerate(xs)])
            return [y for y in ys if self.is_float(y)], ys

        _, pull, ys = self.vjp(of_wanted, [xs[n] for n in wanted])

        def pullback(dys: Parts, results: Indices) -> list[Any]:
            dxs = pull([self.dense(dys.get(k), y) for k, y in enumerate(ys) if self.is_float(y)])
            return [dxs[wanted.index(n)] for n in results]

        return ys, pullback

    def transposed(self, ys: Arrays, pullback: FlatPullback, tangents: Parts, results: Indices) -> list[Any]:
        """A pushforward, as the pullback of the pullback. It is taken at ones, where no strong zero hides a term."""

        def pull(dys: Arrays) -> tuple[list[Any], Any]:
            return pullback(dict(zip(results, dys)), tuple(tangents)), []

        return self.vjp(pull, [self.xp.ones_like(ys[k]) for k in results])[1](list(tangents.values()))

    def rrule_via_ad(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
        flat = _FlatFunction(self, f, args, kwargs)
        every = tuple(range(len(flat.inputs)))
        ys, pull = self.reverse(flat, flat.inputs, every)
        y = insert(flat.result, ys)

        def pullback(dy: Any) -> tuple[Any, ...]:
            dxs = pull(nonzero_parts(project(y, unthunk(dy)), flat.result_paths), every)
            return tuple(tangent_from_parts((f, *args), dict(zip(flat.input_paths, dxs))))

        return y, pullback

    def frule_via_ad(self, tangents: Any, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        flat = _FlatFunction(self, f, args, kwargs)
        moving = nonzero_parts(project((f, *args), tuple(tangents)), flat.input_paths)
        ys, pull = self.reverse(flat, flat.inputs, tuple(moving)) if moving else (flat(flat.inputs), None)
        floats = tuple(k for k, y in enumerate(ys) if self.is_float(y))
        dys = self.transposed(ys, pull, moving, floats) if pull else ()
        y = insert(flat.result, ys)
        return y, tangent_from_parts(y, {flat.result_paths[k]: dy for k, dy in zip(floats, dys)})

    def scale(self, t: Any, partial: Any) -> Any:
        """`t * partial` with strong zeros. Only a NaN is replaced, so that the product keeps its own derivatives."""
        product = t * partial
        return self.xp.where(self.xp.isnan(product) & ((t == 0) | (partial == 0)), 0, product)


class _FlatFunction:
    """`f(*args, **kwargs)` as a function of the engine's floating arrays in `f` and `args`."""

    def __init__(self, engine: NativeEngine, f: Callable[..., Any], args: Arguments, kwargs: Keywords) -> None:
        self.engine, self.kwargs = engine, kwargs
        self.inputs: list[Any] = []
        self.template, self.input_paths = extract((f, *args), engine.is_float, self.inputs)

    def __call__(self, xs: Arrays) -> list[Any]:
        f, *args = insert(self.template, xs)
        ys: list[Any] = []
        self.result, self.result_paths = extract(f(*args, **self.kwargs), self.engine.owns, ys)
        return ys


def nonzero_parts(t: Any, paths: Any) -> Parts:
    return {k: part for k, path in enumerate(paths) if (part := needed(part_at(t, path))) is not None}
