"""Each hand-written rule of chainrules.bijectors against differentiating the function's body.

    python benchmarks/bijectors.py [-k NAME] [--sizes 10 100 1000] [--seconds 0.3]

Both sides are the CPU time of one `vjp` and one pullback, the least of alternating runs; `opt_out` selects the body.
The pullback's growth is the exponent p in K**p, between the two largest sizes.
"""

import argparse
import functools
import math
import time

import numpy as np

import chainrules as cr
from chainrules import bijectors as bj

LARGEST_MATRIX = 4000
"""Above this size, the functions of K by K matrices are left out."""


def cases(K, rng):
    """For each name: the primitive, a call of it, and the arguments to differentiate."""
    x, y, columns = rng.dirichlet(np.full(K, 5.0)), rng.normal(size=K), rng.normal(size=(3, K))
    M = rng.normal(size=(K, K)) / math.sqrt(K) if K <= LARGEST_MATRIX else np.zeros((0, 0))
    X = M @ M.T + np.eye(len(M))
    given = {
        "map_concat": (lambda y: bj.map_concat(np.sin, y), y),
        "map_columns": (lambda C, s: bj.map_columns(lambda c, t: c * t, C, s), columns, y),
        "sum_columns": (lambda C, s: bj.sum_columns(lambda c, t: t * np.sum(c), C, s), columns, y),
        "log_logabsdetjac": (bj.log_logabsdetjac, x),
        "scale_logabsdetjac vector": (lambda a: bj.scale_logabsdetjac(a, x, 1), y),
        "scale_logabsdetjac matrix": (lambda a: bj.scale_logabsdetjac(a, x, 1), X),
        "replace_diag": (lambda X: bj.replace_diag(np.log, X), X),
        "lower": (bj.lower, M),
        "getpd": (bj.getpd, M),
        "pd_link": (bj.pd_link, X),
        "pd_logpdf_with_trans": (lambda X: bj.pd_logpdf_with_trans(lambda X: -np.trace(X) / 2, X, True), X),
        "simplex_link": (bj.simplex_link, x),
        "simplex_invlink": (bj.simplex_invlink, y),
        "simplex_logabsdetjac": (bj.simplex_logabsdetjac, x),
        "locscale_minimum": (bj.locscale_minimum, 1.0, 2.0, 3.0),
        "lkj_invlink": (bj.lkj_invlink, M),
        "lkj_link": (bj.lkj_link, bj.lkj_invlink(M)),
    }
    return {
        name: (getattr(bj, name.split()[0]), call, args) for name, (call, *args) in given.items() if np.size(args[0])
    }


def seconds_of(run):
    """The time of one run, averaged over enough of them for the clock to resolve."""
    start, count = time.process_time(), 0
    while (elapsed := time.process_time() - start) < 0.002:
        run()
        count += 1
    return elapsed / count


def compare(f, call, args, budget):
    """The times of the rule, of the body, and of the rule's pullback alone."""
    y, pullback = cr.vjp(call, *args)
    dy = np.ones_like(y)

    def run():
        return cr.vjp(call, *args)[1](dy)

    expected, rounds, start = run(), [], time.process_time()
    while len(rounds) < 5 or time.process_time() - start < budget:
        with cr.rule_scope():
            cr.opt_out(f)
            for by_body, by_rule in zip(run(), expected):
                np.testing.assert_allclose(by_body, by_rule, rtol=1e-6, atol=1e-9)
            body = seconds_of(run)
        run()  # opt_out has emptied the caches of dispatch
        rounds.append((seconds_of(run), body, seconds_of(functools.partial(pullback, dy))))
    return np.min(rounds, axis=0)


def main(sizes=(10, 100, 1000), pattern="", budget=0.3):
    tables = [cases(K, np.random.default_rng(0)) for K in sizes]
    print("| function |", " | ".join(f"K = {K}: rule, body (µs), ratio" for K in sizes), "| pullback's growth |")
    print("|---" * (len(sizes) + 2) + "|")
    for name in (name for name in tables[0] if pattern in name and all(name in table for table in tables)):
        times = [compare(*table[name], budget) for table in tables]
        cells = [f"{rule * 1e6:,.0f}, {body * 1e6:,.0f}, {rule / body:.2f}" for rule, body, _ in times]
        growth = math.log(times[-1][2] / times[-2][2]) / math.log(sizes[-1] / sizes[-2]) if len(sizes) > 1 else math.nan
        print(f"| {name} |", " | ".join(cells), f"| {growth:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the functions whose name contains this")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--seconds", type=float, default=0.3, help="CPU time for each function and size")
    options = parser.parse_args()
    main(options.sizes, options.k, options.seconds)
