"""What `from_torch` needs of PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.values.aliases import Array, NDArray, Value
from .tensors import is_float

Tensors = Sequence[Tensor]
Flat = Callable[[Tensors], list[Tensor]]


def _tensor(x: Array) -> Tensor:
    return torch.from_numpy(np.array(x))


def _array(x: Tensor) -> NDArray:
    return np.array(x.numpy(force=True))  # it may be a parameter, which will be written to


class TorchLender:
    def owns(self, x: Value) -> bool:
        return isinstance(x, Tensor)

    def at_home(self, x: Array, others: Tensors) -> Tensor:
        return _tensor(x).to(others[0].device)

    def evaluate(self, f: Flat, xs: Sequence[Array], wanted: Sequence[int]) -> tuple[list[NDArray], Flat]:
        """First order goes through torch.autograd, which unlike torch.func takes every Function and module."""
        with torch.inference_mode(False), torch.enable_grad():  # `f` may itself differentiate
            inputs = [_tensor(x).requires_grad_(i in wanted) for i, x in enumerate(xs)]
            ys = f([x.clone() if x.requires_grad else x for x in inputs])

        def pullback(dys: Sequence[Array]) -> list[NDArray]:
            pairs = [(y, _tensor(dy).to(y)) for y, dy in zip(filter(is_float, ys), dys) if y.requires_grad]
            if not pairs or not wanted:
                return [np.zeros_like(xs[i]) for i in wanted]
            (outputs, seeds), leaves = zip(*pairs), [inputs[i] for i in wanted]
            return list(map(_array, torch.autograd.grad(outputs, leaves, seeds, True, materialize_grads=True)))

        return list(map(_array, ys)), pullback

    def pull(self, f: Flat, xs: Tensors, dys: Tensors) -> list[Tensor]:
        ys, pullback = torch.func.vjp(f, list(xs))
        return pullback(list(map(Tensor.to, dys, ys)))[0]

    def push(self, f: Flat, xs: Tensors, dxs: Tensors) -> list[Tensor]:
        return torch.func.jvp(f, (list(xs),), (list(map(Tensor.to, dxs, xs)),))[1]
