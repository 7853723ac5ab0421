"""What the gradient through a sparse Poisson solve costs, beside the value alone.

    OMP_NUM_THREADS=1 python benchmarks/poisson.py [cells per side]

Each is measured in a process of its own, as SuperLU's memory shows only in the process's peak resident size. The exit
status is 1 if value and gradient take more than 1.5 times the time, or twice the memory.
"""

import resource
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import chainrules as cr

TIME_LIMIT, MEMORY_LIMIT = 1.5, 2.0


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(n, mode):
    """The least CPU time of five calls, and how far the first call raises the peak memory."""
    temperatures = runpy.run_path(str(Path(__file__).parents[1] / "examples/poisson_conductivity.py"))["temperatures"]

    def loss(log_k):
        return np.mean(temperatures(np.exp(log_k), np.ones(log_k.size)) ** 2)

    f = loss if mode == "value" else cr.value_and_grad(loss)
    f(np.zeros((3, 3)))
    log_k, before, times, peaks = np.random.default_rng(0).normal(size=(n, n)) / 4, peak_megabytes(), [], []
    for _ in range(5):
        start = time.process_time()
        f(log_k)
        times.append(time.process_time() - start)
        peaks.append(peak_megabytes() - before)
    return min(times), peaks[0]


def main(n):
    results = []
    for mode in ("value", "value and gradient"):
        output = subprocess.check_output([sys.executable, __file__, str(n), mode], text=True)
        results.append(np.array(output.split(), float))
        print(f"{n * n} unknowns, {mode:<18} {results[-1][0]:7.3f} s {results[-1][1]:7.0f} MB")
    slower, larger = results[1] / results[0]
    print(f"time {slower:.2f}x (limit {TIME_LIMIT}), memory {larger:.2f}x (limit {MEMORY_LIMIT})")
    return slower > TIME_LIMIT or larger > MEMORY_LIMIT


if __name__ == "__main__":
    side = int(sys.argv[1]) if sys.argv[1:] else 317
    if sys.argv[2:]:
        print(*measure(side, sys.argv[2]))
    else:
        sys.exit(int(main(side)))
