"""The arguments that a primitive's body writes to. It gets copies, so a trace must hand those writes back.

A plain array can't take a derivative or a batch. If the body only fills it, it gets NaN, so that a caller who computes
with it can't take the old entries for the new.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import forget_choices
from ..core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ..core.values.arrays import example_of, generic_vector, is_inexact
from ..core.values.parameters import parameters_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, leaves, map_leaves
from .constants import COPY_LIMIT, is_overwritten
from .draws import Draws
from .instructions import habits_in
from .reach import Reach, is_compiled
from .reruns import largest, same_floats
from .sharing import memory_of


class Output(NamedTuple):
    """What trials have shown of such an argument."""

    entries: NDArray | bool = False
    """Those that it wrote to; True for all. A write may leave what was there already, so one call can't tell."""
    options: Sequence[Value] = ()
    """Of that call. With others, it may write elsewhere."""
    is_scratch: bool = False
    """Whether the result stays the same with NaN in those entries."""
    may_be_meant: bool = False
    """Whether the result doesn't depend on it, or has no array that could stand for it."""


spoilings = ContextVar("chainrules.spoilings", default=0)
"""How many times an array has got NaN."""
_outputs: weakref.WeakKeyDictionary[Function, dict[Path, Output]] = weakref.WeakKeyDictionary()
_habits: weakref.WeakKeyDictionary[Function, tuple[bool, bool]] = weakref.WeakKeyDictionary()
_spoilt: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()


def outputs_of(f: Function) -> dict[Path, Output]:
    """By the paths of `by_name`."""
    return _outputs.get(f, {}) if type(f) is Primitive else {}


def may_fill(f: Function) -> bool:
    """Whether it is a primitive whose code seems to write to an argument, or can't be read."""
    return type(f) is Primitive and (_read_code(f)[0] or f in _outputs)


def may_overwrite(f: Function) -> bool:
    """Whether it is a primitive that reaches any code with a write."""
    return type(f) is Primitive and (any(_read_code(f)) or f in _outputs)


def _read_code(f: Function) -> tuple[bool, bool]:
    if f not in _habits:
        reach = Reach((f,))
        habits, is_opaque = list(map(habits_in, reach.codes)), any(map(is_compiled, reach.objects.values()))
        _habits[f] = is_opaque or any(h.fills for h in habits), any(h.may_write for h in habits)
    return _habits[f]


def by_name(f: Function, inputs: Sequence[Value], keywords: Collection[str]) -> dict[Path, Value]:
    """The leaves of a call's inputs, by paths that don't depend on how it is spelt."""
    count, names = len(inputs) - len(keywords), parameters_of(f).positional
    named = dict(zip((*names[:count], *range(len(names), count), *keywords), inputs))
    return dict(leaves(named)) if any(struct_of(type(x)) for x in inputs) else {(k,): x for k, x in named.items()}


def changes(new: NDArray, old: NDArray) -> NDArray:
    """The entries that differ. A body that nudges one and puts it back may leave a rounding error."""
    changed = (new != old) & ((new == new) | (old == old))
    if old.dtype.kind in "fc" and changed.any():
        with np.errstate(all="ignore"):
            if np.max(abs(new - old), where=changed, initial=0) <= 4 * np.finfo(old.dtype).eps * largest(old):
                return np.zeros_like(changed)
    return changed


def written_index(output: Output, given: dict[Path, Value], x: Array, left: Array) -> Value:
    """Where a call that has `left` this in its copy of `x` has written to it; None if nowhere."""
    usual = output.options == _options(given) and output.entries
    if usual is True:
        return ...
    changed = np.False_ if left is x else changes(example_of(left), example_of(x))
    changed = changed | usual if np.shape(usual) == tuple(x.shape) else changed
    return changed if changed.any() else None


def filled_by(f: Function, args: Arguments, kwargs: Keywords) -> Iterator[tuple[Array, Value]]:
    """For a caller that sees no copies: the arrays that `f` only fills, each with the index that it usually fills."""
    given = by_name(f, (*args, *kwargs.values()), kwargs)
    for path, output in outputs_of(f).items():
        x = given.get(path)
        if output.is_scratch and hasattr(x, "shape") and (index := written_index(output, given, x, x)) is not None:
            yield x, index


def spoil(x: Array, index: Value) -> None:
    if type(x) is np.ndarray and x.flags.writeable and is_inexact(x):
        x[index] = np.nan
        spoilings.set(spoilings.get() + 1)
        if type(memory := memory_of(x)) is np.ndarray:
            _spoilt[id(memory)] = memory


def unspoil(x: NDArray) -> None:
    """For a plain run of a body that may add to what it finds."""
    if id(memory_of(x)) in _spoilt and x.flags.writeable:
        x[x != x] = 0


def beside(x: Value, is_uniform: bool = False) -> Value:
    """A little different. A body may insist on symmetry, which only a uniform change keeps."""
    if not (is_inexact(x) and (type(x) is np.ndarray or np.isscalar(x) is True)):
        return x
    step = x if is_uniform else (abs(x) + (x == 0)) * generic_vector(np.size(x)).reshape(np.shape(x))
    return np.array(x - step / 128, x.dtype) if type(x) is np.ndarray else type(x)(x - step / 128)


@np.errstate(all="ignore")
def note_outputs(f: Function, inputs: Arguments, keywords: Collection[str], written: Collection[Path]) -> None:
    """`f` has written to the arrays at these paths of its plain `inputs`. Try each, beside the point if `f` allows."""
    if type(f) is not Primitive:
        return
    given = by_name(f, inputs, keywords)
    for name, (path, x) in zip(given, leaves(inputs)):
        if path in written and type(x) is np.ndarray:
            found = _tried(f, inputs, keywords, path) if is_inexact(x) else Output(may_be_meant=True)
            _outputs.setdefault(f, {})[name] = found._replace(options=_options(given))
    forget_choices(changed=False)  # its calls may have plans already


def is_untried(f: Function) -> bool:
    return f not in _outputs and may_fill(f)


def watched_call(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    """`f` on plain copies. If it writes to one, that is noted."""
    inputs = (*args, *kwargs.values())
    old = {path: x.copy() for path, x in leaves(inputs) if type(x) is np.ndarray and not _is_large(x)}
    y, left = f(*args, **kwargs), dict(leaves(inputs))
    _outputs.setdefault(f, {})
    if written := [path for path, x in old.items() if is_overwritten(left.get(path, x), x)]:
        y = _copied(y)
        note_outputs(f, map_leaves(old.get, inputs), kwargs, written)
    return y


def _options(given: dict[Path, Value]) -> list[Value]:
    return [x for x in given.values() if x is None or isinstance(x, (int, str, np.integer))]


def _tried(f: Function, inputs: Arguments, keywords: Collection[str], path: Path) -> Output:
    def nearby(is_uniform: bool) -> Arguments:
        return map_leaves(lambda at, x: beside(x, is_uniform) if at == path or not _is_large(x) else x, inputs)

    def run(near: Arguments, x: NDArray) -> tuple[Value, NDArray]:
        y, left = run_on_copies(f, map_leaves({path: x.copy()}.get, near), keywords)
        return y, left[path]

    for near in (nearby(False), nearby(True), inputs):  # at the point itself, a factor of 0 may hide a dependence
        x = dict(leaves(near))[path]
        try:
            y, left = run(near, x)
        except Exception:
            continue
        entries, is_unread, is_scratch = changes(left, x), False, False
        with contextlib.suppress(Exception):  # it may check what it gets
            is_unread = same_floats(run(near, beside(x))[0], y)
            is_scratch = is_unread and same_floats(run(near, np.where(entries, np.nan, x))[0], y)
        has_arrays = any(is_inexact(part) and np.ndim(part) for _, part in leaves(y))
        return Output(bool(entries.all()) or entries, (), is_scratch, is_unread or not has_arrays)
    return Output()


def _is_large(x: Value) -> bool:
    return type(x) is np.ndarray and x.nbytes > COPY_LIMIT


def _copied(x: Value) -> Value:
    return map_leaves(lambda path, leaf: leaf.copy() if type(leaf) is np.ndarray else leaf, x)


def run_on_copies(f: Function, inputs: Arguments, keywords: Collection[str]) -> tuple[Value, dict[Path, Value]]:
    """A copy of the result, and what the call leaves in its inputs. Its draws are taken back."""
    own, count, draws = _copied(inputs), len(inputs) - len(keywords), Draws((f, inputs))
    try:
        return _copied(f(*own[:count], **dict(zip(keywords, own[count:])))), dict(leaves(own))
    finally:
        draws.undo()
