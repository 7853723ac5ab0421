"""Nodes for the calls that the compiler recognises, which native code can run.

Each builder in `_RECOGNISED` gets a call and its result `y`. It returns None, or raises `_Unsupported`, for arguments
that it doesn't handle, and the call then stays opaque.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ...core.authoring.strong_zero import strong_multiply
from ...core.dispatch.interception import traced_in
from ...core.dispatch.primitive import Primitive
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import PYTHON_DTYPES, cast, example_of
from ...core.values.parameters import parameters_of
from ...core.values.spelling import OPERATORS, numpy_name
from ...core.values.trees import map_leaves
from ...tracing.naming import shipped_name
from ..graph import CONSTANT, JOIN, MAP, PRODUCT, REDUCE, RUNNING, SECH_SQUARED, VIEW, Graph, Node, compact
from .algebra import OPERAND_COUNTS, algebra, triangular
from .indexing import basic_index, gathered, indexed, most_repeats, picked, scattered, updated, with_slices
from .opaque import after_write, is_numeric
from .values import Recorded, node_of

_SAFE_TERMS = {"e": 4, "f": 4096, "F": 4096}
"""How many terms may be added one after another in a narrow float, which rounds each time."""
_OPERATORS: dict[Function, Function] = {
    **{python: ufunc for python, ufunc in OPERATORS.values() if isinstance(ufunc, np.ufunc)},
    **{operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor},
    **{operator.invert: np.invert, operator.lshift: np.left_shift, operator.rshift: np.right_shift},
}
_VIEWS = (
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.diagonal),
    *(np.flip, np.flipud, np.fliplr, np.rot90),
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose),
)
_SMALL = 8192
_REDUCTIONS = {
    np.sum: np.add,
    np.prod: np.multiply,
    np.max: np.maximum,
    np.min: np.minimum,
    np.any: np.logical_or,
    np.all: np.logical_and,
}


class _Unsupported(Exception):
    pass


def elementwise_name(f: Function) -> Function | None:
    """The NumPy name of `f`, if it is an elementwise function with one result."""
    name = _OPERATORS.get(f, f)
    simple = isinstance(name, np.ufunc) and name.nout == 1 and not name.signature
    return name if simple or name in (strong_multiply, np.where) or shipped_name(name) == SECH_SQUARED else None


def _nodes(graph: Graph, xs: Arguments) -> tuple[Node, ...] | None:
    return tuple([node_of(graph, x) for x in xs]) if all(isinstance(x, Recorded) or is_numeric(x) for x in xs) else None


def folded(f: Function, values: list[Array]) -> Array:
    """An elementwise function of constants. A broadcast number, such as the cotangent of a sum, is computed once."""
    arrays = [x for x in values if type(x) is np.ndarray and x.ndim]
    if not arrays or any(any(x.strides) or x.size < 2 for x in arrays):
        return f(*values)
    return np.broadcast_to(f(*map(compact, values)), np.broadcast_shapes(*(x.shape for x in arrays)))


def mapped(graph: Graph, f: Function, name: Function, operands: tuple[Node, ...], y: Array) -> Node:
    """An elementwise call. A factor of 1 is dropped, and a finite nonzero factor makes a strong product plain."""
    if name is strong_multiply or name is np.multiply:
        other, factor = operands if operands[1].op is CONSTANT else operands[::-1]
        if factor.op is CONSTANT:
            value = compact(factor.option) if factor.shape else factor.option
            if type(value) is np.ndarray and value.size == 1:
                value = value.item()
            if type(value) is not np.ndarray and value == 1 and other.describes(y) and other.dtype.kind != "c":
                return other
            if name is strong_multiply and _is_finite_nonzero(value):
                f, name = operator.mul, np.multiply
    return graph.add(MAP, f.body if isinstance(f, Primitive) else f, operands, name, y, f)


def _is_finite_nonzero(x: Array) -> bool:
    """Whether no entry is zero, infinite or NaN, so that a strong product is a plain one."""
    return bool(x.all() and np.isfinite(x).all()) if type(x) is np.ndarray else 0 < abs(x) < np.inf


def _frozen(option: Value) -> Value:
    """An axis, a shape or a flag in a form that can't change, and that can be hashed."""
    cls = type(option)
    if cls is list or cls is tuple or cls is range:
        return tuple(map(_frozen, option))
    if option is None or issubclass(cls, (int, str, np.integer, np.bool_)):
        return option
    raise _Unsupported


def _options(f: Function, args: Arguments, kwargs: Keywords, known: tuple[str, ...]) -> Keywords:
    """The arguments after the first, by name. One that is not `known` must be at its default."""
    parameters = parameters_of(f)
    given = {**dict(zip(parameters.positional[1:], args[1:])), **kwargs}
    changed = {name: x for name, x in given.items() if x is not parameters.defaults.get(name, NotImplemented)}
    if isinstance(args[0], Recorded) and args[0].dtype.kind == "f" and args[0].dtype == changed.get("dtype", object):
        del changed["dtype"]
    if len(args) > max(len(parameters.positional), 1) or changed.keys() - known:
        raise _Unsupported
    return {name: _frozen(value) for name, value in changed.items()}


def _view(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    rest, options = _frozen(args[1:]), {name: _frozen(value) for name, value in kwargs.items()}
    key = f, (rest, tuple(options.items()))
    return graph.add(VIEW, lambda x: f(x, *rest, **options), (node_of(graph, args[0]),), key, y, key)


def _getitem(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    index = basic_index(args[1])
    x = node_of(graph, args[0])
    return gathered(graph, x, args[1], y) if index is None else indexed(graph, x, index, y)


def _copy_or_cast(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    return _converted(graph, node_of(graph, args[0]), y)


def _converted(graph: Graph, x: Node, y: Array) -> Node:
    """A copy or a conversion. Nodes never change and have no memory layout, so a copy is its original."""
    if x.describes(y):
        return x
    dtype, scalar = y.dtype, type(y) is not np.ndarray
    convert = (lambda x: np.asarray(x).astype(dtype)[()]) if scalar else (lambda x: np.asarray(x).astype(dtype))
    return graph.add(MAP, convert, (x,), cast, y, (cast, dtype, scalar))


def _real(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    x = node_of(graph, args[0])
    return x if x.dtype.kind != "c" and x.describes(y) else None


def _reduction(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    options, x = _options(f, args, kwargs, ("axis", "keepdims")), node_of(graph, args[0])
    if not x.shape and x.dtype.kind == ("b" if f in (np.any, np.all) else "f"):
        return _copy_or_cast(graph, f, args, kwargs, y)
    if not x.shape or 0 in x.shape or (f is np.mean and x.dtype.char not in "fd"):
        return None
    axis, keepdims = options.get("axis"), bool(options.get("keepdims"))
    axes = tuple(range(len(x.shape))) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(x.shape))
    ufunc = _REDUCTIONS.get(numpy_name(f), np.add)  # type: ignore[call-overload]
    key = ufunc, axes, keepdims
    node = graph.add(REDUCE, functools.partial(ufunc.reduce, axis=axes, keepdims=keepdims), (x,), key, y, key)
    if f is not np.mean:
        return node
    count = graph.constant(int(np.prod([x.shape[i] for i in axes])))
    return mapped(graph, operator.truediv, np.divide, (node, count), y)


def _running(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    axis, x = _options(f, args, kwargs, ("axis",)).get("axis"), node_of(graph, args[0])
    key = np.add if f is np.cumsum else np.multiply, (axis or 0) % y.ndim
    return graph.add(RUNNING, functools.partial(f, axis=axis), (x,), key, y, (f, axis))


def _join(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    axis = _options(f, args, kwargs, ("axis",)).get("axis", 0)
    parts = _nodes(graph, args[0]) if type(args[0]) in (list, tuple) else None
    if parts is None or axis is None:
        return None
    key = axis % y.ndim, f is np.stack
    return graph.add(JOIN, lambda *arrays: f(arrays, axis), parts, key, y, key)


def _roll(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    """A roll along one axis is the concatenation of two slices."""
    options, x = _options(f, args, kwargs, ("shift", "axis")), node_of(graph, args[0])
    shift, axis = options["shift"], options.get("axis", 0 if y.ndim == 1 else None)
    if type(shift) is not int or type(axis) is not int or not y.size:
        return _selection(graph, f, args, kwargs, y)
    axis %= y.ndim
    cut, before = -shift % y.shape[axis], ((None, None, None),) * axis
    indices = [(*before, (cut, None, None)), (*before, (None, cut, None))]
    parts = tuple([indexed(graph, x, index, y[with_slices(index)]) for index in indices])
    key = axis, False
    return graph.add(JOIN, lambda *arrays: np.concatenate(arrays, axis), parts, key, y, key) if cut else x


def _selection(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    """Each entry of the result is an entry of the argument, or 0. On small arrays, one gather beats NumPy's call."""
    x, varying = node_of(graph, args[0]), [x for x in traced_in((*args[1:], *kwargs.values())) if x.node is not None]
    if varying or not 0 < y.size <= _SMALL or not 0 < math.prod(x.shape) <= _SMALL or y.dtype != x.dtype:
        return None
    # Applying `f` to the entries' numbers, counted from 1, shows which entry goes where.
    rest, options = map_leaves(lambda path, leaf: example_of(leaf), (args[1:], kwargs))
    numbers = np.asarray(f(np.arange(1, math.prod(x.shape) + 1, dtype=np.int64).reshape(x.shape), *rest, **options))
    node = picked(graph, x, graph.constant(np.asarray(numbers - 1)), 1, y)
    if numbers.all():
        return node
    return mapped(graph, np.where, np.where, (graph.constant(numbers > 0), node, graph.constant(y.dtype.type(0))), y)


def _product(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    operands, strong = _nodes(graph, args), isinstance(f, Primitive)
    if operands is None or kwargs or len(args) != 2:
        return None
    if f is np.dot and not all(0 < len(x.shape) < 3 for x in operands):  # where it differs from np.matmul
        return None
    return graph.add(PRODUCT, getattr(f, "body", np.matmul), operands, strong, y, strong)


def _scatter(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    """The transpose of indexing: `args[0]` added to zeros at the index `args[2]`."""
    index = basic_index(args[2])
    value, total = node_of(graph, args[0]), y
    if index is None and y.dtype.char in _SAFE_TERMS and most_repeats(args[2]) > _SAFE_TERMS[y.dtype.char]:
        total = y.astype(np.promote_types(y.dtype, float))
        value = _converted(graph, value, np.empty(value.shape, total.dtype))
    zeros = graph.constant(np.broadcast_to(np.zeros((), total.dtype), y.shape))
    if index is not None:
        return updated(graph, zeros, index, value, y)
    node = scattered(graph, zeros, args[2], value, True, total)
    return node and _converted(graph, node, y)


def _written(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    """`after_write(write, target, index, value)`."""
    adds = args[0] == np.add.at
    operands = _nodes(graph, args[1::2]) if len(args) == 4 and (adds or args[0] is operator.setitem) else None
    return operands and scattered(graph, operands[0], args[2], operands[1], adds, y)  # type: ignore[return-value]


_RECOGNISED: dict[object, Callable[..., Node | None]] = {
    **dict.fromkeys(_VIEWS, _view),
    **dict.fromkeys((*_REDUCTIONS, np.amax, np.amin, np.mean), _reduction),
    **dict.fromkeys((np.copy, np.astype, cast), _copy_or_cast),
    **dict.fromkeys((np.stack, np.concatenate), _join),
    **dict.fromkeys((operator.matmul, np.matmul, np.dot, "strong_matmul"), _product),
    **dict.fromkeys(OPERAND_COUNTS, algebra),
    **dict.fromkeys((np.cumsum, np.cumprod), _running),
    operator.getitem: _getitem,
    **dict.fromkeys((np.tile, np.repeat, np.take, np.take_along_axis, np.diag, np.tril, np.triu), _selection),
    **dict.fromkeys((np.delete, np.resize, np.diagflat, np.fft.fftshift, np.fft.ifftshift), _selection),
    np.roll: _roll,
    after_write: _written,
    np.real: _real,
    "scatter": _scatter,
    "solve_triangular": triangular,
    "replace_value": lambda graph, f, args, kwargs, y: node_of(graph, args[1]),
}


def recognise(graph: Graph, f: Function, args: Arguments, kwargs: Keywords, y: Array) -> Node | None:
    """The node for a call that gave `y`, if it is one of those above."""
    build = _RECOGNISED.get(shipped_name(f) or f)
    if build is None or not args or not is_numeric(y) or type(y) in PYTHON_DTYPES:
        return None
    if build not in (_join, _product, _written, algebra, triangular) and not isinstance(args[0], Recorded):
        return None
    try:
        return build(graph, f, args, kwargs, y)
    except _Unsupported:
        return None
