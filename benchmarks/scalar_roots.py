"""`implicit_rule(..., elementwise=True)` on Kepler's equation: CPU time and peak memory, and their growth with size.

python benchmarks/scalar_roots.py
"""

import time
import tracemalloc

import numpy as np

import chainrules as cr


@cr.primitive
def anomaly(mean, eccentricity):
    angle = mean
    for _ in range(6):
        angle = angle - (angle - eccentricity * np.sin(angle) - mean) / (1 - eccentricity * np.cos(angle))
    return angle


cr.implicit_rule(anomaly, lambda angle, mean, e: angle - e * np.sin(angle) - mean, elementwise=True)


def loss(mean):
    return np.sum(anomaly(mean, 0.3))


def measure(job, mean):
    """Seconds, and bytes for each root."""
    job(mean[:10])
    start = time.process_time()
    job(mean)
    seconds = time.process_time() - start
    tracemalloc.start()
    job(mean)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / mean.size


def main():
    jobs = {"solver": loss, "gradient": cr.grad(loss), "hvp": lambda mean: cr.hvp(loss, mean, mean)}
    print(f"{'job':10}{'roots':>12}{'seconds':>10}{'bytes a root':>14}")
    for name, job in jobs.items():
        for size in (100_000, 1_000_000, 10_000_000):
            seconds, memory = measure(job, np.linspace(0, 6, size))
            print(f"{name:10}{size:12,}{seconds:10.3f}{memory:14.0f}", flush=True)


if __name__ == "__main__":
    main()
