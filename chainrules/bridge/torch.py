"""PyTorch: one `autograd.Function` for every operation."""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from ..core.errors import DifferentiationError, name_of, user_line
from ..core.interception import ATOMS, register_tracer
from ..core.parameters import Arguments, Keywords
from ..core.primitive import hidden_tracer_error
from ..core.trees import search
from ..engine.constants import Guard
from . import tickets
from .call import Call, insert
from .config import Engine, Flat
from .host import HostCall, no_such_dtype
from .native import NativeCall, shortcut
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
_NOTHING = np.zeros(0)


def _uncompiled(f: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile would translate NumPy code. To disable it is to import it, so that waits until it is loaded."""
    disabled: list[Callable[..., Any]] = []

    def uncompiled(*args: Any) -> Any:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return f(*args)
            disabled.append(torch.compiler.disable(f))
        return disabled[0](*args)

    return uncompiled


class _Ticket(np.ndarray):
    """A ticket that holds its lease, so that the pullback is freed with the tensors that were saved for it."""

    __slots__ = ("lease",)
    lease: Lease


def _holding(ticket: Any, lease: Lease) -> Any:
    holder = ticket.view(_Ticket)
    holder.lease = lease
    return holder


class _Witness(torch.overrides.TorchFunctionMode):
    """Notes the tensors that a native body reads. torch.func and forward mode take a hidden one for a constant."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update({id(x): x for x in search((args, kwargs), ATOMS) if _ENGINE.is_float(x)})
        return f(*args, **(kwargs or {}))


def _is_tracked(x: Any) -> bool:
    """Whether any differentiation in progress follows `x`."""
    x = x.view_as(x)  # this sheds the levels of torch.func that have ended
    while not x.requires_grad and unpack_dual(x).tangent is None:
        if (inner := debug_unwrap(x, recurse=False)) is x:
            return False
        x = inner
    return True


def _bind_native(call: Any, xs: Arrays) -> Arrays:
    probe = xs[0].detach()
    transformed = debug_unwrap(probe) is not probe or any(unpack_dual(x).tangent is not None for x in xs)
    witness = call.witness = _Witness() if transformed else contextlib.nullcontext()
    ys = _bind(call, xs)
    if isinstance(witness, _Witness) and any(map(_is_tracked, list(witness.seen.values()))):
        raise hidden_tracer_error(call.f)
    return ys


def _to_numpy(call: Call, xs: Arrays) -> list[Any]:
    try:
        return list(map(torch.Tensor.numpy, xs))
    except (TypeError, RuntimeError):  # on a GPU, say, or a lazy conjugate
        arrays = []
    for x in xs:
        try:
            arrays.append(x.numpy(force=True))
        except (TypeError, RuntimeError) as error:
            if "ScalarType" in str(error):
                raise no_such_dtype(call.f, x.dtype) from None
            raise DifferentiationError(
                f"{name_of(call.f)} runs in NumPy, and was given a tensor whose values can't be read (device "
                f"{x.device}, layout {x.layout}), at {user_line()}: {error}\nPass dense tensors, or use native=True. "
                "In place of vectorize=True and is_grads_batched=True, use torch.func."
            ) from error
    return arrays


def _evaluate(op: Operation, xs: Arrays) -> tuple[Any, ...]:
    call: Any = op.call
    lease = Lease()
    own = [x.detach().clone() for x in xs] if call.native else _to_numpy(call, xs)
    witness = call.witness if call.native and op.linear_from == op.arity else contextlib.nullcontext()
    # With grad mode on, a parameter that is hidden in the body's closure shows in the result, or refuses NumPy.
    with torch.set_grad_enabled(call.tracking), witness:
        ys = op.evaluate(own, lease)
    ticket = [torch.as_tensor(_holding(ys.pop(), lease) if lease else ys.pop())] if op.records else []
    if call.native:
        if op.linear_from == op.arity and any(y.requires_grad for y in ys):
            raise hidden_tracer_error(call.f)
        return *(y.detach() for y in ys), *ticket  # or the graph would hold the pullback, which holds the graph
    device = next((x.device for x in xs if not x.is_cpu), "cpu")
    devices = [xs[i].device for i in op.pulls_to] or [device] * len(ys)
    return *(torch.from_numpy(y).to(device) for y, device in zip(ys, devices)), *ticket


def _pull_back(op: Operation, xs: Arrays, dys: Arrays, needs: Any) -> tuple[Any, ...]:
    cotangents = {k: dy for k, dy in enumerate(dys) if dy is not None and _ENGINE.is_float(dy)}
    dxs = pull_back(_bind, op, xs, cotangents, tuple(i for i, need in enumerate(needs) if need))
    return tuple(map(dxs.get, range(op.arity)))


class Bridged(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _evaluate(inputs[0], inputs[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        op = ctx.op = inputs[0]
        ctx.set_materialize_grads(False)
        # A pullback may share memory with the results, so those are saved too: PyTorch then notices a write to them.
        ctx.save_for_backward(*inputs[1:], *(output[::-1] if op.records else ()))
        ctx.save_for_forward(*inputs[1:], *output)

    @staticmethod
    @_uncompiled
    def backward(ctx: Any, *dys: Any) -> tuple[Any, ...]:
        op = ctx.op
        return None, *_pull_back(op, ctx.saved_tensors[: op.arity + op.records], dys, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: Any, *dxs: Any) -> tuple[Any, ...]:
        # PyTorch hides from an outer forward mode whatever is computed here, unless it is done by a Function.
        xs, ys = ctx.saved_tensors[: len(dxs)], ctx.saved_tensors[len(dxs) :]
        tangents = {i: dx for i, dx in enumerate(dxs) if dx is not None and _ENGINE.is_float(xs[i])}
        floats = tuple(k for k, y in enumerate(ys) if _ENGINE.is_float(y))
        return tuple(map(push_forward(_bind, ctx.op, xs, tangents, floats).get, range(len(ys))))

    @staticmethod
    def vmap(info: Any, dims: Any, op: Operation, *xs: Any) -> tuple[Any, Any]:
        mapped = Mapped(op, info.batch_size, [dim is not None for dim in dims[1:]])
        ys = _bind(mapped, [x if dim is None else x.movedim(dim, 0) for x, dim in zip(xs, dims[1:])])
        return tuple(ys), (0,) * len(ys)


class Quick(torch.autograd.Function):
    """`Bridged` at half the cost, for a step of training: a NumPy call on the CPU, outside torch.func."""

    @staticmethod
    def forward(ctx: Any, call: Any, *xs: Any) -> tuple[Any, ...]:
        ctx.op, call.started = call, True
        wanted = ctx.wanted = tuple(itertools.compress(range(len(xs)), ctx.needs_input_grad[1:]))
        arrays = _to_numpy(call, xs)
        torch.set_grad_enabled(True)  # as in _evaluate; PyTorch restores it
        arrays, pullback = call.record(arrays, wanted)
        ys = tuple(map(torch.from_numpy, arrays))
        holder = torch.from_numpy(_NOTHING)
        holder.pullback = pullback
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(holder, *xs, *ys)
        ctx.save_for_forward(*xs, *ys)
        return ys

    @staticmethod
    @_uncompiled
    def backward(ctx: Any, *dys: Any) -> tuple[Any, ...]:
        call, wanted, saved = ctx.op, ctx.wanted, ctx.saved_tensors
        xs, pullback = saved[1 : call.arity + 1], getattr(saved[0], "pullback", None)  # hooks may have lost it
        if pullback is not None:
            if len(dys) == 1 and _is_last_pass(dys[0], xs):
                dxs = call.pull(pullback, (0,), _to_numpy(call, dys), wanted)
                if dxs is not None:
                    return None, *map(dict(zip(wanted, map(torch.from_numpy, dxs))).get, range(call.arity))
            lease = Lease()
            xs = *xs, torch.from_numpy(_holding(tickets.file((wanted, pullback), lease, ()), lease))
        return None, *_pull_back(call, xs, dys, ctx.needs_input_grad[1:])

    jvp = Bridged.jvp


def _is_last_pass(dy: Any, xs: Arrays) -> bool:
    """Whether nothing differentiates or maps this backward pass."""
    if dy is None or torch.is_grad_enabled() or debug_unwrap(dy, recurse=False) is not dy:
        return False
    for x in (dy, *xs):  # noqa: SIM110  (a generator is slower)
        if unpack_dual(x).tangent is not None:
            return False
    return True


def _bind(op: Operation, xs: Arrays) -> Arrays:
    wanted = tuple(i for i, x in enumerate(xs) if x.requires_grad) if torch.is_grad_enabled() else ()
    recording = op.recording(wanted) if wanted else op
    ys = Bridged.apply(recording, *xs)
    return ys[:-1] if recording.records and not op.records else ys


@_uncompiled
def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if found := shortcut(_ENGINE, f, args, kwargs):
        return found[0]
    call: Any = NativeCall(f, _ENGINE) if f.native else HostCall(f)
    quick = call.tracking = torch.is_grad_enabled()
    xs = call.take(args, kwargs, torch.Tensor, Guard if quick else None)
    for x in xs:
        quick = quick and x.is_cpu
    if quick and not f.native:
        try:
            ys = Quick.apply(call, *xs)
            return insert(call.result, ys)
        except RuntimeError:  # torch.func refuses such a Function before it starts, and has no other way to tell
            if hasattr(call, "started"):
                raise
    ys = _bind_native(call, xs) if f.native else _bind(call, xs)
    return insert(call.result, ys)


register_tracer(torch.Tensor, _handle)
