"""The time of each rule's pullback over the time of its function, at two sizes ten times apart.

    python benchmarks/rule_cost.py [-k NAME] [--size N]

A ratio that grows with the size means that the pullback has a worse complexity than the function. A function that
returns a view takes the same time at any size, while its pullback must write the whole cotangent; so the function's
time counts as at least that of one copy of its arguments. Times are CPU times, the least of several runs. The cases
are in benchmarks/rule_cases. The exit status is 1 if a ratio grows.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import chainrules as cr

GROWTH = 3.0  # a pullback that is worse by a factor of sqrt(n) grows by 3.2; caches account for less
SMALL_MULTIPLE = 10.0


def seconds(f, budget=0.02):
    """The least CPU time of a call, over at least three."""
    times = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 50):
        start = time.process_time()
        f()
        times.append(time.process_time() - start)
    return min(times)


def arrays_in(x):
    if isinstance(x, (tuple, list)):
        return [array for part in x for array in arrays_in(part)]
    return [x] if isinstance(x, np.ndarray) else []


def cotangent(y, rng):
    if isinstance(y, (tuple, list)):
        parts = [cotangent(part, rng) for part in y]
        return y._make(parts) if hasattr(y, "_make") else type(y)(parts)
    dtype = np.result_type(y)
    return rng.uniform(0.5, 1.5, np.shape(y)).astype(dtype) if dtype.kind in "fc" else cr.NoTangent()


def is_differentiable(x):
    return isinstance(x, (float, complex)) or any(array.dtype.kind in "fc" for array in arrays_in(x))


def ratio(make, size):
    rng = np.random.default_rng(0)
    f, args = make(size, rng)
    varied = [i for i, x in enumerate(args) if is_differentiable(x)]

    def of_varied(*values):
        given = dict(zip(varied, values))
        return f(*(given.get(i, x) for i, x in enumerate(args)))

    y, pullback = cr.vjp(of_varied, *(args[i] for i in varied))
    dy = cotangent(y, rng)
    floor = seconds(lambda: [array.copy() for array in arrays_in(args)])
    return seconds(lambda: pullback(dy)) / max(seconds(lambda: f(*args)), floor)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="NAME", help="only the cases whose family:name contains this")
    parser.add_argument("--size", type=int, default=20_000, help="about how many elements the smaller size has")
    options = parser.parse_args()
    cases = {
        f"{path.stem}:{name}": make
        for path in sorted(Path(__file__).with_name("rule_cases").glob("*.py"))
        for name, make in runpy.run_path(str(path))["CASES"].items()
        if options.k in f"{path.stem}:{name}"
    }
    if not cases or options.size < 100:
        parser.error("no case matches" if not cases else "the size must be at least 100")
    # Once glibc has freed a block this large, it keeps smaller ones. Otherwise page faults would count as growth.
    np.empty(30 * 2**20, np.uint8)
    print(f"{'rule':44}{options.size:>10}{10 * options.size:>10}")
    ratios, growing = [], []
    for name, make in cases.items():
        small, large = ratio(make, options.size), ratio(make, 10 * options.size)
        grows = large > GROWTH * small and large > SMALL_MULTIPLE
        print(f"{name:44}{small:10.1f}{large:10.1f}{'  grows' * grows}", flush=True)
        ratios.append(large)
        growing += [name] * grows
    print(f"\n{len(cases)} rules; at the larger size, median {statistics.median(ratios):.1f}, worst {max(ratios):.1f}")
    print(f"growing: {', '.join(growing) or 'none'}")
    return int(bool(growing))


if __name__ == "__main__":
    sys.exit(main())
