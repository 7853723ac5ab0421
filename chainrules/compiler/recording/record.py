"""One run of a function under the recorder: its result, its graph, and whether the graph may be replayed."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection
from typing import NamedTuple, NoReturn

import numpy as np

from ...core.dispatch.interception import pack_object_arrays
from ...core.dispatch.rule import rule_runner
from ...core.errors import DifferentiationError, name_of
from ...core.tangent import Tangent
from ...core.thunks import Thunk
from ...core.values.aliases import Arguments, Function, Keywords, Value
from ...core.values.structs import Fields, Struct, state_of
from ...core.values.trees import Path, fold, map_leaves
from ...tracing.habits import noting_refusals
from ...tracing.inputs import private_copy
from ..errors import TooLongError, Unrecordable
from ..graph import Graph, nodes_in
from ..signature import Key, identities, is_input, rebuilt, roots_in, sameness
from ..watching.libraries import is_immutable
from ..watching.randomness import HIDDEN_CODE, TYPE_TEST, Randomness
from ..watching.walk import walk
from ..watching.watch import Watch
from .inlining import run_rule
from .opaque import is_numeric
from .recorder import Recorder
from .values import Recorded


class Recording(NamedTuple):
    value: Value
    """What the function returned."""
    flaw: str | None
    """Why it can't be replayed, if it can't."""
    graph: Graph
    result: Value
    """`value`, with a node for each of its arrays."""
    watch: Watch
    sameness: list[int] | None
    """Which arguments were one object, or also captured, if that can matter."""
    last_guard: str | None
    """The user's line that last needed the value of a traced number."""


def record(f: Function, args: Arguments, kwargs: Keywords, key: Key, objects: list[object]) -> Recording:
    """Run `f` and record it. If this raises `Unrecordable`, there is no result, and `f` must be run uncompiled.

    `objects` are the floats, arrays and mutable structs among the arguments.
    """
    watch = walk([f, *roots_in(key)])
    randomness = Randomness(watch.generators)
    if watch.hides_unnamed:
        raise Unrecordable(f"it holds {HIDDEN_CODE}")
    recorder = Recorder(watch, randomness)
    # An argument that the function also reaches by another way must be that very object, if the function could tell.
    exact = watch.compares_identity or any(id(x) in watch.reached and not is_input(x) for x in objects)
    captured = watch.reached if exact else {}

    def traced_call() -> tuple[Value, Value]:
        return recorder.run(lambda: _run(recorder, f, _traced(recorder, (args, kwargs), captured, exact), captured))

    run = traced_call
    if watch.catches:
        run = functools.partial(noting_refusals, recorder.note_error, run, "Recorded")
    if watch.impure or watch.type_tests:
        run = functools.partial(randomness.checking_calls, watch.hidden_names, watch.type_tests, run)
    token = rule_runner.set(functools.partial(run_rule, recorder))
    try:
        result, value = run()
        if failure := recorder.graph.overflow or recorder.failure:
            raise failure
        if randomness.impure_call is TYPE_TEST:  # so this run's result may be wrong too
            raise Unrecordable(TYPE_TEST)
        if not watch.awaited.isdisjoint(sys.modules) and watch.snapshot.only_caches_filled():
            raise Unrecordable("")  # it has run code that was not read. The next call can, so there is no warning
    except Exception as error:
        _give_up(f, recorder.graph.overflow or recorder.failure or error, watch, randomness)
    finally:
        rule_runner.reset(token)
        logged = watch.unwrap_logs()

    flaw = randomness.flaw() or recorder.flaw
    if flaw is None and (logged or not watch.holds()):
        flaw = "it changes variables or objects outside itself. Return the new values instead"
    graph, recorder.graph = recorder.graph, Graph()  # so that values that outlive the run don't keep the graph alive
    graph.prune(nodes_in(result))
    graph.share_constants(watch.snapshot.arrays)
    return Recording(
        value, flaw, graph, result, watch, sameness(objects, captured) if exact else None, recorder.last_guard
    )


def _give_up(f: Function, cause: Exception, watch: Watch, randomness: Randomness) -> NoReturn:
    """Raise `Unrecordable`, so that `f` is run again; or an error, if that would repeat a change that it has made."""
    if isinstance(cause, TooLongError):
        raise cause from None
    first_line = str(cause).partition("\n")[0].rstrip(".")
    refused = isinstance(cause, Unrecordable)
    reason = str(cause) if refused else f"recording it raised {type(cause).__name__}: {first_line}"
    if watch.snapshot.only_caches_filled():
        randomness.undo()
        raise Unrecordable(reason) from cause
    if not refused and not isinstance(cause, DifferentiationError):
        raise cause
    raise DifferentiationError(
        f"{name_of(f)} can't be compiled, because {reason}.\nIt had already changed variables or objects outside "
        "itself, so it was not run again. Compile only the part of it that changes nothing, such as the gradient."
    ) from (None if refused else cause)


def _traced(recorder: Recorder, call: Value, captured: Collection[int], exact: bool) -> Value:
    """The arguments, with a tracer for each input that is not `captured`. If `exact`, one float has one tracer too."""
    floats: dict[int, Value] = {}

    def trace(x: Value) -> Value:
        if not is_input(x):
            return x
        if not is_numeric(x):
            raise Unrecordable(f"it takes an array of dtype {x.dtype}")
        tracer = recorder.wrap(x, recorder.graph.input(x))
        if type(x) is np.ndarray:
            recorder.forbid_writes(tracer)
        return x if id(x) in captured else floats.setdefault(id(x), tracer) if exact else tracer

    return rebuilt(trace, call, {}, captured)


def _run(
    recorder: Recorder, f: Function, call: tuple[Arguments, Keywords], captured: Collection[int]
) -> tuple[Value, Value]:
    """The result of `f` twice: with nodes for its arrays, and with plain values."""
    (args, kwargs), watched = call, frozenset(captured)
    before = identities(call, ignored=watched)
    y = pack_object_arrays(f(*args, **kwargs))
    if identities(call, ignored=watched) != before:
        raise Unrecordable("it changes a list, dict or object among its arguments. Return the new one instead")
    recorder.check_unchanged()
    _require_plain_data(y)

    def as_node(leaf: Value) -> Value:
        if not isinstance(leaf, Recorded):
            return recorder.graph.constant(leaf) if type(leaf) is np.ndarray else leaf
        recorder.require_ours(leaf)
        value, node = leaf.held()
        return node if node and leaf.owner is recorder else recorder.graph.constant(value)

    def value(path: Path, leaf: Value) -> Value:
        return private_copy(leaf.primal if isinstance(leaf, Recorded) else leaf)

    return rebuilt(as_node, y, {}), map_leaves(value, y)


def _require_plain_data(y: Value) -> None:
    """A replay can only return arrays, numbers, immutable objects, and structs of those."""

    odd: dict[int, Value] = {}  # by depth

    def note(path: Path, x: Value, *around: object) -> None:
        odd[len(path)] = x

    def visit(path: Path, leaf: Value) -> None:
        if not (issubclass(type(leaf), Recorded) or is_numeric(leaf) or is_immutable(leaf)):
            note(path, leaf)

    def join(path: Path, x: Value, struct: Struct, fields: Fields, parts: Fields) -> None:
        others = [] if type(x) is Tangent else [value for name, value in state_of(x).items() if name not in fields]
        if callable(x) or isinstance(x, Thunk) or not all(map(is_immutable, others)):
            note(path, x)

    fold(y, visit, join, note)
    if odd:
        raise Unrecordable(
            f"it returns a {type(odd[min(odd)]).__name__}, which is not made of numbers and arrays alone"
        )
