"""Whole Jacobians and Hessians, a row or a column at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.errors import DifferentiationError, user_line
from ..core.tangent import build_tangent, tangent_from_parts, zeros_for
from ..core.values.arrays import deferred_kind, dtype_of, has_unknown_size, is_inexact, shape_of
from ..core.values.trees import Path, leaves
from ..core.zeros import NO_TANGENT
from ..tracing.reruns import not_repeatable, same_floats
from .passes import Tape, push
from .transforms import Argnums, P, Transformed, grad

Floats = dict[Path, Any]
Blocks = dict[tuple[Path, Path], Any]
"""The Jacobian of each float of the result by each float of the arguments, keyed by their two paths."""


def _floats(x: Any) -> Floats:
    return {path: leaf for path, leaf in leaves(x) if is_inexact(leaf)}


def _is_complex(x: Any) -> bool:
    return dtype_of(x).kind == "c"


def _size(floats: Floats) -> int:
    return sum(math.prod(shape_of(x)) * (1 + _is_complex(x)) for x in floats.values())


def _over_basis(x: Any, apply: Callable[[Any], Floats]) -> Iterator[Floats]:
    """`apply` at each unit array of `x`'s space; for a complex `x`, combined with its value at i times the unit."""
    for index in np.ndindex(shape_of(x)):
        unit = np.zeros(shape_of(x), dtype_of(x))
        unit[index] = 1
        found = apply(unit[()])
        if _is_complex(x):
            imaginary = apply(unit[()] * 1j)
            found = {path: found.get(path, 0) + 1j * imaginary.get(path, 0) for path in {**found, **imaginary}}
        yield found


def _block(slices: list[Floats], path: Path, like: Any, axis: int, y: Any, x: Any) -> Any:
    """The Jacobian of `y` by `x`, from its rows (`axis` 0) or columns (-1). Each is at `path`, and shaped as `like`."""
    shape = shape_of(y) + shape_of(x)
    dtype = np.result_type(dtype_of(x), 1j) if _is_complex(y) else dtype_of(x)
    if not any(path in found for found in slices):
        return np.zeros(shape, dtype)[()]
    zeros = zeros_for(like)
    parts = [found.get(path, zeros) for found in slices]
    block = np.stack([p.toarray() for p in parts] if hasattr(like, "toarray") else parts, axis).reshape(shape)
    return (block if block.dtype == dtype else block.astype(dtype))[()]


def _by_rows(tape: Tape, ys: Floats, xs: Floats) -> Blocks:
    nodes, blocks = {leaf.path: leaf.node for leaf in tape.outputs}, {}
    for out, y in ys.items():
        node = nodes.get((0, *out))
        rows = [] if node is None else list(_over_basis(y, lambda unit, node=node: tape.parts([(node, unit)])))  # type: ignore[misc]
        blocks.update({(out, path): _block(rows, path, x, 0, y, x) for path, x in xs.items()})
    return blocks


def _by_columns(f: Callable[..., Any], args: list[Any], ys: Floats, xs: Floats) -> Blocks:
    blocks = {}
    for path, x in xs.items():

        def column(unit: Any, path: Path = path) -> Floats:
            y, found = push(lambda *given: f(*given)[0], args, tuple(tangent_from_parts(args, {path: unit})))
            if not same_floats(_floats(y), ys, normwise=True):  # columns of different draws make no one Jacobian
                raise not_repeatable("the function given to jacobian", user_line())
            return found

        columns = list(_over_basis(x, column))
        blocks.update({(out, path): _block(columns, out, y, -1, y, x) for out, y in ys.items()})
    return blocks


def _with_no_aux(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (f(*args), None)


def _jacobian(how: Transformed, f: Callable[..., Any], args: list[Any]) -> Any:
    if not how.has_aux:
        f = _with_no_aux(f)
    tape = Tape(f, args)
    y, aux = tape.y
    ys, xs = _floats(y), _floats(args)
    if any(map(_is_complex, ys.values())) and any(map(_is_complex, xs.values())):
        raise DifferentiationError(
            f"one matrix can't hold the derivative of a complex result by a complex argument, at {user_line()}.\n"
            "Pass the real and imaginary parts as real arguments, or use jvp or vjp."
        )
    for x in (*ys.values(), *xs.values()):
        if (kind := deferred_kind(x)) and has_unknown_size(x):
            raise kind.refusal(
                "jacobian", "a mask has made a length unknown.", "Mask with np.where, or use jvp or vjp."
            )
    ways = [lambda: _by_rows(tape, ys, xs), lambda: _by_columns(f, args, ys, xs)]
    if 2 * _size(xs) < _size(ys):  # a column runs the function again, and a row only its tape
        ways.reverse()
    try:
        blocks = ways[0]()
    except DifferentiationError as refusal:  # some rules serve one direction only
        try:
            blocks = ways[1]()
        except DifferentiationError:
            raise refusal from None
        # What one direction refuses as singular, the other may return as NaN.
        if any(deferred_kind(block) or not np.all(np.isfinite(block)) for block in blocks.values()):
            raise

    def for_result(out: Path, result: Any) -> Any:
        if not is_inexact(result):
            return None if result is None else NO_TANGENT

        def for_argument(path: Path, x: Any) -> Any:
            return blocks.get((out, path), None if x is None else NO_TANGENT)

        return how.pick(build_tangent(args, for_argument, containers=True))

    found = build_tangent(y, for_result, containers=True)
    return (found, aux) if how.has_aux else found


def jacobian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the Jacobian of `f`, of shape `y.shape + x.shape`, in the cheaper direction.

    For structs it has the result's structure, with the argument's structure at each of its floats.
    """
    return Transformed(_jacobian, f, argnums, has_aux)


def hessian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the Hessian of `f`: the Jacobian of its gradient."""
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)
