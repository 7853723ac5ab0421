"""The user's step as a function of flat lists of arrays, which gives the same result whenever it is run.

The tracers that the step captures become arguments, so that each transform can put its own in their places.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType

import numpy as np

from ...core.dispatch.interception import pack_object_arrays, traced_in
from ...core.dispatch.registry import in_force, registry_in_force
from ...core.errors import user_line
from ...core.hooks import Hook
from ...core.values.aliases import Array, Function, Value
from ...core.values.arrays import dtype_of, example_of, is_array, shape_of
from ...core.values.structs import Fields, Struct, struct_of
from ...core.values.trees import Path, fold, leaves
from ...core.values.variables import assigned_variables
from ...tracing.inputs import private_copy
from ...tracing.traced import Traced
from ...tracing.traced_array import TracedArray
from ..errors import Unrecordable
from ..recording.looping import Arrays
from ..recording.opaque import is_numeric
from ..recording.recorder import Recorder, count_writes, the_recorder
from ..signature import identities
from ..watching.bytecode import reads_of
from ..watching.libraries import hides_state, is_immutable, is_library
from ..watching.randomness import Randomness
from ..watching.walk import walk
from ..watching.watch import Watch

Maker = Callable[[Arrays], Value]
_unchecked: Hook[Callable[[], contextlib.AbstractContextManager[None]]] = Hook("unchecked object arrays")
_CHANGES_STATE = "changes state outside itself, or draws random numbers. Keep state in the carry, and pass noise in xs"


def arrays_in(x: Value) -> Arrays:
    return [leaf for _, leaf in leaves(x) if is_array(leaf)]


def with_arrays(like: Value, arrays: Iterable[Array]) -> Value:
    """A new struct like this one, with these for its arrays."""
    rest = iter(arrays)
    return fold(like, lambda path, leaf: next(rest) if is_array(leaf) else leaf, _anew, lambda path, x, ancestors: x)


def copied(x: Value) -> Value:
    return fold(x, lambda path, leaf: private_copy(leaf), _anew, lambda path, x, ancestors: x)


def _anew(path: Path, x: Value, struct: Struct, fields: Fields, parts: Fields) -> Value:
    return x if callable(x) and not fields else struct.replace(x, parts)


def take_step(f: Function, carry: Value, x: Value) -> tuple[Value, Value]:
    """The step gets a copy of its carry, and its results are copied, so no write reaches another step."""
    result = f(copied(carry), x)
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            f"the step of a scan must return a pair (carry, y), at {user_line()}.\nWith no y, return (carry, None)."
        )
    return copied(pack_object_arrays(tuple(result)))


def _types(x: Value) -> list[object]:
    """All about a struct but its numbers."""
    return [
        (path, type(example_of(leaf)), shape_of(leaf), dtype_of(leaf)) if is_array(leaf) else (path, type(leaf), leaf)
        for path, leaf in leaves(x)
    ]


def _is_plain_data(x: Value) -> bool:
    return all(is_numeric(example_of(leaf)) if is_array(leaf) else is_immutable(leaf) for _, leaf in leaves(x))


def _writes(arrays: list[Value]) -> list[int]:
    return [count_writes(x.root) for x in arrays if isinstance(x, TracedArray)]


class Trial:
    """Watches one ordinary step, to see whether it can stand for those that follow."""

    def __init__(self, recorder: Recorder, f: Function, carry: Value) -> None:
        self.recorder, self.f, self.tracers = recorder, f, list[Value]()
        self.watch = walk([f], recorder.watch, tracers=self.tracers)
        self.draws, self.writes, self.carry = Randomness(self.watch.generators), _writes(self.tracers), carry

    @staticmethod
    def of(recorder: Recorder, f: Function, carry: Value) -> Trial | None:
        try:
            return Trial(recorder, f, carry)
        except Unrecordable as error:
            _note_unrolled(recorder, f"can't be watched: {error}")
            return None

    def body(self, carry: Value, xs: Value, y: Value) -> Body | None:
        """The step for the rest of the loop, given its last `carry` and `y`. None if it must be run again."""
        if not self.tracers and not traced_in(
            (carry, xs)
        ):  # a constant, or a plain run that checks a derivative's value
            return None
        if not self.watch.holds() or self.draws.flaw() or _writes(self.tracers) != self.writes:
            reason = _CHANGES_STATE
        elif not _is_plain_data((self.carry, carry, xs, y, self.tracers)):
            reason = "takes or returns more than NumPy's numbers and arrays"
        elif _types(carry) != _types(self.carry):
            reason = "keeps changing the class or dtype of its carry"
        else:
            with contextlib.suppress(Unrecordable):
                return Body(self.recorder, self.f, self.watch, carry, xs, y)
            reason = "reaches a traced value through a module or a class. Capture it in a closure, or in the carry"
        _note_unrolled(self.recorder, reason)
        return None


def _note_unrolled(recorder: Recorder, reason: str) -> None:
    recorder.graph.advice = f"So is the scan at {user_line()}, as its step {reason}."


class Body:
    """`constants` are the arrays that the step has captured. A later change to what else it captures can't reach it."""

    def __init__(self, recorder: Recorder, f: Function, seen: Watch, carry: Value, xs: Value, y: Value) -> None:
        self.tallies, self.seen, self.rules = recorder.tallies, seen, registry_in_force()
        self.carry, self.xs, self.types = carry, xs, _types((carry, y))
        self.constants: Arrays = []
        self._makers: dict[int, tuple[Maker, bool]] = {}
        self._made: dict[int, Value] = {}
        self._make = self._maker(f)[0]
        self.constants = [x if isinstance(x, Traced) else recorder.lift(x) for x in map(private_copy, self.constants)]
        self.watch = walk([self._with([None] * len(self.constants))], recorder.watch)
        self.may_vary = self.watch.impure

    def _with(self, constants: Arrays) -> Function:
        self._made = {}
        return self._make(constants)

    def _maker(self, x: Value) -> tuple[Maker, bool]:
        """How to make `x` again around other constants, and whether it holds a tracer."""
        if id(x) not in self._makers:
            self._makers[id(x)] = lambda _: x, False  # which also ends a cycle
            if id(x) in self.seen.reached and id(x) not in self.tallies:
                self._makers[id(x)] = self._new_maker(x) or self._makers[id(x)]
        return self._makers[id(x)]

    def _new_maker(self, x: Value) -> tuple[Maker, bool] | None:
        """What holds no tracer is left as it is if the step might tell it from a copy."""
        cls, may_copy = type(x), not self.seen.compares_identity
        if issubclass(cls, Traced) or (cls is np.ndarray and is_numeric(x) and may_copy):
            place = len(self.constants)
            self.constants.append(x)
            return lambda constants: constants[place], cls is not np.ndarray
        if struct := struct_of(cls):
            rebound = assigned_variables(x.__code__) if cls is FunctionType else ()
            fields, replace = (
                {key: part for key, part in struct.fields(x).items() if key not in rebound},
                struct.replace,
            )
            if cls is FunctionType and (arrays := _global_arrays(x, may_copy)):
                fields, replace, may_copy = fields | arrays, _with_globals, True
            may_copy = bool(fields) and (may_copy or "<locals>" in getattr(x, "__qualname__", ""))
        elif _is_plain_object(x):
            fields, replace, may_copy = dict(vars(x)), _with_attributes, False
        else:
            return None
        makers = {key: self._maker(part) for key, part in fields.items()}
        traced, like = any(traced for _, traced in makers.values()), replace(x, fields)

        def make(constants: Arrays) -> Value:
            if id(like) not in self._made:
                self._made[id(like)] = replace(like, {key: make(constants) for key, (make, _) in makers.items()})
            return self._made[id(like)]

        return (make, traced) if traced or may_copy else None

    def step(self, carry: Arrays, x: Arrays, constants: Arrays) -> tuple[Arrays, Arrays]:
        recorder, given = the_recorder(), copied([*x, *constants])
        if not self.watch.holds():
            recorder.abandon("a global or an object that the step of a scan reads is changed before its derivative")
        f, draws, writes = self._with(given[len(x) :]), Randomness(self.watch.generators), _writes(given)
        contents = identities(f, True, recorder.tallies)
        # The whole function is checked if it makes arrays of tracers. One step has no plain values to be checked on.
        with _standing_for_all_steps(recorder), in_force(self.rules), _unchecked.target():
            result = take_step(f, with_arrays(self.carry, carry), with_arrays(self.xs, given[: len(x)]))
        changed = _writes(given) != writes or identities(f, True, recorder.tallies) != contents
        if changed or draws.flaw() or not self.watch.holds():
            recorder.abandon(f"the step of a scan {_CHANGES_STATE}")
        if _forms(_types(result)) != _forms(self.types):
            recorder.abandon("the steps of a scan differ in the form of their results")
        return arrays_in(result[0]), arrays_in(result[1])


@contextlib.contextmanager
def _standing_for_all_steps(recorder: Recorder) -> Iterator[None]:
    """For the step of a loop, where a flaw spoils this run's result too."""
    before = recorder.flaw, recorder.randomness.impure_call
    recorder.flaw = recorder.randomness.impure_call = None
    try:
        yield
        if flaw := recorder.flaw or recorder.randomness.impure_call:
            recorder.failure = Unrecordable(flaw)
            raise recorder.failure
    finally:
        recorder.flaw, recorder.randomness.impure_call = before


def _forms(types: list[Value]) -> list[object]:
    """Under `vmap`, Python's numbers become NumPy's, so the classes may differ."""
    return [(path, rest) for path, _, *rest in types]


def _global_arrays(f: FunctionType, plain_too: bool) -> dict[tuple[str], Array]:
    """The global arrays that `f` names. A plain one must become a tracer if the step's index is to index it."""
    if is_library(f.__globals__.get("__name__")):
        return {}
    named = ((name, f.__globals__.get(name)) for name in reads_of(f.__code__).variables)
    return {(name,): x for name, x in named if isinstance(x, Traced) or (plain_too and type(x) is np.ndarray)}


def _with_globals(f: FunctionType, changes: Fields) -> FunctionType:
    new = struct_of(FunctionType).replace(f, changes)  # type: ignore[union-attr]
    namespace = f.__globals__ | {key[0]: x for key, x in changes.items() if type(key) is tuple}
    moved = FunctionType(f.__code__, namespace, f.__name__, new.__defaults__, new.__closure__)
    moved.__kwdefaults__ = new.__kwdefaults__
    moved.__qualname__, moved.__dict__ = new.__qualname__, new.__dict__
    return moved


def _is_plain_object(x: Value) -> bool:
    cls = type(x)
    ordinary = hasattr(x, "__dict__") and not issubclass(cls, (type, ModuleType)) and not hides_state(cls)
    return ordinary and not is_immutable(x) and (not is_library(cls.__module__) or cls.__module__ == "types")


def _with_attributes(x: Value, attributes: Value) -> Value:
    new = copy.copy(x)
    vars(new).update(attributes)
    return new
