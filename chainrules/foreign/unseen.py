"""Running a function whose code may treat tracers differently without their knowledge, as `tracing.habits` finds.

Each argument is traced as a copy, so that each has a derivative of its own. If one is also reached under another
name, `a is b` or a write can tell. Neither Python's own errors about a tracer nor `type(x)` call any method of it.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.dispatch.interception import ATOMS
from ..core.errors import TracerError, user_line
from ..core.values.aliases import Function, Value
from ..core.values.arrays import is_inexact
from ..core.values.structs import Fields, Struct, state_of
from ..core.values.trees import Path, fold, leaves, search
from ..tracing.boundary import Leaf, leave
from ..tracing.constants import COPY_LIMIT
from ..tracing.draws import Draws
from ..tracing.habits import Habits, catching_watched, has_gained, reading_of
from ..tracing.leaving import is_checking
from ..tracing.reach import Reach, is_read
from ..tracing.reruns import has_zeros
from ..tracing.surroundings import Surroundings
from ..tracing.trace import Trace
from ..tracing.traced_array import TracedArray
from .adapting.calls import Adapted
from .comparing import OUT_OF_DOMAIN, copies, nudged, numbers_in, same_numbers
from .object_arrays import Unpacked, record_of


class Contents:
    """What the plain arrays and the changeable structs in `xs` hold now."""

    def __init__(self, xs: Sequence[Value], largest: float = np.inf) -> None:
        self.arrays: list[tuple[Any, Any]] = []
        self.tracers: list[tuple[TracedArray, int, Any]] = []
        """The arrays of outer traces, each with its count of writes and a copy."""
        self.structs: list[tuple[Any, Struct, Fields]] = []

        def visit(path: Path, x: Value) -> bool:
            if type(x) is np.ndarray and x.dtype.kind in "fc":
                self.arrays.append((x, x.copy("K") if x.nbytes <= largest else None))
            elif isinstance(x, TracedArray):
                self.tracers.append((x, _writes_to(x), x.frozen() if largest == np.inf else None))
            return is_inexact(x)

        def join(path: Path, x: Value, struct: Struct, fields: Fields, floats: Fields) -> bool:
            if any(floats.values()) and not isinstance(x, tuple) and not callable(x):  # the others aren't copied
                self.structs.append((x, struct, dict(fields)))
            return any(floats.values())

        for x in xs:
            visit((), x) if type(x) is np.ndarray else fold(x, visit, join, lambda path, x, ancestors: False)

    def changed_structs(self) -> Iterator[tuple[Any, Fields]]:
        for x, struct, old in self.structs:
            new = struct.fields(x)
            if len(new) != len(old) or not all(map(operator.is_, new.values(), old.values())):
                yield x, old

    def changed_arrays(self) -> Iterator[tuple[Any, Any]]:
        return ((x, old) for x, old in self.arrays if old is not None and x.tobytes() != old.tobytes())

    def changed(self) -> bool:
        return any(self.changed_structs()) or any(self.changed_arrays())

    def restore(self) -> None:
        for x, old in self.changed_arrays():
            x[...] = old
        for x, writes, old in self.tracers:
            if old is not None and _writes_to(x) != writes:
                x[...] = old
        for x, old in self.changed_structs():
            if isinstance(x, (list, dict)):
                x.clear()
                x.update(old) if isinstance(x, dict) else x.extend(old.values())
            else:
                for name, value in old.items():
                    object.__setattr__(x, name, value)

    def is_shared(self, f: Function, xs: Sequence[Value]) -> bool:
        """Whether any of it is there twice, or `f` can also reach it."""
        reading = reading_of(f, xs)
        roots = f, *(space.get(name) for space, name in reading.data)
        own, reached = [x for x, _ in self.arrays], _Named(roots, reading.names).objects
        ids = [id(x) for x, _, _ in (*self.structs, *self.tracers)]
        if len(set(ids)) < len(ids) or not reached.keys().isdisjoint(ids):
            return True
        by_memory: dict[int, list[Any]] = {}
        for x in reached.values():
            if type(x) is np.ndarray:
                by_memory.setdefault(id(x if x.base is None else x.base), []).append(x)
        for x in own:
            related = by_memory.setdefault(id(x if x.base is None else x.base), [])
            if any(np.may_share_memory(x, other) for other in related):
                return True
            related.append(x)
        return False


class _Named(Reach):
    """It leaves out the attributes of users' objects that no code reads, such as a model's own copy of its start."""

    def __init__(self, roots: Iterable[object], read: Collection[str] | None) -> None:
        self._read = read
        super().__init__(roots, code=False)

    def parts_of(self, x: Any) -> Iterable[object]:
        cls = type(x)
        if self._read is None or not all(map(is_read, cls.__mro__[:-1] or (cls,))):
            return super().parts_of(x)
        unread = {id(part) for name, part in state_of(x).items() if name not in self._read}
        unread -= {id(part) for name, part in state_of(x).items() if name in self._read}
        return [part for part in super().parts_of(x) if id(part) not in unread]


def _writes_to(x: TracedArray) -> int:
    return x.root.memory.writes if x.root.memory else 0


def run_watched(
    trace: Trace, f: Function, xs: Sequence[Value], traced: Sequence[Value], habits: Habits
) -> tuple[Value, list[Leaf]]:
    run = Adapted(f) if habits.tests_type else f
    if habits.writes and trace.guard:
        trace.guard.is_wary = True
    if not is_checking():
        return trace.run(lambda: leave(trace, run(*traced)))
    plain = Contents(xs if habits.writes else (), COPY_LIMIT)
    given = Contents(traced, 0) if plain.structs else None
    caught: list[BaseException] = []
    y, outputs = catching_watched(habits, caught, lambda: trace.run(lambda: leave(trace, run(*traced))))
    if has_gained(habits, f, xs):
        record_of(trace).unread = True
        return y, outputs
    if caught:
        record_of(trace).refused, trace.unpacked.caught = True, caught[0]
    elif habits.catches and all(leaf.path[:1] == (1,) and type(y) is tuple for leaf in outputs):
        record_of(trace).constant = True  # as after `except Exception: return 1e10`
    if habits.eludes_adapt and not trace.deferred:
        _require_same_types(f, xs, y)
    if plain.changed():
        _require_plain_result(f, xs, y, plain)
    else:
        can_tell = bool(given and given.changed()) or habits.compares_identity
        check_aliases(trace, f, xs, traced, y, can_tell)
    return y, outputs


def check_aliases(
    trace: Trace, f: Function, xs: Sequence[Value], traced: Sequence[Value], y: Value, can_tell: bool = False
) -> None:
    """If the function could tell that an argument and its other name had become two objects, check its result."""
    written = trace.written and any(isinstance(x, TracedArray) and _writes_to(x) for x in search(traced, ATOMS))
    if (can_tell or written) and is_checking() and not trace.deferred and Contents(xs, 0).is_shared(f, xs):
        _require_plain_result(f, xs, y, Contents(()))
        if has_zeros(x for _, x in leaves(xs) if is_inexact(x)):
            _require_same_nearby(f, xs)


@np.errstate(all="ignore")
def _require_same_nearby(f: Function, xs: Sequence[Value]) -> None:
    """Nearby, `f` must not tell separate copies from arrays that are shared as the caller's are."""
    near = {id(x): nudged(path, x) for path, x in leaves(xs) if type(x) is np.ndarray}
    try:
        call = (f, tuple(xs))
        f, xs = Surroundings(Reach((call,)), 0).restored(call, set(), near)
        start, draws = Contents(list(near.values())), Draws((f, xs))
        separate, shared = (_plain_run(f, given, start, draws) for given in (copies(xs, traced=False), xs))
    except OUT_OF_DOMAIN:
        return
    _require_same_names(separate, shared)


def _require_same_types(f: Function, xs: Sequence[Value], y: Value) -> None:
    if not same_numbers(numbers_in(y), numbers_in(f(*copies(xs, traced=False))), Unpacked()):
        raise TracerError(
            f"the function that is differentiated at {user_line()} tests `type(x)` in a thread or a special method, "
            "and gave another result on plain values.\nUse isinstance, or decorate that code with @chainrules.adapt. "
            "If the function draws random numbers, use chainrules.unchecked_object_arrays."
        )


def _require_plain_result(f: Function, xs: Sequence[Value], y: Value, start: Contents) -> None:
    """Only the caller's own objects have all their names, so `f` runs on those, and they are put back afterwards."""
    got, end, draws = numbers_in(y), Contents(xs), Draws((f, xs))
    try:
        start.restore()
        start, separate = Contents(xs), copies(xs, traced=False)
        expected = _plain_run(f, xs, start, draws)
        if not same_numbers(got, expected, Unpacked()):  # it may be the draws that differ, so compare like with like
            got = _plain_run(f, separate, start, draws)
    except ValueError:
        if all(x.flags.writeable for x, _ in end.arrays):
            raise
        return  # no plain run can write to a read-only argument
    finally:
        end.restore()
    _require_same_names(got, expected)


def _plain_run(f: Function, xs: Sequence[Value], start: Contents, draws: Draws) -> list[Any]:
    """The numbers of a run whose draws, and whose writes to `start`, are taken back."""
    try:
        return [x.copy() for x in numbers_in(f(*xs))]
    finally:
        start.restore()
        draws.undo()


def _require_same_names(got: list[Any], expected: list[Any]) -> None:
    if not same_numbers(got, expected, Unpacked()):
        raise TracerError(
            f"an argument that is differentiated is also reached under another name, at {user_line()}. It is traced as "
            "a separate copy, and a write or an `is` test makes the result differ from that of a plain run.\n"
            "Pass a copy if the two are meant to be independent, or if each run differs anyway. If not, pass it once, "
            "and use it twice inside."
        )
