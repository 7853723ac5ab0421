"""TensorFlow: `tf.custom_gradient` around every operation. In a graph it is a `tf.numpy_function`."""

from __future__ import annotations

import abc
import functools
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np

from ..core.values.aliases import Array, NDArray, Value
from . import NativeBridge, Operation, Spec, needs_extra

with needs_extra("tensorflow"):
    import tensorflow as tf

Tensors = Sequence[tf.Tensor]
Flat = Callable[[Tensors], list[tf.Tensor]]
_NAME = "chainrules_runs_NumPy_which_XLA_cannot_compile_without_native_True"
"""When XLA refuses the callback, the name of its node is all that the error shows."""
_DROPPED = "tf.vectorized_map drops the rule of a chainrules primitive. Take the gradient inside it, or use tf.map_fn."


class _TensorLike(abc.ABC):  # noqa: B024
    """What has TensorFlow's protocol for conversion, such as a variable of Keras."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return hasattr(other, "__tf_tensor__")


def _is_float(x: tf.Tensor) -> bool:
    return x.dtype.is_floating or x.dtype.is_complex


def _tapped(x: tf.Tensor, on_gradient: Callable[[], None]) -> tuple[tf.Tensor, bool]:
    """`x`, with a call whenever its gradient is asked for; and whether a tape has kept that call.

    TensorFlow doesn't tell a custom gradient which of its inputs are watched. This is how to find out.
    """

    def gradient(dx: tf.Tensor) -> tf.Tensor:
        on_gradient()
        return dx

    kept, box = weakref.ref(gradient), [gradient]
    del gradient
    return tf.custom_gradient(lambda x: (x, box.pop()))(x), kept() is not None


def _bind(op: Operation, xs: Tensors, needed: Callable[[int], bool] = lambda k: True) -> Tensors:
    """`needed` says which results are read. In a graph, it can be asked only when that runs."""
    eager = tf.executing_eagerly()
    xs = list(xs if eager else map(tf.identity, xs))  # a gradient can reach only the tensors of its own graph
    asked: set[int] = set()
    for i in filter(lambda i: _is_float(xs[i]), range(len(xs))):
        xs[i], is_kept = _tapped(xs[i], functools.partial(asked.add, i))
        if is_kept and eager:
            asked.add(i)
    wanted = tuple(sorted(asked)) if eager else tuple(i for i, x in enumerate(xs) if _is_float(x))
    recording = op if op.native or not wanted else op.recording(wanted)

    def forward(*xs: tf.Tensor) -> tuple[Tensors, Callable[..., list[tf.Tensor | None]]]:
        if op.native:
            results = [tf.convert_to_tensor(y) for y in op.stage([tf.stop_gradient(x) for x in xs])]
        elif eager:
            results = _refusing_variables(op, lambda: recording.evaluate([np.asarray(x) for x in xs]))
        else:
            results = _callback(op, recording, xs, asked, needed)
        ys = [tf.stop_gradient(y) if op.native else tf.convert_to_tensor(y) for y in results]
        if not eager:  # a gradient gets here only if the custom one has been dropped
            ys = [tf.raw_ops.PreventGradient(input=y, message=_DROPPED) if _is_float(y) else y for y in ys]

        def gradient(*dys: tf.Tensor, variables: Value = None) -> list[tf.Tensor | None]:
            if variables:
                raise op.hidden_value_error()
            floats = [k for k, y in enumerate(ys) if _is_float(y) and dys[k] is not None]
            cotangents = {k: tf.convert_to_tensor(dys[k]) for k in floats}  # it may be an IndexedSlices
            dxs = recording.pull_back(bind_pullback, xs, results, cotangents, wanted)
            return list(map(dxs.get, range(len(xs))))

        def bind_pullback(pullback: Operation, inputs: Sequence[Array]) -> Tensors:
            tensors = [tf.convert_to_tensor(x) for x in inputs]
            if op.is_derivative:  # its transpose may be a pushforward, whose results are numbered otherwise
                return _bind(pullback, tensors)
            return _bind(pullback, tensors, lambda k: pullback.pulls_to[k] in asked)

        return ys, gradient

    if not wanted:
        return forward(*xs)[0]
    differentiable = tf.custom_gradient(forward)
    if asked and not eager:  # only forward mode asks at once. In a graph it ignores a custom gradient, but for a call
        differentiable = tf.function(differentiable, autograph=False)
    ys = differentiable(*xs)
    return ys[:-1] if recording is not op else ys


def _refusing_variables(op: Operation, run: Callable[[], list[NDArray]]) -> list[NDArray]:
    """NumPy reads a variable in silence, but a tape notices."""
    with tf.GradientTape() as tape:
        ys = run()
    if tape.watched_variables():
        raise op.hidden_value_error()
    return ys


def _callback(
    op: Operation, recording: Operation, xs: Tensors, asked: set[int], needed: Callable[[int], bool]
) -> list[tf.Tensor]:
    if any(x.shape.rank is None for x in xs):
        raise op.refusal("was given a tensor of unknown rank", "Give it one with tf.ensure_shape.")
    specs = recording.specs([Spec(tuple(x.shape.as_list()), np.dtype(x.dtype.as_numpy_dtype)) for x in xs])

    def compute(arrays: list[NDArray]) -> list[NDArray]:
        if recording is not op:
            if asked:
                return op.recording(tuple(sorted(asked))).evaluate_compiled(arrays, specs)
            return [*op.evaluate_compiled(arrays, specs[:-1]), np.zeros(specs[-1].shape, specs[-1].dtype)]
        used = list(map(needed, range(len(specs))))
        found = {}
        if any(used):
            pruned, kept = op.pruned(used)
            found = dict(zip(kept, pruned.evaluate_compiled(arrays, [specs[k] for k in kept])))
        return [found[k] if k in found else np.zeros_like(arrays[op.pulls_to[k]]) for k in range(len(specs))]

    @tf.autograph.experimental.do_not_convert
    def callback(*arrays: NDArray) -> list[NDArray]:
        return _refusing_variables(op, lambda: compute(list(map(np.asarray, arrays))))

    ys = tf.numpy_function(callback, list(xs), [tf.as_dtype(y.dtype) for y in specs], name=_NAME)
    return [tf.ensure_shape(y, spec.shape) for y, spec in zip(tf.nest.flatten(ys), specs)]


def _is_nan(x: tf.Tensor) -> tf.Tensor:
    return tf.not_equal(x, x)


class _TensorFlow(NativeBridge):
    arrays, detach = (
        (tf.Tensor, tf.Variable, _TensorLike, tf.SparseTensor, tf.RaggedTensor),
        staticmethod(tf.stop_gradient),
    )
    checkpoint = staticmethod(tf.recompute_grad)
    handle = tf.autograph.experimental.do_not_convert(NativeBridge.handle)
    xp = SimpleNamespace(
        asarray=tf.convert_to_tensor,
        zeros_like=tf.zeros_like,
        ones_like=tf.ones_like,
        broadcast_to=tf.broadcast_to,
        where=lambda mask, fill, x: tf.where(mask, tf.cast(fill, x.dtype), x),
        isnan=_is_nan,
        real=tf.math.real,
        conj=tf.math.conj,
    )

    @property
    def compiles(self) -> bool:  # type: ignore[override]
        return not tf.executing_eagerly()

    def bind(self, op: Operation, xs: Tensors) -> Tensors:
        return _bind(op, xs)

    def adopt(self, op: Operation, x: Array) -> tf.Tensor:
        if isinstance(x, (tf.SparseTensor, tf.RaggedTensor)):
            raise op.refusal(f"was given a {type(x).__name__}", "Pass a dense tensor, or its values and indices.")
        x = tf.convert_to_tensor(x)
        dtype = np.dtype(x.dtype.as_numpy_dtype if x.dtype.is_numpy_compatible else object)
        if not op.native and (dtype.isbuiltin == 2 or dtype.kind not in "fciub"):
            raise op.dtype_error(x.dtype.name)
        return x

    def example(self, x: Array) -> Array:
        return x if isinstance(x, tf.Tensor) else _A_TENSOR

    def tracks(self, x: Array) -> bool:  # type: ignore[override]
        asked: list[None] = []
        if not isinstance(x, tf.Tensor) or not tf.executing_eagerly() or not _is_float(x):
            return False
        return _tapped(x, lambda: asked.append(None))[1] or bool(asked)

    def kind(self, x: Array) -> str:
        dtype = tf.as_dtype(x.dtype)
        return "f" if dtype.is_floating else "c" if dtype.is_complex else "i"

    def cast(self, x: Array, like: tf.Tensor) -> tf.Tensor:
        return tf.cast(x, like.dtype) if self.owns(x) else tf.constant(np.asarray(x), like.dtype)

    def vjp(
        self, f: Callable[[Tensors], tuple[list[Array], Tensors]], xs: Tensors
    ) -> tuple[list[Array], Flat, Tensors]:
        xs = [tf.identity(x) for x in xs]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(xs)
            (ys, others), witness = f(xs), tf.identity(xs[0])

        def in_a_graph(xs: Tensors, dys: Tensors) -> list[tf.Tensor]:
            return tf.gradients(f(xs)[0], xs, dys, unconnected_gradients="zero")

        def pullback(dys: Tensors) -> list[tf.Tensor]:
            if tape.gradient(witness, xs[0]) is None:  # no tape records while forward mode transposes a gradient
                dxs = tf.function(in_a_graph, autograph=False)(xs, list(dys))
            else:
                dxs = tape.gradient(ys, xs, list(dys), "zero")
            return [tf.convert_to_tensor(dx) for dx in dxs]

        return ys, pullback, others


with tf.init_scope():
    _A_TENSOR = tf.zeros(0)
_TensorFlow().register()
