"""What `native=True` needs of an engine. It is also the `RuleConfig` through which native rules call back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Spec
from ..core.config import HasForwardMode, HasReverseMode, Pullback
from ..core.parameters import Keywords
from ..core.projection import ProjectTo, project
from ..core.tangent import part_at, tangent_from_parts
from ..core.thunks import unthunk
from ..core.zeros import NO_TANGENT
from .call import FlatPullback, extract, insert, needed
from .operations import Arrays, Indices, Parts

Flat = Callable[[Arrays], list[Any]]


class Engine(HasReverseMode, HasForwardMode):
    """What is needed of an engine, and the config that its rules get. Cotangents are in our convention."""

    classes: tuple[type, ...]
    xp: Any
    """Its functions `asarray`, `zeros_like`, `ones_like`, `broadcast_to`, `where`, `isnan` and `conj`."""
    detach: Callable[[Any], Any]

    def kind(self, x: Any) -> str:
        """NumPy's letter for the dtype: "f", "c", or any other."""
        raise NotImplementedError

    def cast(self, x: Any, like: Any) -> Any:
        """`x`, an array or a number, with the dtype and device of `like`."""
        raise NotImplementedError

    def vjp(self, f: Callable[[Arrays], tuple[list[Any], Any]], xs: Arrays) -> tuple[list[Any], Flat, Any]:
        """`f` returns a list of floating arrays, and a list of other arrays. This returns those around the pullback."""
        raise NotImplementedError

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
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

    def _traced_call(self, call: Any, kwargs: Keywords) -> tuple[Flat, list[Any], list[Any], list[Any]]:
        """`call[0](*call[1:])` made flat; its inputs, their paths, and a list for its result's template and paths."""
        xs: list[Any] = []
        template, paths = extract(call, self.is_float, xs)
        result: list[Any] = []

        def flat(xs: Arrays) -> list[Any]:
            f, *args = insert(template, xs)
            ys: list[Any] = []
            result[:] = extract(f(*args, **kwargs), self.owns, ys)
            return ys

        return flat, xs, paths, result

    def rrule_via_ad(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
        flat, xs, paths, result = self._traced_call((f, *args), kwargs)
        every = tuple(range(len(xs)))
        ys, pull = self.reverse(flat, xs, every)
        y = insert(result[0], ys)

        def pullback(dy: Any) -> tuple[Any, ...]:
            dxs = pull(nonzero_parts(project(y, unthunk(dy)), result[1]), every)
            return tuple(tangent_from_parts((f, *args), dict(zip(paths, dxs))))

        return y, pullback

    def frule_via_ad(self, tangents: Any, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        flat, xs, paths, result = self._traced_call((f, *args), kwargs)
        moving = nonzero_parts(project((f, *args), tuple(tangents)), paths)
        ys, pull = self.reverse(flat, xs, tuple(moving)) if moving else (flat(xs), None)
        floats = tuple(k for k, y in enumerate(ys) if self.is_float(y))
        dys = self.transposed(ys, pull, moving, floats) if pull else ()
        y = insert(result[0], ys)
        return y, tangent_from_parts(y, {result[1][k]: dy for k, dy in zip(floats, dys)})

    def scale(self, t: Any, partial: Any) -> Any:
        """`t * partial` with strong zeros. Only a NaN is replaced, so that the product keeps its own derivatives."""
        product = t * partial
        return self.xp.where(self.xp.isnan(product) & ((t == 0) | (partial == 0)), 0, product)


def nonzero_parts(t: Any, paths: Any) -> Parts:
    return {k: part for k, path in enumerate(paths) if (part := needed(part_at(t, path))) is not None}
