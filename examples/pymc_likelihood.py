"""A likelihood written in NumPy, sampled with PyMC's NUTS, which needs its gradient."""

import numpy as np
import pymc as pm

import chainrules as cr


@cr.primitive
def log_likelihood(rate, waits, limit):
    """Exponential waiting times, of which those that reach `limit` were cut short."""
    ended = waits < limit
    return np.sum(np.where(ended, np.log(rate), 0) - rate * waits)


def main(draws=300, cores=1):
    limit = 1.0
    waits = np.minimum(np.random.default_rng(0).exponential(1 / 1.5, 200), limit)

    with pm.Model():
        rate = pm.Gamma("rate", alpha=2, beta=1)
        pm.Potential("waits", log_likelihood(rate, waits, limit))
        trace = pm.sample(draws, tune=draws, chains=2, cores=cores, step=pm.NUTS(), random_seed=0, progressbar=False)

    # The prior is conjugate, so the posterior is a known gamma distribution.
    alpha, beta = 2 + np.sum(waits < limit), 1 + np.sum(waits)
    mean, deviation = alpha / beta, np.sqrt(alpha) / beta
    samples = trace.posterior["rate"].values
    print(f"rate = {samples.mean():.3f} ± {samples.std():.3f}; exactly, {mean:.3f} ± {deviation:.3f}")
    assert abs(samples.mean() - mean) < 0.25 * deviation
    assert abs(samples.std() / deviation - 1) < 0.2


if __name__ == "__main__":
    main()
