"""Where values enter a differentiation and where they leave it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.dispatch.interception import ATOMS, pack_object_arrays
from ..core.errors import DifferentiationError, user_line
from ..core.projection import force, has_custom_projections, project
from ..core.tangent import build_tangent, part_at, tangent_from_parts, zeros_for
from ..core.thunks import Thunk
from ..core.values.aliases import AnyTangent, Function, Value
from ..core.values.arrays import Spec, acts_differently, cast, dtype_of, example_of, is_array, is_inexact, spec_of
from ..core.values.structs import is_registered, state_of, struct_of
from ..core.values.trees import Path, leaves, map_leaves, show_path
from ..core.zeros import NO_TANGENT, Symbolic
from .callers import tracers_inside
from .habits import NO_HABITS, Habits, reading_of
from .hidden_floats import holds_floats, require_known, unknown_struct
from .inputs import private_copy
from .leaving import foreign, without_labels
from .threads import scope_to_join, shared_scopes
from .trace import Trace
from .traced import Traced
from .traced_scalar import TracedScalar


class Leaf(NamedTuple):
    """A float in an argument or a result."""

    path: Path
    node: Any
    primal: Any


quick_leaf = functools.partial(tuple.__new__, Leaf)
"""`Leaf(*fields)`, with no call of Python code."""


def differentiable(x: Value, what: str) -> Value:
    """`x` as something to differentiate with respect to. An integer counts as float64; the unknown is refused."""
    if type(x) is float or _is_float_array(x) or _is_flat(x):
        return x
    x = pack_object_arrays(x)
    if is_array(x):
        kind = dtype_of(x).kind
        if kind not in "iufc":
            raise DifferentiationError(
                f"{what} has dtype {dtype_of(x)}, which has no derivative, at {user_line()}.\nConvert it to float."
            )
        return x if kind in "fc" else float(x) if type(x) is int else cast(x, float)
    if struct_of(type(x)) is None and x is not None:
        raise unknown_struct(x, what, ())
    leaves(x, acyclic=True)
    _require_transparent(x, what, ())
    return x


def _is_float_array(x: Value) -> bool:
    return type(x) is np.ndarray and x.dtype.kind == "f"


def _is_flat(x: Value) -> bool:
    """Whether `x` is a tuple, list or dict of real arrays, as most models' parameters are."""
    return type(x) in (tuple, list, dict) and all(map(_is_float_array, x.values() if type(x) is dict else x))


def _require_transparent(x: Value, what: str, path: Path) -> None:
    """Every float in an argument must be a field that we reach. What functions capture is their own affair."""
    cls: Any = type(x)
    if isinstance(x, (np.ndarray, np.void)) and x.dtype.kind in "OV" and holds_floats({"entries": x.tolist()}):
        raise DifferentiationError(
            f"{what}{show_path(path)} holds floats in dtype {x.dtype}, which has no derivative, at {user_line()}.\n"
            "Make it a float array, or a dict of such."
        )
    if cls in ATOMS or is_array(x):
        return
    struct = struct_of(cls)
    if struct is None:
        return require_known(x, what, path)
    if callable(x) and is_registered(cls) and struct.names is None:
        return
    fields = struct.fields(x)
    if not any(map(is_registered, cls.__mro__[:-1] if struct.names else (cls,))) or (
        isinstance(x, tuple) and cls is not tuple
    ):
        name = holds_floats({k: v for k, v in state_of(x).items() if k not in fields}, callables=True)
        if name is not None:
            raise DifferentiationError(
                f"{what}{show_path(path)} has an attribute {name!r} that holds floats but is not a field of "
                f"{cls.__name__}, at {user_line()}. If it was computed from the fields, their derivative would miss it."
                "\nMake it a property or a field, or declare it constant by naming the fields with register_struct."
            )
    for key, part in fields.items():
        _require_transparent(part, what, (*path, key))


def enter(
    trace: Trace, x: Value, node_for: Callable[[Path, Any], Any], keep: Callable[[Any], Any]
) -> tuple[Any, list[Leaf]]:
    """`x` with a tracer for each float, unless its node is False. `keep` shields arrays from outside changes."""
    found: list[Leaf] = []

    def visit(path: Path, leaf: Value) -> Value:
        if not is_inexact(leaf):
            return leaf
        node = node_for(path, leaf)
        if node is False:
            return leaf
        if node is not None:
            found.append(quick_leaf((path, node, leaf)))
        if type(leaf) is not np.ndarray or type(node) is not int:
            trace.meet(leaf, node)
        return trace.wrap(keep(leaf) if isinstance(leaf, np.ndarray) else private_copy(leaf), node)

    if _is_flat(x):
        return _map_flat(visit, x), found
    return visit((), x) if type(x) in (np.ndarray, float) else map_leaves(visit, x, acyclic=True), found


def _map_flat(visit: Callable[[Path, Any], Any], x: Value) -> Any:
    if type(x) is dict:
        return {key: visit((key,), leaf) for key, leaf in x.items()}
    return type(x)([visit((i,), leaf) for i, leaf in enumerate(x)])


def run_function(trace: Trace, f: Function, xs: Sequence[Value], traced: Sequence[Value]) -> tuple[Any, list[Leaf]]:
    """`f` of the `traced` arguments, which stand for `xs`, as `leave` gives it."""
    if shared_scopes and (scope := scope_to_join((f, xs))):
        with scope:
            return run_function(trace, f, xs, traced)
    if habits := reading_of(f, xs).habits:
        return foreign.target.run_watched(trace, f, xs, traced, habits)
    result = trace.run(lambda: leave(trace, f(*traced)))
    if trace.written:
        foreign.target.check_aliases(trace, f, xs, traced, result[0])
    return result


def habits_of(f: Function, given: Sequence[object]) -> Habits:
    return reading_of(f, given).habits or NO_HABITS


def leave(trace: Trace, y: Value) -> tuple[Any, list[Leaf]]:
    """`y` without this trace's tracers, and the leaves that have a derivative. Its arrays are the caller's own."""
    if type(y) is TracedScalar and y.owner is trace:
        return y.primal, [quick_leaf(((), y.node, y.primal))]
    found: list[Leaf] = []

    def visit(path: Path, leaf: Value) -> Value:
        if not isinstance(leaf, Traced):
            if type(leaf) in ATOMS or is_array(leaf) or not _hides_tracer(leaf, trace):
                return leaf
            hiding, leaf = leaf, pack_object_arrays(without_labels(leaf))
            if not isinstance(leaf, Traced):
                raise unknown_struct(hiding, "the result", path)
        value, node = leaf.held()
        if leaf.owner is not trace:
            leaf.owner.require_live()
            return leaf
        value = private_copy(value)
        if node is not None:
            found.append(Leaf(path, node, value))
        return value

    if type(y) is list and all(isinstance(part, Traced) for part in y):
        return [visit((i,), part) for i, part in enumerate(y)], found
    return (visit((), y) if isinstance(y, Traced) else map_leaves(visit, pack_object_arrays(without_thunks(y)))), found


def without_thunks(y: Value) -> Value:
    return map_leaves(lambda path, leaf: force(leaf) if isinstance(leaf, Thunk) else leaf, y)


def _hides_tracer(x: Value, trace: Trace) -> bool:
    return any(isinstance(part, Traced) and part.owner is trace for part in tracers_inside(x))


def ordinary_leaf(x: Value, dx: AnyTangent) -> AnyTangent:
    """The derivative for the float `x` in `x`'s own form: an array for an array, else a NumPy scalar."""
    if type(dx) is type(x) is np.ndarray:
        return dx
    if dx is None or isinstance(dx, Symbolic):
        return zeros_for(x)
    if not isinstance(dx, (np.ndarray, np.generic, float, complex)):
        return _traced_in_form_of(example_of(x), dx) if isinstance(dx, Traced) and not dx.shape else dx
    value = example_of(x)
    if isinstance(value, np.ndarray):
        return np.asarray(dx)
    if type(spec_of(value)) is Spec:
        return dx if type(dx) is np.float64 else np.asarray(dx)[()]
    return dx if acts_differently(type(value)) else zeros_for(x) + dx


def _traced_in_form_of(x: Value, dx: AnyTangent) -> Any:
    if isinstance(x, np.ndarray):
        return np.copy(dx) if isinstance(example_of(dx), (np.generic, float, complex)) else dx
    return np.copy(dx)[()] if type(example_of(dx)) in (np.ndarray, float, complex) else dx


def projected_parts(x: Value, parts: Mapping[Path, AnyTangent]) -> Mapping[Path, Any]:
    """The non-zero `parts` of the derivative for the argument `x`, after the projections that authors registered."""
    if not has_custom_projections():
        return parts
    projected = force(project(x, tangent_from_parts(x, parts), stated=True))
    found = {path: part_at(projected, path) for path, leaf in leaves(x) if is_inexact(leaf)}
    return {
        path: dx if dx is parts.get(path) else private_copy(dx)
        for path, dx in found.items()
        if not isinstance(dx, Symbolic)
    }


def ordinary(x: Value, parts: Mapping[Path, AnyTangent]) -> AnyTangent:
    """The derivative for `x` as users get it, from its non-zero `parts`, which share no memory."""
    if type(x) is np.ndarray and x.dtype.kind in "fc":
        return dx if type(dx := parts.get(())) is np.ndarray else ordinary_leaf(x, dx)
    parts = projected_parts(x, parts)

    def leaf_for(path: Path, leaf: Value) -> Any:
        return ordinary_leaf(leaf, parts.get(path)) if is_inexact(leaf) else None if leaf is None else NO_TANGENT

    return _map_flat(leaf_for, x) if _is_flat(x) else build_tangent(x, leaf_for, containers=True)
