"""Fit a logistic regression with L-BFGS, on data that two worker processes generate and never hold whole.

It needs the `dask` and `scipy` extras.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, progress
from scipy.optimize import minimize

import chainrules as cr

TRUTH = np.array([1.5, -2.0, 0.5, 0.0, 1.0])


def loss(w, rows, labels):
    """Plain NumPy: the mean cross-entropy, with a little weight decay."""
    scores = rows @ w
    return np.mean(np.logaddexp(0, scores) - labels * scores) + 1e-6 * np.sum(w**2)


def make_data(count, block):
    rng = da.random.default_rng(0)
    rows = rng.standard_normal((count, len(TRUTH)), chunks=(block, -1))
    return rows, rng.random(count, chunks=block) < 1 / (1 + np.exp(-rows @ TRUTH))


def fit(client, rows, labels):
    def objective(w):
        lazy = cr.value_and_grad(loss)(w, rows, labels)  # this computes nothing
        futures = client.compute(list(lazy))  # together, so that they share one pass over the data
        progress(futures, notebook=False)
        value, gradient = client.gather(futures)
        print(f"\nloss {value:.6f}")
        return value, gradient

    return minimize(objective, np.zeros(len(TRUTH)), jac=True, method="L-BFGS-B", options={"gtol": 1e-4, "maxfun": 30})


def main(count=400_000, block=50_000):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        result = fit(client, *make_data(count, block))
    print(f"found {result.x.round(2)} after {result.nfev} passes; the truth is {TRUTH}")
    assert np.allclose(result.x, TRUTH, atol=0.05)


if __name__ == "__main__":
    main()
