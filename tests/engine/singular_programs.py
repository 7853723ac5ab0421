"""Random functions with one singular step, at any scale, beside curvature, offsets, kinks and jumps.

A step whose convention is wrong must be refused. One whose convention is right, or that is a true kink, must not be.
For a long run: `python tests/engine/singular_programs.py FIRST COUNT`.
"""

import random
import sys

import numpy as np

import chainrules as cr

# Each is a function of u, with its first and second derivatives at u = 0. None is one that doesn't exist.
SMOOTH = {
    "cosine of a root": (lambda u: np.cos(np.sqrt(u)), -0.5, 1 / 12),
    "saturation": (lambda u: 1 / (1 + 2 / u), 0.5, -0.5),
    "by logs": (lambda u: np.exp(np.log(u)), 1, 0),
    "cube root": (lambda u: np.cbrt(u**3), 1, 0),
    "patched": (lambda u: np.where(u == 0, 1, np.expm1(u) / u), 0.5, 1 / 3),
    "patched, losing digits": (lambda u: np.where(u == 0, 1, (np.exp(u) - 1) / u), 0.5, 1 / 3),
    "Langevin": (lambda u: np.where(u == 0, 0, 1 / np.tanh(u) - 1 / u), 1 / 3, 0),
    "sinc": (lambda u: np.where(u == 0, 1, np.sin(u) / u), 0, -1 / 3),
    "NaN replaced": (lambda u: np.nan_to_num(np.expm1(u) / u, nan=1), 0.5, 1 / 3),
    "NaN skipped": (lambda u: np.nansum(np.sin(u) ** 2 / u), 1, 0),
    "threshold": (lambda u: np.where(abs(u) < 1e-8, 1, np.expm1(u) / u), 0.5, 1 / 3),
    "signed": (lambda u: np.sign(u) * np.sin(abs(u)), 1, 0),
    "cosine of a length": (lambda u: np.cos(abs(u)), 0, -1),
    "softplus": (lambda u: np.maximum(u, 0) + np.log1p(np.exp(-abs(u))), 0.5, 0.25),
}
HARMLESS = {
    "series": (lambda u: np.where(u == 0, 1 + u / 2 + u * u / 6, np.expm1(u) / (u + (u == 0))), 0.5, 1 / 3),
    "Langevin's series": (lambda u: np.where(u == 0, u / 3, 1 / np.tanh(u) - 1 / u), 1 / 3, 0),
    "idle test": (lambda u: np.sin(u) + 0 * (u == 0), 1, 0),
    "power by a root": (lambda u: u * np.sqrt(u), 0, None),
    "entropy": (lambda u: np.where(u == 0, 0, u * (np.log(u) + 40)), 0, None),
    "kink": (lambda u: np.sign(u) * u, 0, 0),
    "jump": (lambda u: np.where(u == 0, 5, u), 0, 0),
    "dead zone": (lambda u: np.sign(u) * np.maximum(abs(u) - 2e-3, 0), 0, 0),
    "squared length": (lambda u: abs(u) ** 2, 0, 2),
    "squared hinge": (lambda u: np.maximum(u, 0) ** 2, 0, 0.5),
}
# What else the function does with its other two arguments, which are 0. None has a slope or curvature by convention.
BESIDE = {
    "nothing": lambda a, b: 0,
    "lasso": lambda a, b: abs(a) + 3 * abs(b),
    "signs": lambda a, b: np.sign(a) + np.sign(b),
    "a jump nearby": lambda a, b: 2.0 * (abs(a) > 3e-4) - 1.0 * (b > 2e-3),
    "a kink nearby": lambda a, b: np.maximum(a - 3e-4, 0) + np.maximum(-b - 2e-3, 0),
}


def first_entry(way, f, x):
    along = np.eye(len(x), dtype=x.dtype)[0]
    if way == "grad":
        return cr.grad(f)(x)[0]
    if way == "jvp":
        return cr.jvp(f, (x,), (along,))[1]
    if way == "hvp":
        return cr.hvp(f, x, along)[0]
    return cr.grad(lambda x: cr.grad(f)(x)[0])(x)[0] if way == "grad of grad" else cr.hessian(f)(x)[0, 0]


@np.errstate(all="ignore")
def check(seed):
    """Returns whether the derivative was refused."""
    pick = random.Random(seed)
    name, beside = pick.choice([*SMOOTH, *HARMLESS]), pick.choice([*BESIDE])
    step, slope, curvature = (SMOOTH | HARMLESS)[name]
    way = pick.choice(["grad", "jvp"] + ["hvp", "hessian", "grad of grad"] * (curvature is not None and seed % 2))
    single = pick.random() < 0.25
    centre, weight = pick.choice([0, 0, 1]), pick.choice([1, -3, 1e-3, 1e-12, 1e6][: 2 if single else 5])
    rate = pick.choice([1, 1, 0.1, 30, 1e4][: 2 if single else 5])
    if name in SMOOTH and not centre and pick.random() < 0.25:
        rate = pick.choice([300] if single else [1e7, 1e9])
    bend, offset = pick.choice([0, 0, 1, 100][: 3 if single else 4]), pick.choice([0, 0, 1, 1e3])

    def f(x):
        u = rate * (x[0] - centre)
        return weight * (step(u) + bend * u * u + offset + BESIDE[beside](x[1], x[2]))

    first = way in ("grad", "jvp")
    unit = weight * rate ** (1 if first else 2)
    want = slope if first else curvature + 2 * bend
    what = f"seed {seed}: {way} of {name} beside {beside}; {single=} {centre=} {weight=} {rate=} {bend=} {offset=}"
    try:
        got = first_entry(way, f, np.array([centre, 0, 0], "f4" if single else "f8")) / unit
    except cr.DifferentiationError as error:
        assert name in SMOOTH and "singular here" in str(error), f"{what}: refused"
        return True
    assert abs(got - want) < 1e-3 or (name in SMOOTH and not np.isfinite(got)), f"{what}: {got}, not {want}"
    return False


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    refused = failed = 0
    for seed in range(first, first + count):
        try:
            refused += check(seed)
        except AssertionError as error:
            failed += 1
            print(error, flush=True)
    print(f"{count} functions, {refused} refused, {failed} failed")
