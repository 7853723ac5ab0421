"""`scan` itself."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ...core.dispatch.interception import pack_object_arrays
from ...core.errors import user_line
from ...core.values.aliases import Array, Value
from ...core.values.arrays import as_array, is_array, shape_of
from ...core.values.trees import Path, leaves, show_path
from ...engine.pattern_trace import PatternTrace
from ...tracing.running import running_traces
from ..recording.looping import Manner, Scan
from ..recording.recorder import running_recorder
from ..signature import parts_of
from .capturing import Trial, arrays_in, copied, take_step, with_arrays
from .transforming import rolled

Carry = TypeVar("Carry")
_SHORTEST = 4  # fewer steps than this are not worth a loop
_TRIALS = 8  # steps within which the carry's types must settle


def scan(
    f: Callable[[Carry, Value], tuple[Carry, Value]], init: Carry, xs: Value = None, length: int | None = None
) -> tuple[Carry, Value]:
    """`carry, y = f(carry, x)` for each row `x` of `xs`. Returns the last carry, and the `y`s stacked along a new axis.

    Under `compile` it stays a loop, and so do its derivatives: recording it takes the same time for any length.

    Args:
        f: the step. The carry that it returns must have the structure and shapes of `init`.
        init: the first carry: an array, a struct of arrays, or None. Each step gets a copy of its carry.
        xs: an array, or a struct of arrays of one length, or None.
        length: the number of steps. It is needed if `xs` is None.

    Examples:
        >>> import numpy as np
        >>> total, before = scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
        >>> float(total), before
        (6.0, array([0., 1., 3.]))
    """
    if not callable(f):
        raise TypeError(f"scan takes a function, not a {type(f).__name__}.")
    xs = _as_arrays(pack_object_arrays(xs))
    count, rows = _count(xs, length), arrays_in(xs)
    carry = pack_object_arrays(init)
    shapes = _shapes(carry)
    if not count:
        return copied(carry), _no_results(f, carry, xs)
    finds_pattern = any(isinstance(trace, PatternTrace) for trace in running_traces())  # which needs every step
    recorder = None if finds_pattern else running_recorder()
    ys: list[Value] = []
    for t in range(count):
        trial = Trial.of(recorder, f, carry) if recorder and t < _TRIALS and count - t > _SHORTEST else None
        carry, y = take_step(f, carry, with_arrays(xs, [x[t] for x in rows]))
        _require_shapes("the carry", shapes, carry, t)
        ys.append(y)
        if trial and (body := trial.body(carry, xs, y)):
            how = Manner(count - t - 1, may_vary=body.may_vary)
            last, rest = rolled(Scan(body.step, how), arrays_in(carry), [x[t + 1 :] for x in rows], body.constants)
            stacked = _stacked(ys)
            whole = [np.concatenate(parts) for parts in zip(arrays_in(stacked), rest, strict=True)]
            return with_arrays(carry, last), with_arrays(stacked, whole)
    return carry, _stacked(ys)


def _as_arrays(xs: Value) -> Value:
    """As a struct, a list of numbers would have no rows, so it stands for an array."""
    struct = None if _is_list_of_numbers(xs) else parts_of(type(xs))
    if struct is not None:
        return struct.replace(xs, {key: _as_arrays(part) for key, part in struct.fields(xs).items()})
    return xs if xs is None else as_array(xs)


def _is_list_of_numbers(x: Value) -> bool:
    return type(x) is list and all((is_array(part) and not shape_of(part)) or _is_list_of_numbers(part) for part in x)


def _count(xs: Value, length: int | None) -> int:
    lengths = {} if length is None else {operator.index(length): "length is"}
    for path, x in leaves(xs):
        if x is not None:
            if not shape_of(x):
                raise ValueError(f"xs{show_path(path)} of scan has no axis to go along, at {user_line()}.")
            lengths.setdefault(x.shape[0], f"xs{show_path(path)} has length")
    if len(lengths) != 1 or min(lengths) < 0:
        found = ", and ".join(f"{what} {n}" for n, what in lengths.items()) or "neither xs nor length is given"
        raise ValueError(f"scan needs one number of steps, but {found}, at {user_line()}.")
    return min(lengths)


def _shapes(x: Value) -> dict[Path, object]:
    return {path: shape_of(leaf) if is_array(leaf) else type(leaf).__name__ for path, leaf in leaves(x)}


def _require_shapes(what: str, shapes: dict[Path, object], x: Value, t: int) -> None:
    if (now := _shapes(x)) != shapes:
        path = next(path for path in {**shapes, **now} if shapes.get(path) != now.get(path))
        was, found = (
            f"of shape {s}" if type(s) is tuple else f"a {s}" if s else "absent"
            for s in (shapes.get(path), now.get(path))
        )
        raise ValueError(
            f"{what}{show_path(path)} of a scan was {was}, and is {found} after step {t}, at {user_line()}.\n"
            "It must keep its structure and shapes from the start."
        )


def _stacked(ys: list[Value]) -> Value:
    shapes = _shapes(ys[0])
    columns: dict[Path, list[Array]] = {path: [] for path in shapes}
    for t, y in enumerate(ys):
        _require_shapes("the result y", shapes, y, t)
        for path, leaf in leaves(y):
            columns[path].append(leaf)
    for path, (first, *_) in columns.items():
        if first is not None and not is_array(first):
            raise TypeError(f"scan can't stack y{show_path(path)}, a {type(first).__name__}, at {user_line()}.")
    return with_arrays(ys[0], [np.stack(column) for column in columns.values() if column[0] is not None])


def _no_results(f: Callable[[Value, Value], Value], carry: Value, xs: Value) -> Value:
    """Empty arrays, in the shapes that a step on ones gives. If that step fails, there is no telling."""
    with contextlib.suppress(ArithmeticError, LookupError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        _, y = take_step(f, carry, with_arrays(xs, [np.ones(x.shape[1:], x.dtype)[()] for x in arrays_in(xs)]))
        stacked = _stacked([y])
        return with_arrays(stacked, [part[:0] for part in arrays_in(stacked)])
    return None
