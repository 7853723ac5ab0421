"""PyTorch: one `autograd.Function` for every operation."""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS, register_tracer
from ..core.dispatch.primitive import hidden_tracer_error
from ..core.errors import DifferentiationError, name_of, user_line
from ..core.values.aliases import Arguments, Keywords
from ..core.values.trees import search
from ..tracing.constants import Guard
from . import needs_extra, reruns, tickets
from .call import Call, insert
from .host import HostCall, no_such_dtype
from .native import NativeCall, shortcut
from .native_engine import NativeEngine
from .operations import Arrays, Flat, Indices, Mapped, Operation, pull_back, push_forward

with needs_extra("torch"):
    import torch
    from torch.autograd.forward_ad import unpack_dual
    from torch.func import debug_unwrap
    from torch.fx.experimental.proxy_tensor import get_proxy_mode
    from torch.overrides import TorchFunctionMode, has_torch_function


class _Torch(NativeEngine):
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
    """Keep torch.compile from translating `f`. Disabling it imports it, which is slow, so wait until it is loaded."""
    disabled: list[Callable[..., Any]] = []

    def uncompiled(*args: Any) -> Any:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return f(*args)
            disabled.append(torch.compiler.disable(f))
        return disabled[0](*args)

    return uncompiled


class _HostCall(HostCall):
    mutable = True  # PyTorch notices its own writes, but not those through `.data` or `.numpy()`


class _TensorLog(TorchFunctionMode):
    """Notes the tensors that a native body reads.

    One that is tracked, but is no argument, has its derivative silently dropped by torch.func and by forward mode.
    """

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
    log = call.log = _TensorLog() if transformed else contextlib.nullcontext()
    ys = _bind(call, xs)
    if isinstance(log, _TensorLog) and any(map(_is_tracked, list(log.seen.values()))):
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
    own = [x.detach().clone() for x in xs] if call.native else _to_numpy(call, xs)
    log = call.log if call.native and not op.is_derivative else contextlib.nullcontext()
    # With grad mode on, a parameter that is hidden in the body's closure shows in the result, or refuses NumPy.
    with torch.set_grad_enabled(call.grad_mode), log:
        ys = op.evaluate(own)
    # The tensor keeps the ticket alive, so the pullback is freed with the tensors that were saved for it.
    ticket = [torch.as_tensor(ys.pop())] if op.gives_ticket else []
    if call.native:
        if not op.is_derivative and any(y.requires_grad for y in ys):
            raise hidden_tracer_error(call.f)
        return *(y.detach() for y in ys), *ticket  # or the graph would hold the pullback, which holds the graph
    device = next((x.device for x in xs if not x.is_cpu), "cpu")
    devices = [xs[i].device for i in op.pulls_to] or [device] * len(ys)
    return *(torch.from_numpy(y).to(device) for y, device in zip(ys, devices)), *ticket


def _pull_back(op: Operation, xs: Arrays, dys: Arrays, needs: Any) -> tuple[Any, ...]:
    cotangents = {k: dy for k, dy in enumerate(dys) if dy is not None and _ENGINE.is_float(dy)}
    dxs = pull_back(_bind, op, xs, cotangents, tuple(i for i, need in enumerate(needs) if need))
    return tuple(map(dxs.get, range(op.arity)))


def _push_forward(op: Operation, xs: Arrays, dxs: Arrays, ys: Arrays) -> tuple[Any, ...]:
    # PyTorch hides from an outer forward mode whatever is computed here, unless it is done by a Function.
    tangents = {i: dx for i, dx in enumerate(dxs) if dx is not None and _ENGINE.is_float(xs[i])}
    floats = tuple(k for k, y in enumerate(ys) if _ENGINE.is_float(y))
    return tuple(map(push_forward(_bind, op, xs, tangents, floats).get, range(len(ys))))


class Bridged(torch.autograd.Function):
    """Any operation. Its first input is the `Operation`, and the others are tensors."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _evaluate(inputs[0], inputs[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        op = ctx.op = inputs[0]
        ctx.set_materialize_grads(False)
        # A pullback may share memory with the results, so those are saved too: PyTorch then notices a write to them.
        ctx.save_for_backward(*inputs[1:], *(output[::-1] if op.gives_ticket else ()))
        ctx.save_for_forward(*inputs[1:], *output)

    @staticmethod
    @_uncompiled
    def backward(ctx: Any, *dys: Any) -> tuple[Any, ...]:
        op = ctx.op
        return None, *_pull_back(op, ctx.saved_tensors[: op.arity + op.gives_ticket], dys, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: Any, *dxs: Any) -> tuple[Any, ...]:
        xs, ys = ctx.saved_tensors[: len(dxs)], ctx.saved_tensors[len(dxs) :]
        return _push_forward(ctx.op, (*xs, ys[-1]) if ctx.op.gives_ticket else xs, dxs, ys)

    @staticmethod
    def vmap(info: Any, dims: Any, op: Operation, *xs: Any) -> tuple[Any, Any]:
        mapped = Mapped(op, info.batch_size, [dim is not None for dim in dims[1:]])
        ys = _bind(mapped, [x if dim is None else x.movedim(dim, 0) for x, dim in zip(xs, dims[1:])])
        return tuple(ys), (0,) * len(ys)


class Quick(torch.autograd.Function):
    """`Bridged` at half the cost, for the commonest case: a NumPy call on the CPU, outside torch.func.

    A plain backward pass calls the pullback directly. Any other derivative gets a ticket, and goes through `Bridged`.
    """

    @staticmethod
    def forward(ctx: Any, call: Any, *xs: Any) -> tuple[Any, ...]:
        ctx.call, call.started = call, True
        wanted: Indices = ()
        arrays = _to_numpy(call, xs)
        if call.grad_mode:
            wanted = tuple(itertools.compress(range(len(xs)), ctx.needs_input_grad[1:]))
            torch.set_grad_enabled(True)  # as in _evaluate; PyTorch restores it
        arrays, pullback = call.record(arrays, wanted)
        ys = tuple(map(torch.from_numpy, arrays))
        holder = torch.from_numpy(_NOTHING)  # saved with the tensors, so that the pullback is freed with them
        ctx.wanted, holder.pullback = wanted, pullback
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(holder, *xs, *ys)
        ctx.save_for_forward(*xs, *ys)
        return ys

    @staticmethod
    @_uncompiled
    def backward(ctx: Any, *dys: Any) -> tuple[Any, ...]:
        call, wanted, saved = ctx.call, ctx.wanted, ctx.saved_tensors
        xs, pullback = saved[1 : call.arity + 1], getattr(saved[0], "pullback", None)  # hooks may have lost it
        if pullback is not None and len(dys) == 1 and _is_plain_pass(dys[0], xs):
            dxs = call.pull(pullback, (0,), _to_numpy(call, dys), wanted)
            if dxs is not None:
                return None, *map(dict(zip(wanted, map(torch.from_numpy, dxs))).get, range(call.arity))
        ticket = _ticket(wanted, pullback, saved[call.arity + 1 :])
        return None, *_pull_back(call, (*xs, ticket), dys, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: Any, *dxs: Any) -> tuple[Any, ...]:
        xs, ys = ctx.saved_tensors[: len(dxs)], ctx.saved_tensors[len(dxs) :]
        return _push_forward(ctx.call, (*xs, _ticket((), None, ys)), dxs, ys)


def _ticket(wanted: Indices, pullback: Any, ys: Arrays) -> Any:
    excerpts = [reruns.excerpt(y.numpy(force=True)) for y in ys]
    return torch.from_numpy(tickets.issue(tickets.Record(wanted, pullback, excerpts)))


def _is_plain_pass(dy: Any, xs: Arrays) -> bool:
    """Whether nothing differentiates or maps this backward pass."""
    if dy is None or torch.is_grad_enabled() or debug_unwrap(dy, recurse=False) is not dy:
        return False
    for x in (dy, *xs):  # noqa: SIM110  (a generator is slower)
        if unpack_dual(x).tangent is not None:
            return False
    return True


def _bind(op: Operation, xs: Arrays) -> Arrays:
    _refuse_graph_capture(op.call, xs)
    wanted = tuple(i for i, x in enumerate(xs) if x.requires_grad) if torch.is_grad_enabled() else ()
    recording = op.recording(wanted)
    ys = Bridged.apply(recording, *xs)
    return ys[:-1] if recording.gives_ticket and not op.gives_ticket else ys


def _refuse_graph_capture(call: Call, xs: Arrays) -> None:
    """make_fx records only PyTorch's own operations, and would take the result of NumPy code for a constant."""
    if has_torch_function(xs) and not call.native and get_proxy_mode() is not None:
        raise DifferentiationError(
            f"{name_of(call.f)} runs in NumPy, which torch.func.linearize, make_fx and torch.export can't record, at "
            f"{user_line()}.\nUse torch.func.jvp in place of linearize, or write the function with native=True."
        )


@_uncompiled
def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if found := shortcut(_ENGINE, f, args, kwargs):
        return found[0]
    call: Any = NativeCall(f, _ENGINE) if f.native else _HostCall(f)
    call.grad_mode = torch.is_grad_enabled()
    xs = call.take(args, kwargs, torch.Tensor, Guard if call.grad_mode else None)
    quick = not f.native and not has_torch_function(xs)
    for x in xs:
        quick = quick and x.is_cpu
    if quick:
        try:
            ys = Quick.apply(call, *xs)
            return insert(call.result, ys)
        except RuntimeError:  # torch.func refuses such a Function before it starts, and has no other way to tell
            if hasattr(call, "started"):
                raise
    ys = _bind_native(call, xs) if f.native else _bind(call, xs)
    return insert(call.result, ys)


def _refuse_proxy(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    raise DifferentiationError(
        f"torch.fx would trace the body of {name_of(f)} and lose its rule, at {user_line()}.\n"
        "Keep the call whole: name the function in torch.fx.wrap, or make its module a leaf."
    )


register_tracer(torch.Tensor, _handle)
register_tracer(torch.fx.Proxy, _refuse_proxy)
