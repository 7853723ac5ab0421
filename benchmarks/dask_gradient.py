"""A logistic regression's value and gradient on a LocalCluster, over more data than its workers can hold.

    python benchmarks/dask_gradient.py [--gigabytes 2.6] [--limit 300] [--repeats 2] [--blockwise]

It counts how often each block is generated and how much is spilled, times the value against the value and gradient,
times a tenth of the rows, and closes a worker midway. It exits with 1 if a target is missed.
"""

import argparse
import logging
import sys
import time

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, WorkerPlugin

import chainrules as cr

COLUMNS, BLOCK_ROWS = 50, 20_000
BLOCK_BYTES = 8 * COLUMNS * BLOCK_ROWS
WEIGHTS = np.linspace(-0.2, 0.2, COLUMNS)


class Counter(WorkerPlugin):
    """Keeps the number of blocks that a worker has generated."""

    name = "counter"
    generated = 0


def generate(block_id=None):
    from dask.distributed import get_worker

    get_worker().plugins["counter"].generated += 1
    return np.random.default_rng(block_id[0]).standard_normal((BLOCK_ROWS, COLUMNS))


def make_data(blocks):
    rows = da.map_blocks(generate, chunks=((BLOCK_ROWS,) * blocks, (COLUMNS,)), meta=np.empty((0, 0)))
    return rows, da.random.default_rng(0).random(blocks * BLOCK_ROWS, chunks=BLOCK_ROWS) < 0.5


def losses(w, rows, labels):
    scores = rows @ w
    return np.logaddexp(0, scores) - labels * scores


def counts(client):
    """Blocks generated, bytes spilled and seconds of CPU so far, over all workers."""

    def of_worker(dask_worker):
        metrics = dask_worker.data.cumulative_metrics
        spilled = sum(amount for key, amount in metrics.items() if key[-2:] == ("disk-write", "bytes"))
        return dask_worker.plugins["counter"].generated, spilled, time.process_time()

    return np.sum(list(client.run(of_worker).values()), axis=0) + np.array([0, 0, time.process_time()])


def measure(client, label, build, blocks, repeats):
    """The quickest of some runs, with building the graph included. CPU time is the client's plus the workers'."""
    runs = []
    for _ in range(repeats):
        before, start = counts(client), time.perf_counter()
        result = dask.compute(build(WEIGHTS, *make_data(blocks)))[0]
        runs.append((time.perf_counter() - start, *(counts(client) - before)))
    seconds, generated, spilled, cpu = np.transpose(runs)
    passes = generated.max() / blocks
    print(
        f"{label:<20}{blocks * BLOCK_BYTES / 1e9:>7.2f}{seconds.min():>9.2f}{cpu.min():>9.2f}{passes:>8.2f}"
        f"{spilled.max() / 1e6:>12.1f}"
    )
    return {"result": result, "seconds": seconds.min(), "passes": passes, "spilled": spilled.max()}


def with_a_worker_closed(cluster, client, lazy, blocks):
    """The result, when one worker goes away with all that it holds once half of the blocks have been generated."""
    start = counts(client)[0]
    futures = client.compute(list(lazy))
    while counts(client)[0] - start < blocks / 2:
        time.sleep(0.1)
    if all(future.done() for future in futures):
        raise RuntimeError("the work ended before a worker could be closed: use more data.")
    cluster.sync(next(iter(cluster.workers.values())).close)
    return client.gather(futures)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2.6)
    parser.add_argument("--limit", type=int, default=300, help="each worker's memory limit, in MB")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--blockwise", action="store_true", help="compute the losses with chainrules.blockwise")
    options = parser.parse_args()
    tenth = max(1, round(options.gigabytes * 1e8 / BLOCK_BYTES))
    blocks, of_rows = 10 * tenth, cr.blockwise(losses) if options.blockwise else losses

    def loss(w, rows, labels):
        return np.mean(of_rows(w, rows, labels)) + 1e-3 * np.sum(w**2)

    both = cr.value_and_grad(loss)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=options.limit * 10**6, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Counter())
        dask.compute(both(WEIGHTS, *make_data(8)))  # the workers import what they need
        print(f"{'':<20}{'GB':>7}{'seconds':>9}{'CPU':>9}{'passes':>8}{'spilled MB':>12}")
        value = measure(client, "value", loss, blocks, options.repeats)
        full = measure(client, "value and gradient", both, blocks, options.repeats)
        small = measure(client, "a tenth of the rows", both, tenth, options.repeats)
        survived = with_a_worker_closed(cluster, client, both(WEIGHTS, *make_data(blocks)), blocks)

    excess = blocks * BLOCK_BYTES / (2e6 * options.limit)
    ratio, growth = full["seconds"] / value["seconds"], full["seconds"] / small["seconds"]
    difference = np.max(np.abs(survived[1] - full["result"][1]))
    targets = {
        f"the data is {excess:.1f} times the workers' memory (4 or more)": excess >= 4,
        "one pass, and nothing spilled": full["passes"] == 1 and not full["spilled"],
        f"value and gradient take {ratio:.2f} times the value's time (3 or less)": ratio <= 3,
        f"ten times the rows take {growth:.1f} times as long (12 or less)": growth <= 12,
        f"with a worker closed midway, the gradient differs by {difference:.1e} (1e-12 or less)": difference <= 1e-12,
    }
    for text, met in targets.items():
        print("met:   " if met else "MISSED:", text)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
