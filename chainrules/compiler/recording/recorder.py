"""The outermost trace. It runs each call on the real values, and notes it in a graph.

Differentiation nests inside it, so the formulas of rules reach it as ordinary NumPy calls.
"""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import NoReturn

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.authoring.strong_zero import checked_later, count_mends, strong_multiply
from ...core.dispatch.interception import traced_in
from ...core.dispatch.primitive import Primitive
from ...core.errors import name_of, user_line
from ...core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from ...core.values.arrays import PYTHON_DTYPES, dtype_of, is_array
from ...core.values.parameters import by_position
from ...tracing.callers import UnwatchedError
from ...tracing.inputs import private_copy
from ...tracing.naming import shipped_name
from ...tracing.running import running_traces
from ...tracing.trace import Trace
from ...tracing.traced_array import TracedArray
from ..errors import FAILED, Unrecordable
from ..graph import CONSTANT, GUARD, Graph, Node, same_bits
from ..watching import floating_point
from ..watching.randomness import Randomness
from ..watching.walk import walk
from ..watching.watch import Watch
from .calls import record_call
from .indexing import basic_index, indexed, updated
from .inlining import inline
from .mending import Mended, was_mended
from .opaque import Template, after_write, is_numeric
from .operations import elementwise_name, folded, mapped
from .values import CLASSES, DISGUISED_CLASSES, Recorded, node_of

ndarray, float64 = np.ndarray, np.float64

_WRITERS = {operator.setitem, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal, np.copyto}
_LAYOUT_READERS = {np.may_share_memory, np.shares_memory}
_TYPE_TESTS = ("isinstance", "hasattr", "getattr", "__class__", "DataFrame")
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


class Recorder(Trace):
    """`watch` and `randomness` are those of the function that it records."""

    records = True

    def __init__(self, watch: Watch, randomness: Randomness) -> None:
        super().__init__()
        self.watch, self.randomness, self.tallies = watch, randomness, frozenset(watch.tallies)
        self.graph = Graph()
        self.classes: Mapping[Value, Function] = (
            CLASSES if watch.names.keys().isdisjoint(_TYPE_TESTS) else DISGUISED_CLASSES
        )
        self.flaw: str | None = None
        """Why the graph must not be replayed, even if this run's result is right."""
        self.failure: Exception | None = None
        """Why this run's result can't be trusted. The function may have caught the exception."""
        self.last_guard: str | None = None
        self.inlining = False
        """Whether it is trying to record a rule's code, in which no guard is allowed."""
        self.unexpandable: set[object] = set()
        """The forms of call whose definitions have failed to stay in native code, or are being tried."""
        self._unwritable: list[tuple[TracedArray, int, NDArray | None, NDArray | None]] = []
        self._watches: dict[int, tuple[object, Watch]] = {}
        self._suspended = self._state_changed = False
        self.loop_steps: list[Mended] = []
        """One for each loop whose step is being recorded."""
        self._filters = warnings.filters
        self._heeds_special = floating_point.may_set_special_errors(watch.reached)

    def wrap(self, value: Array, node: Node | None) -> Array:
        cls = type(value)
        if node is not None and node.op is CONSTANT:
            node = None
        x = (self.classes.get(cls) or self.classes[value.dtype.kind])(self, value, node)
        if cls is not ndarray:
            x.shape, x.dtype = ((), PYTHON_DTYPES[cls]) if cls in PYTHON_DTYPES else ((), value.dtype)
        return x

    def lift(self, x: Value) -> Value:
        return self.wrap(private_copy(x), None) if is_numeric(x) and not self._suspended else x

    def abandon(self, reason: str) -> NoReturn:
        """End the recording, even if the function catches the exception."""
        self.failure = Unrecordable(f"{reason}, at {user_line()}")
        raise self.failure

    def note_error(self, error: BaseException) -> None:
        """The function may catch it, and go on as a plain run would not."""
        if isinstance(error, UnwatchedError):
            reason = f"it may catch an error, which Python 3.11 and older don't show {error}"
        else:
            reason = f"a traced value is refused at {user_line()}: {error}"
        if not (self.failure or self._suspended):
            self.failure = Unrecordable(reason)

    def attempt(self, f: Function, /, *args: Value, **kwargs: Value) -> Value:
        """The result of the call, or FAILED if it needs a guard or raises an error."""
        count, before = len(self.graph.nodes), (self.inlining, self.flaw, self.failure)
        impure_call = self.randomness.impure_call
        self.inlining, self.flaw, self.failure = True, None, None
        try:
            y = f(*args, **kwargs)
        except Exception:
            y = FAILED
        failed = y is FAILED or self.flaw or self.failure  # it may have caught our error
        self.inlining, self.flaw, self.failure = before
        if failed:
            self.graph.discard_since(count)
            self.randomness.impure_call = impure_call
        return FAILED if failed else y

    def require_ours(self, x: Value) -> None:
        for value in traced_in((x,)):
            if not isinstance(value, Recorded) or (value.owner is not self and value.owner.live):
                self.abandon("it mixes its arguments with values that another engine is tracing")

    def concretise(self, x: Recorded) -> Value:
        value, node = x.held()
        if node is not None and self.live:
            if self.inlining:
                self.abandon("it needs a value")
            self.graph.add(GUARD, None, (node,), private_copy(value), None, GUARD)
            self.last_guard = user_line()
        return value

    @contextlib.contextmanager
    def suspended(self, always_replayed: bool) -> Iterator[None]:
        """For the inside of a call, which may do differentiation of its own.

        If each replay makes the call again, it is free to read a clock or a file.
        """
        before, impure_call, self._suspended = self._suspended, self.randomness.impure_call, True
        try:
            yield
        finally:
            self._suspended = before
            if always_replayed:
                self.randomness.impure_call = impure_call

    def require_constant(self, x: Value, key: int, everything: bool = False) -> None:
        """An opaque call is about to read `x`. Its replays will see the final state, so `x` may not change from now."""
        if key not in self._watches:
            try:
                watch = walk([x], self.watch, everything)
            except Unrecordable as error:
                self.abandon(str(error))
            self._watches[key] = x, watch
            self.randomness.include(watch.generators)
        elif not self._watches[key][1].holds():
            self._state_changed = True

    def forbid_writes(self, x: TracedArray, alias: NDArray | None = None) -> None:
        """In a plain run `x` would share memory with the caller's array, or with `alias`, so neither may change."""
        self._unwritable.append((x.root, count_writes(x.root), alias, private_copy(alias)))

    def check_unchanged(self) -> None:
        for root, writes, alias, copy in self._unwritable:
            if count_writes(root) != writes or (alias is not None and not same_bits(alias, copy)):
                shared = "an argument" if alias is None else "an array that it has passed to np.asarray"
                raise Unrecordable(f"it writes to {shared}. Write to a copy")
        if self._state_changed or not all(watch.holds() for _, watch in self._watches.values()):
            self.flaw = "an object or variable that one of its primitives or rules reads changes while it runs"

    def distrust(self, reason: str) -> None:
        self.flaw = reason

    def compute(self, f: Function, *args: Value) -> Value:
        if floating_point.errors_are_raised() or floating_point.warnings_are_raised(self._filters):
            self.flaw = f"{floating_point.REASON}, at {user_line()}"
        if self._heeds_special and floating_point.special_errors_are_raised():
            self.flaw = f"{floating_point.REASON}, at {user_line()}"
        try:
            return f(*args)
        except Exception as error:  # if the function catches it, that is a branch on these values
            self.flaw = f"it catches {type(error).__name__} from {user_line()}"
            raise

    def unary(self, f: Function, x: Value) -> Value:
        return self._elementwise(f, (x,))

    def binary(self, f: Function, left: Array, right: Array) -> Value:
        return self._elementwise(f, (left, right))

    def _elementwise(self, f: Function, args: Arguments) -> Value:
        """The result, or NotImplemented if this is not an elementwise call on numbers and arrays."""
        name = elementwise_name(f)
        if name is None or not self.live:
            return NotImplemented
        values, varies = [], False
        for x in args:
            cls = type(x)
            if cls is float or cls is int:
                values.append(x)
            elif issubclass(cls, Recorded) and x.owner is self:
                if self.written and issubclass(cls, TracedArray):
                    x.refresh()
                values.append(x.primal)
                varies = varies or x.node is not None
            elif is_numeric(x):
                values.append(x)
            else:
                return NotImplemented
        body = f.body if isinstance(f, Primitive) else f
        mends = count_mends()
        y = self.compute(body, *values) if varies else self.compute(folded, body, values)
        if f is strong_multiply and checked_later.get() and not was_mended(self.loop_steps, count_mends() != mends):
            f = name = np.multiply  # a replay that would need the strong zero fails the engine's guard
        if type(y) is not float64 and not is_numeric(y):
            return NotImplemented
        if not varies:
            return self.wrap(y, None)
        graph = self.graph
        result = self.wrap(y, mapped(graph, f, name, tuple([node_of(graph, x) for x in args]), y))
        if type(y) in PYTHON_DTYPES and (name is np.power or (name in _DIVISIONS and isinstance(args[1], Recorded))):
            self._guard_python_arithmetic(name, args, result)
        return self.as_truth(result) if type(y) is bool else result

    def as_truth(self, x: Value) -> Value:
        """`x`, but a guarded `True` or `False` itself where code may test it with `is`."""
        is_tested = self.watch.tests_truth and isinstance(x, Recorded) and type(x.primal) is bool
        return x.concrete() if is_tested and not self.inlining else x

    def _guard_python_arithmetic(self, name: Function, args: Arguments, result: Array) -> None:
        """Where NumPy's numbers give infinity or NaN, Python's raise an error or turn complex."""
        if not np.isfinite(result):  # which adds a guard
            self.flaw = f"its arithmetic on Python floats is not finite at {user_line()}"
        if name is np.power and type(args[1]) is not int and dtype_of(args[0]).kind != "c":
            bool(args[0] < 0)  # for its guard

    def read(self, f: Function, x: TracedArray, index: Value) -> Value:
        basic = basic_index(index) if self.live else None
        if basic is None:
            return NotImplemented
        x.refresh()
        y = self.compute(f, x.primal, index)
        result = self.wrap(y, x.node and indexed(self.graph, x.node, basic, y))
        if type(y) is ndarray:
            self.note_view(result, x, f, (index,), {})
        return result

    def write(self, root: TracedArray, index: Value, value: Array, node: Node | None) -> Array:
        if node is None and root.node is None:
            return None
        graph, basic = self.graph, basic_index(index)
        before = root.primal
        if root.node is None:  # any value will do for the replaced entries, and 0 keeps an array of zeros compact
            before = after_write(operator.setitem, before, index, 0)
        if basic is None or not is_numeric(value):
            source = value if node is None else self.wrap(value, node)
            arguments = operator.setitem, self.wrap(before, root.node), index, source
            return record_call(self, after_write, arguments, {}).node
        after = updated(graph, root.node or graph.constant(before), basic, node or graph.constant(value), before)
        return None if after.op is CONSTANT else after

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Value:
        if not self.live:
            template = Template(args, kwargs)
            return template.call(f, [x.held()[0] if isinstance(x, Recorded) else x for x in template.operands])
        if kwargs:
            args, kwargs = by_position(f, args, {} if _has_redundant_dtype(f, args, kwargs) else kwargs)
        positional = not kwargs and (f is not np.where or len(args) == 3)
        if positional and (result := self._elementwise(f, args)) is not NotImplemented:
            return result
        if f is ignore_derivatives:
            return args[0]
        if shipped_name(f) == "checkpointed_call":  # a replay keeps no tape, so only its body matters
            return f.body(*args)  # type: ignore[attr-defined]
        if f in _WRITERS or (isinstance(getattr(f, "__self__", None), np.ufunc) and f.__name__ == "at"):
            return self._write_by(f, args, kwargs)
        if f in _LAYOUT_READERS or (f in (np.ravel, np.reshape) and _reads_layout(args, kwargs)):
            self.abandon(f"it calls {name_of(f)} in a way that depends on where an array lies in memory")
        result = inline(self, f, args) if isinstance(f, Primitive) and shipped_name(f) and not kwargs else FAILED
        return record_call(self, f, args, kwargs) if result is FAILED else result

    def _write_by(self, f: Function, args: Arguments, kwargs: Keywords) -> None:
        target = args[0] if args else None
        new = record_call(self, after_write, (f, *args), kwargs)
        if not isinstance(target, Recorded):
            new = new.concrete()
        target[...] = new  # type: ignore[index]


def running_recorder() -> Recorder | None:
    """The recording that this code runs in, unless it is inside a call that is recorded as a whole."""
    return next(
        (t for t in reversed(running_traces()) if isinstance(t, Recorder) and t.live and not t._suspended), None
    )


def the_recorder() -> Recorder:
    """For code that is reached only while recording."""
    recorder = running_recorder()
    assert recorder is not None
    return recorder


def count_writes(root: TracedArray) -> int:
    return root.memory.writes if root.memory else 0


def _has_redundant_dtype(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    """Whether the only keyword of a ufunc is the float dtype that it would compute in anyway."""
    if kwargs.keys() != {"dtype"} or kwargs["dtype"] is None or not elementwise_name(f) or not all(map(is_array, args)):
        return False
    return np.result_type(*args) == kwargs["dtype"] and np.dtype(kwargs["dtype"]).char in "fd"


def _reads_layout(args: Arguments, kwargs: Keywords) -> bool:
    return any(type(x) is str and x in "AaKk" for x in (*args, *kwargs.values()))
