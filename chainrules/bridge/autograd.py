"""autograd: one primitive for every operation. Its arrays are NumPy's, so `native=True` changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core import map_leaves
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from . import Bridge, Operation, needs_extra

with needs_extra("autograd"):
    import autograd.builtins
    import autograd.numpy as anp
    from autograd.extend import Box, defjvp_argnums, defvjp_argnums, notrace_primitive, primitive

_REAL = np.dtype(float)
_unboxed = notrace_primitive(lambda x: x)


class _Step:
    """One application of an operation. Integers have no vector space, so they bypass autograd through here."""

    __slots__ = ("floats", "op", "others")

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.floats: tuple[int, ...] = ()
        """The positions of the results that autograd sees."""
        self.others: list[Array] = []
        """All the results, with None for those."""


@primitive
def _bridged(step: _Step, *xs: Array) -> Value:
    ys = step.op.evaluate(list(map(np.asarray, xs)))
    step.floats = tuple([k for k, y in enumerate(ys) if y.dtype.kind in "fc"])
    step.others = [None if k in step.floats else y if y.ndim else y[()] for k, y in enumerate(ys)]
    floats = [ys[k] if ys[k].ndim else ys[k][()] for k in step.floats]
    return floats[0] if len(floats) == 1 else tuple(floats)


def _bind(op: Operation, xs: Sequence[Array]) -> Sequence[Array]:
    wanted = tuple([i for i, x in enumerate(xs) if isinstance(x, Box)])
    if not wanted:
        return [y if y.ndim else y[()] for y in op.evaluate(list(map(np.asarray, xs)))]
    step = _Step(op.recording(wanted))
    boxed = _bridged(step, *xs)
    ys = step.others.copy()
    for n, k in enumerate(step.floats):
        ys[k] = boxed if len(step.floats) == 1 else boxed[n]
    return ys


def _conj(x: Array) -> Array:
    """autograd's cotangents are the conjugates of ours."""
    return anp.conj(x) if isinstance(x, complex) or getattr(x, "dtype", _REAL).kind == "c" else x


def _make_vjp(argnums: Sequence[int], y: Value, args: Arguments, kwargs: Keywords) -> Callable[[Value], list[Array]]:
    step, *xs = args
    wanted = tuple([i - 1 for i in argnums])

    def vjp(dy: Value) -> list[Array]:
        floats = step.floats
        cotangents = {k: _conj(dy if len(floats) == 1 else dy[n]) for n, k in enumerate(floats)}
        dxs = step.op.pull_back(_bind, xs, step.others, cotangents, wanted)
        return [_conj(dxs[i]) for i in wanted]

    return vjp


def _jvp(argnums: Sequence[int], dxs: Sequence[Array], y: Value, args: Arguments, kwargs: Keywords) -> Value:
    step, *xs = args
    tangents = {i - 1: dx for i, dx in zip(argnums, dxs)}
    dys = step.op.push_forward(_bind, xs, step.others, tangents, step.floats)
    return dys[step.floats[0]] if len(dys) == 1 else autograd.builtins.tuple(dys.values())


defvjp_argnums(_bridged, _make_vjp)
defjvp_argnums(_bridged, _jvp)


def _open(path: object, x: Value) -> Value:
    """A boxed container as a container of boxes."""
    if isinstance(x, autograd.builtins.DictBox):
        return {key: _open(path, x[key]) for key in x}
    if isinstance(x, autograd.builtins.SequenceBox):
        cls, parts = type(_unboxed(x)), [_open(path, x[i]) for i in range(len(x))]
        return cls(parts) if cls in (list, tuple) else cls(*parts)
    return x


class _Autograd(Bridge):
    arrays, narrows = (Box,), False
    bind, detach = staticmethod(_bind), staticmethod(_unboxed)
    checkpoint = staticmethod(autograd.checkpoint)

    def handle(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        for x in (*args, *kwargs.values()):
            if not hasattr(x, "dtype") and type(x) is not float:  # a walk costs more than this look
                return super().handle(f, map_leaves(_open, args), map_leaves(_open, kwargs))
        return super().handle(f, args, kwargs)


_Autograd().register()
