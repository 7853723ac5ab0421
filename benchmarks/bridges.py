"""The time of one gradient through a bridge, over that of the same rule written by hand for the engine.

    python benchmarks/bridges.py [-k ENGINE] [--steps N]

The function is a softplus in NumPy: on 10 elements, on as many as take a millisecond, and on a million. Times are
CPU times of the whole process: the least of several rounds, in which the two take turns. Then each bridge trains for
`--steps` steps, and the memory that Python and NumPy hold is compared between the first tenth and the end.
The exit status is 1 if a ratio is above its bar, or memory grows.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import functools
import gc
import sys
import time
import tracemalloc
import warnings

import numpy as np

import chainrules as cr

SMALL, LARGE = 10, 1_000_000
BARS = {"torch": 2.0, "autograd": 3.0, "jax": 3.0, "pytensor": 7.0, "tensorflow": 3.0, "tf_function": 3.0}
BARS |= {"mlx": 8.0, "casadi": 8.0}
"""On 10 elements."""
BAR = 1.5
GROWTH_BAR = 16  # bytes a step: less than any one Python object


def value(x):
    return np.logaddexp(0, x)


def adjoint(y, dy):
    return -dy * np.expm1(-y)


softplus = cr.primitive(value)


@cr.rrule.register(softplus)
def softplus_rrule(f, x):
    y = f(x)
    return y, lambda dy: (cr.NoTangent(), adjoint(y, dy))


def in_torch(classic=False):
    """The hand-written function, and what makes a function of NumPy arrays for the gradient of either."""
    import torch

    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return torch.from_numpy(value(x.detach().numpy()))

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(output)

        @staticmethod
        def backward(ctx, dy):
            (y,) = ctx.saved_tensors
            return torch.from_numpy(adjoint(y.detach().numpy(), dy.numpy()))

    class Classic(torch.autograd.Function):
        """With no setup_context it is quicker, and torch.func refuses it."""

        @staticmethod
        def forward(ctx, x):
            y = Softplus.forward(x)
            ctx.save_for_backward(y)
            return y

        backward = Softplus.backward

    def gradient(f):
        def run(x):
            x = torch.from_numpy(x).requires_grad_()
            f(x).sum().backward()
            return x.grad.numpy()

        return run

    return (Classic if classic else Softplus).apply, gradient


def in_autograd():
    import autograd
    from autograd.extend import defvjp, primitive

    by_hand = primitive(value)
    defvjp(by_hand, lambda y, x: lambda dy: adjoint(y, dy))
    return by_hand, lambda f: autograd.grad(lambda x: f(x).sum())


def in_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def on_host(f, *xs):
        return jax.pure_callback(lambda *xs: f(*map(np.asarray, xs)), jax.ShapeDtypeStruct(xs[0].shape, float), *xs)

    by_hand = jax.custom_vjp(lambda x: on_host(value, x))
    by_hand.defvjp(lambda x: (on_host(value, x),) * 2, lambda y, dy: (on_host(adjoint, y, dy),))

    def gradient(f):
        compiled = jax.jit(jax.grad(lambda x: f(x).sum()))
        return lambda x: np.asarray(compiled(x))

    return by_hand, gradient


def in_pytensor():
    import pytensor
    import pytensor.tensor as pt

    class Adjoint(pytensor.graph.Op):
        itypes, otypes = [pt.dvector, pt.dvector], [pt.dvector]

        def perform(self, node, inputs, storage):
            storage[0][0] = adjoint(*inputs)

    class Softplus(pytensor.graph.Op):
        itypes, otypes = [pt.dvector], [pt.dvector]

        def perform(self, node, inputs, storage):
            storage[0][0] = value(*inputs)

        def pullback(self, inputs, outputs, cotangents):
            return [Adjoint()(*outputs, *cotangents)]

    def gradient(f):
        x = pt.dvector("x")
        return pytensor.function([x], pytensor.grad(f(x).sum(), x))

    return Softplus(), gradient


def in_tensorflow(graph=False):
    import tensorflow as tf

    def on_host(f, *xs):
        return tf.ensure_shape(tf.numpy_function(f, xs, tf.float64), xs[0].shape)

    @tf.custom_gradient
    def by_hand(x):
        y = on_host(value, x)
        return y, lambda dy: on_host(adjoint, y, dy)

    def gradient(f):
        def run(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tf.reduce_sum(f(x))
            return tape.gradient(y, x)

        compiled = tf.function(run, autograph=False) if graph else run
        return lambda x: compiled(tf.constant(x)).numpy()

    return by_hand, gradient


def in_tf_function():
    return in_tensorflow(graph=True)


def in_mlx():
    import mlx.core as mx

    mx.set_default_device(mx.cpu)
    by_hand = mx.custom_function(lambda x: mx.array(value(np.asarray(x)), mx.float64))
    by_hand.vjp(lambda x, dy, y: mx.array(adjoint(np.asarray(y), np.asarray(dy)), mx.float64))
    return by_hand, lambda f: lambda x: np.array(mx.grad(lambda x: f(x).sum())(mx.array(x, mx.float64)))


def in_casadi():
    import casadi

    class Columns(casadi.Callback):
        """`f` of `count` columns. It uses buffers, which is the quickest way."""

        def __init__(self, f, count, size):
            super().__init__()
            self.f, self.count, self.size = f, count, size
            self.construct("columns", {})

        def get_n_in(self):
            return self.count

        def get_sparsity_in(self, i):
            return casadi.Sparsity.dense(self.size)

        get_sparsity_out = get_sparsity_in

        def has_eval_buffer(self):
            return True

        def eval_buffer(self, inputs, results):
            np.frombuffer(results[0])[:] = self.f(*map(np.frombuffer, inputs))
            return 0

        def has_reverse(self, count):
            return count == 1

        def get_reverse(self, count, name, *naming):
            x, y, dy = (casadi.MX.sym(label, self.size) for label in ("x", "y", "dy"))
            self.adjoint = Columns(adjoint, 2, self.size)
            return casadi.Function(name, [x, y, dy], [self.adjoint(y, dy)], *naming)

    callback = functools.cache(lambda size: Columns(value, 1, size))

    def gradient(f):
        @functools.cache
        def compiled(size):
            x = casadi.MX.sym("x", size)
            return casadi.Function("slope", [x], [casadi.gradient(casadi.sum1(f(x)), x)]).buffer()

        def run(x):
            (buffer, evaluate), dx = compiled(len(x)), np.empty_like(x)
            buffer.set_arg(0, memoryview(x))
            buffer.set_res(0, memoryview(dx))
            evaluate()
            return dx

        return run

    return lambda x: callback(x.numel())(x), gradient


def elements_in_a_millisecond():
    x = np.random.default_rng(0).normal(size=30_000)
    return round(1e-3 * x.size / seconds([value], x, 1, 50)[0], -3)


def seconds(runs, x, calls, rounds):
    """The least time of a call for each of `runs`."""
    best = [np.inf] * len(runs)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            start = time.process_time()
            for _ in range(calls):
                run(x)
            best[i] = min(best[i], (time.process_time() - start) / calls)
    return best


def growth(gradient, steps):
    """Bytes gained for each step of gradient descent."""
    x, held = np.linspace(-2, 2, 100), []
    tracemalloc.start()
    for count in (steps // 10, steps - steps // 10):
        for _ in range(count):
            x = x - 1e-4 * gradient(x)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return (held[1] - held[0]) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the engines whose name holds this")
    parser.add_argument("--steps", type=int, default=10_000, help="0 skips the check of memory")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Numba will use object mode")
    failed, medium = False, int(elements_in_a_millisecond())
    print(f"{'engine':12}{'elements':>10}{'by hand, µs':>14}{'bridge, µs':>14}{'ratio':>8}{'bar':>6}")
    for name in (name for name in BARS if options.k in name):
        by_hand, gradient = globals()[f"in_{name}"]()
        runs = gradient(by_hand), gradient(softplus)
        # Largest first: until glibc has freed a large block, it returns memory to the system between any two calls.
        for size, bar, calls, rounds in ((LARGE, BAR, 1, 8), (medium, BAR, 3, 40), (SMALL, BARS[name], 20, 30)):
            x = np.random.default_rng(0).normal(size=size)
            np.testing.assert_allclose(runs[1](x), runs[0](x))
            theirs, ours = seconds(runs, x, calls, rounds)
            failed |= ours > bar * theirs
            print(f"{name:12}{size:10}{1e6 * theirs:14.0f}{1e6 * ours:14.0f}{ours / theirs:8.2f}{bar:6}", flush=True)
        if name == "torch":
            theirs, ours = seconds([gradient(in_torch(classic=True)[0]), runs[1]], x, 20, 30)
            print(f"{'(classic)':12}{SMALL:10}{1e6 * theirs:14.0f}{1e6 * ours:14.0f}{ours / theirs:8.2f}")
        if options.steps:
            gained = growth(runs[1], options.steps)
            failed |= gained > GROWTH_BAR
            print(f"{name:12}memory: {gained:+.1f} bytes a step over {options.steps} steps", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
