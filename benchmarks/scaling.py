"""How the engine's time and peak memory grow when a problem is ten times larger. Linear growth is a ratio of 10."""

import gc
import time
import tracemalloc

import numpy as np

import chainrules as cr


def scalar_chain(n):
    def f(x):
        for _ in range(n):
            x = x * 1.0000001
        return x

    return lambda: cr.grad(f)(1.0)


def struct_leaves(n):
    parameters = {f"p{i}": 1.0 for i in range(n)}
    return lambda: cr.grad(lambda p: sum(v * v for v in p.values()))(parameters)


def recurrence(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return np.sum(y * y)


def element_writes(n):
    return lambda: cr.grad(recurrence)(np.ones(n))


def element_writes_forward(n):
    return lambda: cr.jvp(recurrence, (np.ones(n),), (np.ones(n),))


def element_writes_hvp(n):
    return lambda: cr.hvp(recurrence, np.ones(n), np.ones(n))


def deep_network(wrap):
    def block(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    def f(x):
        for _ in range(20):
            x = wrap(block)(x)
        return np.sum(x)

    return lambda: cr.grad(f)(np.ones(50_000))


def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def peak_megabytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def bytes_kept_by(run, calls):
    run()
    gc.collect()
    tracemalloc.start()
    for _ in range(calls):
        run()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept


def main():
    print(f"{'workload':24}{'n':>10}{'seconds':>9}{'growth':>8}{'peak MB':>9}{'growth':>8}")
    for make, n in [
        (scalar_chain, 100_000),
        (struct_leaves, 10_000),
        (element_writes, 10_000),
        (element_writes_forward, 5_000),
        (element_writes_hvp, 2_000),
    ]:
        (t, m), (t10, m10) = [(min(seconds(run), seconds(run)), peak_megabytes(run)) for run in (make(n), make(10 * n))]
        print(f"{make.__name__:24}{10 * n:>10}{t10:>9.2f}{t10 / t:>8.1f}{m10:>9.1f}{m10 / m:>8.1f}", flush=True)
    plain, saved = (peak_megabytes(deep_network(wrap)) for wrap in (lambda f: f, cr.checkpoint))
    print(f"400 layers: peak {plain:.0f} MB, or {saved:.0f} MB with a checkpoint every 20")
    print(f"kept after 10,000 gradients: {bytes_kept_by(element_writes(3), 10_000)} bytes")


if __name__ == "__main__":
    main()
