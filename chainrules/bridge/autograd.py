"""autograd: one primitive for every operation. Its arrays are NumPy's, so `native=True` changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.interception import register_tracer
from ..core.values.aliases import Arguments, Keywords
from ..core.values.trees import map_leaves
from ..tracing.constants import Guard
from . import needs_extra
from .call import detached, insert
from .host import HostCall
from .operations import Arrays, Operation, pull_back, push_forward

with needs_extra("autograd"):
    import autograd.builtins
    import autograd.numpy as anp
    from autograd.extend import Box, defjvp_argnums, defvjp_argnums, notrace_primitive, primitive

_REAL = np.dtype(float)
_unboxed = notrace_primitive(lambda x: x)


class _Call(HostCall):
    narrows, mutable = False, True


class _Step:
    """One application of an operation. Integers have no vector space, so they bypass autograd through here."""

    __slots__ = ("floats", "op", "others")

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.floats: tuple[int, ...] = ()
        """The positions of the results that autograd sees."""
        self.others: list[Any] = []
        """All the results, with None for those."""

    def with_ticket(self, xs: Arrays) -> Arrays:
        return [*xs, self.others[-1]] if self.op.gives_ticket else xs


@primitive
def _bridged(step: _Step, *xs: Any) -> Any:
    ys = step.op.evaluate(list(map(np.asarray, xs)))
    step.floats = tuple([k for k, y in enumerate(ys) if y.dtype.kind in "fc"])
    step.others = [None if k in step.floats else y if y.ndim else y[()] for k, y in enumerate(ys)]
    floats = [ys[k] if ys[k].ndim else ys[k][()] for k in step.floats]
    return floats[0] if len(floats) == 1 else tuple(floats)


def _bind(op: Operation, xs: Arrays) -> Arrays:
    wanted = tuple([i for i, x in enumerate(xs) if isinstance(x, Box)])
    if not wanted:
        return [y if y.ndim else y[()] for y in op.evaluate(list(map(np.asarray, xs)))]
    step = _Step(op.recording(wanted))
    boxed = _bridged(step, *xs)
    ys = step.others.copy()
    for n, k in enumerate(step.floats):
        ys[k] = boxed if len(step.floats) == 1 else boxed[n]
    return ys


def _conj(x: Any) -> Any:
    """autograd's cotangents are the conjugates of ours."""
    return anp.conj(x) if isinstance(x, complex) or getattr(x, "dtype", _REAL).kind == "c" else x


def _make_vjp(argnums: Any, y: Any, args: Any, kwargs: Any) -> Callable[[Any], Any]:
    step, *xs = args
    wanted = tuple([i - 1 for i in argnums])

    def vjp(dy: Any) -> Any:
        floats = step.floats
        cotangents = {k: _conj(dy if len(floats) == 1 else dy[n]) for n, k in enumerate(floats)}
        dxs = pull_back(_bind, step.op, step.with_ticket(xs), cotangents, wanted)
        return [_conj(dxs[i]) for i in wanted]

    return vjp


def _jvp(argnums: Any, dxs: Any, y: Any, args: Any, kwargs: Any) -> Any:
    step, *xs = args
    tangents = {i - 1: dx for i, dx in zip(argnums, dxs)}
    dys = push_forward(_bind, step.op, step.with_ticket(xs), tangents, step.floats)
    return dys[step.floats[0]] if len(dys) == 1 else autograd.builtins.tuple(dys.values())


defvjp_argnums(_bridged, _make_vjp)
defjvp_argnums(_bridged, _jvp)


def _open(path: Any, x: Any) -> Any:
    """A boxed container as a container of boxes."""
    if isinstance(x, autograd.builtins.DictBox):
        return {key: _open(path, x[key]) for key in x}
    if isinstance(x, autograd.builtins.SequenceBox):
        cls, parts = type(_unboxed(x)), [_open(path, x[i]) for i in range(len(x))]
        return cls(parts) if cls in (list, tuple) else cls(*parts)
    return x


def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if f is ignore_derivatives:
        return detached(f.body(*args, **kwargs), Box, _unboxed)
    call = _Call(f)
    xs = call.take(args, kwargs, Box, Guard)
    if not all([hasattr(x, "dtype") for x in xs]):  # noqa: C419  (a list is faster)
        # Some are boxed containers. Opening costs a walk of the arguments, so it is not done first.
        call = _Call(f)
        xs = call.take(map_leaves(_open, args), map_leaves(_open, kwargs), Box, Guard)
    ys = _bind(call, xs)
    return insert(call.result, ys)


register_tracer(Box, _handle)
