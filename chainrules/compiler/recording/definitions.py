"""Recording a call on small arrays by its definition in simpler calls, so that it need not leave native code.

The definition is one of those below, a shipped composite rule, or the body of a shipped primitive. The call itself has
been made already, so its errors are NumPy's own, and its result checks the definition's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core.authoring.scalar import ScalarRule
from ...core.authoring.strong_zero import strong_multiply
from ...core.dispatch.expansion import CompositeRule
from ...core.dispatch.interception import traced_in
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.rule import REVERSE
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import dtype_of, example_of, shape_of
from ...core.values.trees import leaves, map_leaves
from ...tracing.inputs import private_copy
from ...tracing.naming import shipped_name, table_name
from .. import backends
from ..errors import FAILED
from ..graph import CALL, Node, same_bits
from .algebra import slogdet
from .opaque import is_numeric
from .values import Recorded

if TYPE_CHECKING:
    from .recorder import Recorder

Axes = int | tuple[int, ...] | None
_SMALL = 4096  # entries
_LONGEST = 400  # nodes


def _norm(x: Array, ord: None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    return FAILED if ord is not None else np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))


def _variance(x: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    deviation = x - np.mean(x, axis=axis, keepdims=True)
    squares = np.sum(deviation * deviation, axis=axis, keepdims=keepdims)
    return squares / max(x.size // squares.size - ddof, 0)


def _contract(multiply: Function, subscripts: str, *operands: Array) -> Array:
    """The sum of all products, each operand being laid out along the axes of all labels."""
    inputs, output = subscripts.split("->")
    sizes = {label: n for labels, x in zip(inputs.split(","), operands) for label, n in zip(labels, shape_of(x))}
    order = [label for label in sizes if label not in output] + list(output)
    if math.prod(sizes.values()) > _SMALL:
        return FAILED
    factors = [
        np.transpose(x, [labels.index(c) for c in order if c in labels])[
            tuple(slice(None) if c in labels else None for c in order)
        ]
        for labels, x in zip(inputs.split(","), operands)
    ]
    return np.sum(functools.reduce(multiply, factors), axis=tuple(range(len(order) - len(output))))


def _half_triangle(a: Array, lower: bool) -> Array:
    weights = np.tri(a.shape[-1], dtype=a.dtype) - np.eye(a.shape[-1], dtype=a.dtype) / 2
    weights = weights if lower else weights.T
    return np.where(weights > 0, a * weights, 0)


def _clip(x: Array, a_min: Array = None, a_max: Array = None) -> Array:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _first_extreme(extreme: Function, x: Array, axis: int | None = None) -> Array:
    x, axis = (np.ravel(x), 0) if axis is None else (x, axis % x.ndim)
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    return np.min(np.where((x == extreme(x, axis, keepdims=True)) | (x != x), places, x.shape[axis]), axis)


def _insertion_points(a: Array, v: Array, side: str = "left") -> Array:
    """By bisection, in steps of falling powers of two. NaN comes last, as it does in a sort."""
    a = next(x for x in (a, v) if isinstance(x, Recorded)).owner.lift(a)
    v = v + np.zeros((), dtype_of(v))  # a Python float would be compared in the precision of `a`
    found: Array = np.zeros(shape_of(v), np.int64)
    for power in reversed(range(len(a).bit_length())):
        further = np.minimum(found + (1 << power), len(a))
        knot = a[further - 1]
        passed = (knot <= v) | (v != v) if side == "right" else ~(knot >= v) & (knot == knot)
        found = np.where(passed, further, found)
    return found[()]


def _trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return np.sum(np.diagonal(x, offset, axis1, axis2), -1)


def _difference(x: Array, n: int = 1, axis: int = -1) -> Array:
    before = (slice(None),) * normalize_axis_tuple(axis, x.ndim)[0]
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(-1))]
    return x


def _stacking(axis: int, ndim: int, columns: bool, tup: Sequence[Array]) -> Array:
    """Arrays of too few axes get leading ones, or become `columns`."""
    shapes = [(1,) * (ndim - len(shape)) + shape for shape in map(shape_of, tup)]
    shapes = [shape[::-1] if columns and len(shape_of(x)) < 2 else shape for x, shape in zip(tup, shapes)]
    return np.concatenate([np.reshape(x, shape) for x, shape in zip(tup, shapes)], min(axis, len(shapes[0]) - 1))


def _shifted(x: Array, axis: Axes) -> Array:
    """`x` less its maximum. Where that is infinite, the entries that reach it become 0."""
    top = np.max(x, axis, keepdims=True)
    return np.where(x == top, 0, x - top)


def _normalised(shifted: Array, axis: Axes) -> Array:
    return np.exp(shifted) / np.sum(np.exp(shifted), axis, keepdims=True)


def _log_softmax(x: Array, axis: Axes = None) -> Array:
    top = np.max(x, axis, keepdims=True)
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _logsumexp(a: Array, b: None, axis: Axes, signed: bool = False) -> Array:
    """As in SciPy, the largest terms are kept out of the sum, so that `log1p` keeps the digits of the others."""
    if b is not None or signed:
        return FAILED
    top = np.max(a, axis, keepdims=True)
    count = np.sum(np.where(a == top, a.dtype.type(1), 0), axis, keepdims=True)
    rest = np.sum(np.where(a == top, 0, np.exp(a - top)), axis, keepdims=True)
    return np.log1p(rest + (count - 1)) + top


def _method(f: Function) -> Function | None:
    """The definition of a ufunc's method."""
    ufunc = getattr(f, "__self__", None)
    if not isinstance(ufunc, np.ufunc):
        return None
    if f.__name__ == "outer":
        return lambda a, b: ufunc(np.reshape(a, shape_of(a) + (1,) * len(shape_of(b))), b)
    same = _METHODS.get((ufunc, f.__name__))
    return same and (lambda x, axis=0, **options: same(x, axis=axis, **options))


_METHODS: dict[tuple[np.ufunc, str], Function] = {
    **{(np.add, "reduce"): np.sum, (np.multiply, "reduce"): np.prod},
    **{(np.maximum, "reduce"): np.max, (np.minimum, "reduce"): np.min},
    **{(np.add, "accumulate"): np.cumsum, (np.multiply, "accumulate"): np.cumprod},
}
_DEFINITIONS: dict[object, Function] = {
    np.linalg.norm: _norm,
    np.linalg.slogdet: slogdet,
    np.var: _variance,
    np.std: lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)),
    np.trace: _trace,
    np.linalg.trace: lambda x, offset=0: _trace(x, offset, -2, -1),
    np.count_nonzero: lambda x, axis=None: np.sum(x != 0, axis),
    np.vstack: functools.partial(_stacking, 0, 2, False),
    np.hstack: functools.partial(_stacking, 1, 1, False),
    np.column_stack: functools.partial(_stacking, 1, 2, True),
    np.diff: _difference,
    np.searchsorted: _insertion_points,
    np.clip: _clip,
    np.round: lambda x, decimals=0: FAILED if decimals else np.rint(x),
    np.fix: np.trunc,
    np.argmax: functools.partial(_first_extreme, np.max),
    np.argmin: functools.partial(_first_extreme, np.min),
    "contract": functools.partial(_contract, np.multiply),
    "strong_contract": functools.partial(_contract, strong_multiply),
    "writable_diagonal": lambda x, i, j: np.diagonal(x, 0, i, j),
    "safe_softmax": lambda x, axis=None: _normalised(_shifted(x, axis), axis),
    "softmax": lambda x, axis=None: _normalised(x - np.max(x, axis, keepdims=True), axis),
    "log_softmax": _log_softmax,
    "logsumexp_keepdims": _logsumexp,
    "logsumexp": lambda a, axis=None, b=None, keepdims=False: (
        _logsumexp(a, b, axis) if keepdims else np.squeeze(_logsumexp(a, b, axis), axis)[()]
    ),
    "half_triangle": _half_triangle,
}
_ANY_SIZE: tuple[object, ...] = (np.linalg.norm, np.linalg.slogdet, np.var, np.std, np.diff, np.clip, np.trace)
_ANY_SIZE += (np.vstack, np.hstack, np.column_stack)
_ANY_SIZE += ("safe_softmax", "softmax", "log_softmax", "logsumexp_keepdims", "logsumexp")


def _definitions(f: Function, args: Arguments, kwargs: Keywords, small: bool) -> list[Function]:
    name = table_name(f)
    own = _DEFINITIONS.get(name) or _method(f)
    found = [own] if own and (small or name in _ANY_SIZE) else []
    match = find(REVERSE, f, args, kwargs)
    if match and match.rule.shipped:
        rule = match.rule
        if isinstance(rule, CompositeRule) and small:
            found.append(lambda *args, **kwargs: rule.expand(match, f, args, kwargs))
        elif isinstance(f, Primitive) and not own and (small or type(rule) is ScalarRule):
            found.append(f.body)
    elif not match and small and shipped_name(f):
        found.append(f.body)  # type: ignore[attr-defined]
    return found


def expanded(recorder: Recorder, f: Function, args: Arguments, kwargs: Keywords, y: Value) -> list[Node] | None:
    """A node for each array of the result `y`, if some definition gives them with no opaque call."""
    operands, results = traced_in((*args, *kwargs.values())), [leaf for _, leaf in leaves(y)]
    form = f, len(args), *kwargs, *((x.shape, x.dtype) for x in operands)
    real = all(x.dtype.char in "fd?l" for x in operands) and (
        f is np.count_nonzero or any(x.dtype.kind == "f" for x in operands)
    )
    if not real or not all(map(is_numeric, results)) or form in recorder.unexpandable or not backends.has_native_code():
        return None
    recorder.unexpandable.add(form)
    graph, small = recorder.graph, all(np.size(x) <= _SMALL for x in (*results, *map(example_of, operands)))
    for definition in _definitions(f, args, kwargs, small):
        count = len(graph.nodes)
        own_args, own_kwargs = map_leaves(lambda path, x: private_copy(x), (args, kwargs))
        found = recorder.attempt(definition, *own_args, **own_kwargs)
        parts, added = [leaf for _, leaf in leaves(found)], graph.nodes[count:]
        native = len(added) <= _LONGEST and not any(node.op is CALL for node in added)
        if found is not FAILED and native and len(parts) == len(results) and all(map(_agrees, parts, results)):
            recorder.unexpandable.remove(form)
            held = [part.held() if isinstance(part, Recorded) else (part, None) for part in parts]
            return [node or graph.constant(value) for value, node in held]
        graph.discard_since(count)
    return None


def _agrees(part: Value, y: Array) -> bool:
    value = part.held()[0] if isinstance(part, Recorded) else part
    if type(value) is not type(y) or shape_of(value) != shape_of(y) or dtype_of(value) != dtype_of(y):
        return False
    if same_bits(value, y):
        return True
    scale = np.max(np.abs(y), where=np.isfinite(y), initial=0)
    return dtype_of(y).kind == "f" and np.allclose(value, y, 0, np.sqrt(np.finfo(dtype_of(y)).eps) * scale, True)
