"""The time of one gradient through a bridge, over that of the same rule written by hand for the engine.

    python benchmarks/bridges.py [-k ENGINE] [--steps N]

The function is a softplus in NumPy. Times are CPU times of the whole process: the least of several rounds, in which
the two take turns. Then each bridge trains for `--steps` steps, and the memory that Python and NumPy hold is compared
between the first tenth and the end. The exit status is 1 if a ratio is above its bar, or memory grows.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import gc
import sys
import time
import tracemalloc
import warnings

import numpy as np

import chainrules as cr

SMALL, LARGE = 10, 1_000_000
BARS = {"torch": 1.5, "autograd": 2.5, "jax": 3.0, "pytensor": 5.0}
LARGE_BAR = 1.1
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
    failed = False
    print(f"{'engine':10}{'elements':>10}{'by hand, µs':>14}{'bridge, µs':>14}{'ratio':>8}{'bar':>6}")
    for name in (name for name in BARS if options.k in name):
        by_hand, gradient = globals()[f"in_{name}"]()
        runs = gradient(by_hand), gradient(softplus)
        for size, bar, calls, rounds in ((SMALL, BARS[name], 50, 60), (LARGE, LARGE_BAR, 1, 30)):
            x = np.random.default_rng(0).normal(size=size)
            np.testing.assert_allclose(runs[1](x), runs[0](x))
            theirs, ours = seconds(runs, x, calls, rounds)
            failed |= ours > bar * theirs
            print(f"{name:10}{size:10}{1e6 * theirs:14.0f}{1e6 * ours:14.0f}{ours / theirs:8.2f}{bar:6}", flush=True)
        if name == "torch":
            theirs, ours = seconds([gradient(in_torch(classic=True)[0]), runs[1]], x[:SMALL], 50, 60)
            print(f"{'(classic)':10}{SMALL:10}{1e6 * theirs:14.0f}{1e6 * ours:14.0f}{ours / theirs:8.2f}")
        if options.steps:
            gained = growth(runs[1], options.steps)
            failed |= gained > GROWTH_BAR
            print(f"{name:10}memory: {gained:+.1f} bytes a step over {options.steps} steps", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
