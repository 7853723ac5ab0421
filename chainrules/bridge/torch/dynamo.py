"""What `torch.compile` sees of a call of a primitive. It translates `call`, and guards on whatever that reads."""

from __future__ import annotations

import os
import types
import weakref
from typing import Any

import numpy as np
import torch

from ...core.values.aliases import Arguments, Function, Keywords, Value
from ..scopes import current

_primitives: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()
_results = types.SimpleNamespace()
"""For each name, the result with positions for its tensors. torch.compile would read a dict only once."""
_STATIC = (type(None), bool, int, float, complex, str)


def call(f: Any, args: Arguments, kwargs: Keywords) -> Value:
    """With a declared result, one node of the graph. Otherwise a graph break."""
    if f.out is None or not _fits_a_graph((args, kwargs)):
        return _outside_the_graph(f, args, kwargs)
    cells = getattr(f.body, "__closure__", None) or ()
    name = _name(f, id(f), id(current.scope), *[id(cell.cell_contents) for cell in cells])
    ys = _node(name, _map(_as_tensor, args), _map(_as_tensor, kwargs))
    result = getattr(_results, name)
    if result is None:
        return _outside_the_graph(f, args, kwargs)
    return _map(lambda x: ys[x] if type(x) is int else x, result)


def _fits_a_graph(x: Value) -> bool:
    if type(x) in (list, dict) or isinstance(x, tuple):
        return all(_fits_a_graph(part) for part in (x.values() if type(x) is dict else x))
    return isinstance(x, (torch.Tensor, np.ndarray, *_STATIC))


def _map(visit: Function, x: Value) -> Value:
    """`map_leaves`, as far as torch.compile can translate it."""
    if type(x) is dict:
        return {key: _map(visit, part) for key, part in x.items()}
    if type(x) is list or isinstance(x, tuple):
        parts = [_map(visit, part) for part in x]
        return type(x)(*parts) if hasattr(x, "_fields") else type(x)(parts)
    return visit(x)


def _as_tensor(x: Value) -> Value:
    return torch.from_numpy(x) if isinstance(x, np.ndarray) else x


@torch.compiler.disable(reason="A primitive is part of the graph if it declares `out`, and takes tensors and numbers.")
def _outside_the_graph(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    return f(*args, **kwargs)


@torch.compiler.assume_constant_result
def _name(f: Function, *guarded: int) -> str:
    name = os.urandom(8).hex()
    _primitives[name] = f
    return name


@torch.compiler.allow_in_graph
def _node(name: str, args: Arguments, kwargs: Keywords) -> Value:
    """A node gives only tensors, so the struct around them is kept aside."""
    ys: list[torch.Tensor] = []

    def to_position(x: Value) -> Value:
        if isinstance(x, torch.Tensor):
            ys.append(x)
            return len(ys) - 1
        return x if x is None or type(x) is str else NotImplemented

    result = _map(to_position, _primitives[name](*args, **kwargs))
    setattr(_results, name, result if _fits_a_graph(result) else None)
    return tuple(ys)
