"""Nodes for the linear algebra of square matrices, which native code has its own versions of."""

from __future__ import annotations

import functools

import numpy as np

from ...core.values.aliases import Arguments, Array, Function, Keywords
from ..graph import ALGEBRA, Graph, Node
from .opaque import is_numeric
from .values import Recorded, node_of

OPERAND_COUNTS: dict[Function | str, int] = {
    **dict.fromkeys((np.linalg.solve, "strong_solve"), 2),
    **dict.fromkeys((np.linalg.inv, "strong_inv", "regular_inv", np.linalg.det, "cofactors", np.linalg.cholesky), 1),
}


def algebra(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    if len(args) != OPERAND_COUNTS.get(f, OPERAND_COUNTS.get(f.__name__)) or kwargs not in ({}, {"upper": False}):
        return None
    if not all(isinstance(x, Recorded) or is_numeric(x) for x in args):
        return None
    return graph.add(ALGEBRA, getattr(f, "body", f), tuple([node_of(graph, x) for x in args]), f.__name__, y, f)


def triangular(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    if (
        len(args) != 3
        or type(args[2]) is not bool
        or not all(isinstance(x, Recorded) or is_numeric(x) for x in args[:2])
    ):
        return None
    solve, name = functools.partial(f.body, lower=args[2]), "solve_lower" if args[2] else "solve_upper"  # type: ignore[attr-defined]
    return graph.add(ALGEBRA, solve, (node_of(graph, args[0]), node_of(graph, args[1])), name, y, name)


def _sign(a: Array) -> Array:
    return np.linalg.slogdet(a).sign


def _log_size(a: Array) -> Array:
    return np.linalg.slogdet(a).logabsdet


def slogdet(a: Recorded) -> tuple[Array, Array]:
    """Each part is a node, so that the sign is dropped where nothing needs it."""
    recorder, parts = a.owner, zip(("sign", "logabsdet"), (_sign, _log_size), np.linalg.slogdet(a.primal))
    sign, size = (recorder.wrap(y, recorder.graph.add(ALGEBRA, f, (a.node,), name, y, f)) for name, f, y in parts)
    return sign, size
