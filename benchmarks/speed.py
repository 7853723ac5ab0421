"""Time and memory of a value and gradient: chainrules against autograd, PyTorch and JAX.

    python benchmarks/speed.py [-k NAME] [--peers A,B] [--seconds S] [--chart FILE]

Each column is a ratio, so lower is better:

    eager       chainrules.value_and_grad over the faster of autograd and eager PyTorch
    compiled    chainrules.compile of it over jax.jit, whose loops are lax.fori_loop and lax.scan
    first call  the same two, for wrapping the function and calling it once, after a start-up on another function
    memory      the peak that tracemalloc sees in one eager call, over autograd's

All is float64 on one thread, in CPU time. Every engine's result is first checked against the others'. The engines then
take turns, on inputs that they have already converted, and the best turn of each counts.
A run of all the workloads draws docs/speed.png. A peer that isn't installed leaves its columns empty.
"""

import os

if __name__ == "__main__":  # the libraries read these when they are imported
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"), "1"))
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")

import argparse
import contextlib
import functools
import gc
import statistics
import time
import tracemalloc
import types
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from workloads import PLAIN, WORKLOADS, Library

import chainrules as cr

CHART = Path(__file__).parent.parent / "docs" / "speed.png"
TURN_SECONDS = 0.01
PEERS = {
    "eager": "faster of autograd and PyTorch",
    "compiled": "jax.jit",
    "first call": "jax.jit's first call",
    "memory": "autograd's peak",
}


class Engine(NamedTuple):
    value_and_grad: Callable
    library: Library = PLAIN._replace(scan=cr.scan, grad=cr.grad)
    convert: Callable = lambda array: array

    def argument(self, x):
        return tuple(map(self.convert, x)) if isinstance(x, tuple) else self.convert(x)


def autograd_engine():
    import autograd.numpy

    return Engine(autograd.value_and_grad, Library(autograd.numpy, grad=autograd.grad))


def torch_engine():
    import torch

    torch.set_num_threads(1)

    def value_and_grad(f):
        def both(x):
            loss = f(x)
            gradients = torch.autograd.grad(loss, x)
            return loss.detach(), gradients

        return both

    xp = types.SimpleNamespace(**{**vars(torch), "max": torch.amax, "cross": torch.linalg.cross})
    return Engine(
        value_and_grad,
        Library(xp, torch.from_numpy, grad=torch.func.grad),
        lambda x: torch.tensor(np.array(x), requires_grad=True),
    )


def jax_engine():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def value_and_grad(f):
        both = jax.jit(jax.value_and_grad(f))

        def finished(x):
            result = both(x)
            result[0].block_until_ready()
            return result

        return finished

    library = Library(jax.numpy, jax.numpy.asarray, functools.partial(jax.lax.fori_loop, 0), jax.lax.scan, jax.grad)
    return Engine(value_and_grad, library, lambda x: jax.numpy.array(np.array(x)).block_until_ready())


def started_engines(wanted):
    engines = {"eager": Engine(cr.value_and_grad), "compiled": Engine(lambda f: cr.compile(cr.value_and_grad(f)))}
    for name, load in {"autograd": autograd_engine, "torch": torch_engine, "jax": jax_engine}.items():
        with contextlib.suppress(ImportError):
            if name in wanted:
                engines[name] = load()
    for engine in engines.values():
        xp = engine.library.xp
        engine.value_and_grad(lambda x, xp=xp: xp.sum(xp.cos(x) / x))(engine.argument(np.ones(2)))
    gc.collect()
    gc.freeze()  # so that no engine's collections have to search the others' modules
    return engines


def as_vector(result):
    value, gradient = result
    parts = gradient if isinstance(gradient, (tuple, list)) else [gradient]
    return np.concatenate([np.ravel(np.asarray(part)) for part in (value, *parts)])


def peak_bytes(call, x):
    tracemalloc.start()
    call(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(make, engines, seconds):
    """The best time of a call for each engine, and the ratios."""
    rng, calls, first, inputs = np.random.default_rng(1), {}, {}, {}
    draw = make(PLAIN, np.random.default_rng(0))[1]
    points = [draw(rng) for _ in range(4)]
    for name, engine in engines.items():
        f, inputs[name] = make(engine.library, np.random.default_rng(0))[0], list(map(engine.argument, points))
        start = time.process_time()
        calls[name] = engine.value_and_grad(f)
        calls[name](inputs[name][0])
        first[name] = time.process_time() - start
        ours, theirs = as_vector(calls["eager"](points[1])), as_vector(calls[name](inputs[name][1]))
        np.testing.assert_allclose(theirs, ours, 1e-8, 1e-9 * np.abs(ours[1:]).max(), err_msg=f"{name} disagrees")

    best, turns, deadline = dict.fromkeys(calls, np.inf), 0, time.process_time() + seconds * len(calls)
    while turns < 5 or time.process_time() < deadline:
        for name in rng.permutation(list(calls)):
            call, count = calls[name], max(2, int(TURN_SECONDS / best[name]))
            batch = (inputs[name] * count)[:count]
            start = time.process_time()
            for x in batch:
                call(x)
            best[name] = min(best[name], (time.process_time() - start) / count)
        turns += 1

    ratios = {}
    if peers := [best[name] for name in ("autograd", "torch") if name in best]:
        ratios["eager"] = best["eager"] / min(peers)
    if "jax" in best:
        ratios.update({"compiled": best["compiled"] / best["jax"], "first call": first["compiled"] / first["jax"]})
    if "autograd" in best:
        ratios["memory"] = peak_bytes(calls["eager"], points[0]) / peak_bytes(calls["autograd"], points[0])
    return best, ratios


def print_row(label, times, ratios):
    cells = [*times, *(f"{ratios[column]:.2f}" if column in ratios else "-" for column in PEERS)]
    print(f"{label:16}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def draw_chart(table, means, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 0.27 * len(table) + 1.3), layout="constrained")
    for axes, (column, mean) in zip(figure.subplots(1, len(means), sharey=True, squeeze=False)[0], means.items()):
        ratios = np.array([row[column] for row in table.values()])
        axes.barh(list(table), ratios - 1, left=1, color=np.where(ratios <= 1, "#2a7f9e", "#d1703c"))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.01, 12), ylim=(len(table) - 0.5, -0.5), xlabel=f"over {PEERS[column]}")
        axes.set_xticks([0.01, 0.1, 1, 10], ["0.01", "0.1", "1", "10"])
        axes.set_title(f"{column}: geometric mean {mean:.2f}", fontsize=10)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="NAME", help="only the workloads whose names hold NAME")
    parser.add_argument("--peers", default="autograd,torch,jax", help="the engines to compare with")
    parser.add_argument("--seconds", type=float, default=0.3, help="CPU time for each engine on each workload")
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    options = parser.parse_args()
    chosen = {name: make for name, make in WORKLOADS.items() if options.k in name}
    if not chosen:
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")

    engines, table = started_engines(options.peers.split(",")), {}
    print(f"{'':16}{'microseconds a call':>{12 * len(engines)}}{'ratios':>{12 * len(PEERS)}}")
    print(f"{'':16}" + "".join(f"{name:>12}" for name in (*engines, *PEERS)))
    for name, make in chosen.items():
        best, table[name] = measure(make, engines, options.seconds)
        print_row(name, [f"{seconds * 1e6:.1f}" for seconds in best.values()], table[name])
    columns = {column: [row[column] for row in table.values()] for column in next(iter(table.values()))}
    means = {column: statistics.geometric_mean(ratios) for column, ratios in columns.items()}
    print_row("geometric mean", [""] * len(engines), means)
    print_row("worst", [""] * len(engines), {column: max(ratios) for column, ratios in columns.items()})
    if means and (options.chart or (not options.k and len(engines) == 5)):
        draw_chart(table, means, options.chart or CHART)


if __name__ == "__main__":
    main()
