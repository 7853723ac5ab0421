"""PyTorch: one `autograd.Function` for every operation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from ..core.errors import DifferentiationError, name_of, user_line
from ..core.interception import register_tracer
from ..core.parameters import Arguments, Keywords
from ..core.primitive import hidden_tracer_error
from ..engine.constants import Guard
from .call import insert
from .host import HostCall, no_such_dtype
from .native import Engine, Flat, NativeCall, shortcut
from .operations import Arrays, Mapped, Operation, pull_back, push_forward
from .tickets import Lease


class _Torch(Engine):
    classes, xp, detach = (torch.Tensor,), torch, staticmethod(torch.Tensor.detach)

    def kind(self, x: Any) -> str:
        return "f" if x.is_floating_point() else "c" if x.is_complex() else "i"

    def cast(self, x: Any, like: Any) -> Any:
        return x.to(like) if self.owns(x) else torch.tensor(x, dtype=like.dtype, device=like.device)

    def vjp(self, f: Callable[[Arrays], tuple[list[Any], Any]], xs: Arrays) -> tuple[list[Any], Flat, Any]:
        ys, pullback, others = torch.func.vjp(f, list(xs), has_aux=True)
        return ys, lambda dys: pullback(dys)[0], others

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
        return torch.vmap(lambda *row: f(row), tuple(0 if b else None for b in batched))(*xs)


_ENGINE = _Torch()


class _Ticket(np.ndarray):
    """A ticket that holds its lease, so that the pullback is freed with the tensors that were saved for it."""

    __slots__ = ("lease",)
    lease: Lease


def _to_numpy(op: Operation, x: Any) -> Any:
    try:
        return x.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        if "ScalarType" in str(error):
            raise no_such_dtype(op.call.f, x.dtype) from None
        raise DifferentiationError(
            f"{name_of(op.call.f)} runs in NumPy, and was given a tensor whose values can't be read (device {x.device}, "
            f"layout {x.layout}), at {user_line()}: {error}\nPass dense tensors, or use native=True. In place of "
            "vectorize=True and is_grads_batched=True, use torch.func."
        ) from error


def _evaluate(op: Operation, xs: Arrays) -> tuple[Any, ...]:
    lease = Lease() if op.records else None
    # With grad mode on, a parameter that is hidden in the body's closure shows in the result, or refuses NumPy.
    with torch.set_grad_enabled(op.call.tracking):  # type: ignore[attr-defined]
        if op.call.native:
            ys = op.evaluate([x.detach().clone() for x in xs], lease)
        else:
            ys = op.evaluate([_to_numpy(op, x) for x in xs], lease)
    if lease:
        ys[-1] = ys[-1].view(_Ticket) if not op.call.native else ys[-1].copy().view(_Ticket)
        ys[-1].lease = lease
    if op.call.native:
        ys = [y if isinstance(y, torch.Tensor) else torch.from_numpy(y) for y in ys]
        if op.linear_from == op.arity and any(y.requires_grad for y in ys):
            raise hidden_tracer_error(op.call.f)
        return tuple(y.detach() for y in ys)  # or the graph would hold the pullback, which holds the graph
    ys = list(map(torch.from_numpy, ys))
    if not all([x.is_cpu for x in xs]):  # noqa: C419  (a list is faster)
        device = next(x.device for x in xs if not x.is_cpu)
        homes = [xs[i].device for i in op.pulls_to] or [device] * len(ys)
        ys[: len(ys) - op.records] = [y.to(home) for y, home in zip(ys[: len(ys) - op.records], homes)]
    return tuple(ys)


class Bridged(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _evaluate(inputs[0], inputs[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        op = ctx.op = inputs[0]
        ctx.floats = tuple([k for k, y in enumerate(output) if y.is_floating_point() or y.is_complex()])
        ctx.count = len(output)
        ctx.set_materialize_grads(False)
        # A pullback may share memory with the results, so those are saved too: PyTorch then notices a write to them.
        ctx.save_for_backward(*inputs[1:], *(output[::-1] if op.records else ()))
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *dys: Any) -> tuple[Any, ...]:
        op = ctx.op
        xs = ctx.saved_tensors[: op.arity + op.records]
        wanted = tuple([i for i, need in enumerate(ctx.needs_input_grad[1:]) if need])
        dxs = pull_back(_bind_derivative, op, xs, {k: dys[k] for k in ctx.floats if dys[k] is not None}, wanted)
        return None, *map(dxs.get, range(op.arity))

    @staticmethod
    def jvp(ctx: Any, _: Any, *dxs: Any) -> tuple[Any, ...]:
        # PyTorch hides from an outer forward mode whatever is computed here, unless it is done by a Function.
        xs = ctx.saved_tensors[: ctx.op.arity]
        tangents = {i: dx for i, dx in enumerate(dxs) if dx is not None and _ENGINE.is_float(xs[i])}
        return tuple(map(push_forward(_bind, ctx.op, xs, tangents, ctx.floats).get, range(ctx.count)))

    @staticmethod
    def vmap(info: Any, dims: Any, op: Operation, *xs: Any) -> tuple[Any, Any]:
        mapped = Mapped(op, info.batch_size, [dim is not None for dim in dims[1:]])
        ys = _bind(mapped, [x if dim is None else x.movedim(dim, 0) for x, dim in zip(xs, dims[1:])])
        return tuple(ys), (0,) * len(ys)


# `apply` asks for this signature at every call.
Bridged.forward.__signature__ = inspect.signature(Bridged.forward)  # type: ignore[attr-defined]


def _bind(op: Operation, xs: Arrays) -> Arrays:
    wanted = tuple([i for i, x in enumerate(xs) if x.requires_grad]) if torch.is_grad_enabled() else ()
    recording = op.recording(wanted) if wanted else op
    ys = Bridged.apply(recording, *xs)
    return ys[:-1] if recording.records and not op.records else ys


def _bind_derivative(op: Operation, xs: Arrays) -> Arrays:
    """The last backward pass, which nothing differentiates or maps, needs no Function."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(_bind)(op, xs)
    if torch.is_grad_enabled():
        return _bind(op, xs)
    for x in xs:
        if debug_unwrap(x, recurse=False) is not x or unpack_dual(x).tangent is not None:
            return _bind(op, xs)
    return _evaluate(op, xs)


def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if torch.compiler.is_compiling():  # it would translate the NumPy code to PyTorch's
        return torch.compiler.disable(_handle)(f, args, kwargs)
    if found := shortcut(_ENGINE, f, args, kwargs):
        return found[0]
    call: Any = NativeCall(f, _ENGINE) if f.native else HostCall(f)
    call.tracking = torch.is_grad_enabled()
    ys = _bind(call, call.take(args, kwargs, torch.Tensor, Guard if call.tracking else None))
    return insert(call.result, ys)


register_tracer(torch.Tensor, _handle)
