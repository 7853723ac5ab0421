import operator

import numpy as np


def matrix(n, rng):
    side = round(n**0.5)
    return rng.normal(size=(side, side))


def on_vector(f, *rest):
    return lambda n, rng: (f, (rng.normal(size=n), *rest))


def on_matrix(f, *rest):
    return lambda n, rng: (f, (matrix(n, rng), *rest))


def rows(n, rng):
    return operator.getitem, (rng.normal(size=(n // 20, 20)), rng.integers(n // 20, size=n // 20))


def along_rows(n, rng):
    x = matrix(n, rng)
    return np.take_along_axis, (x, np.argsort(x), 1)


CASES = {
    "getitem integers": lambda n, rng: (operator.getitem, (rng.normal(size=n), rng.integers(n, size=n))),
    "getitem mask": lambda n, rng: (operator.getitem, (rng.normal(size=n), rng.random(n) < 0.5)),
    "getitem rows": rows,
    "take": lambda n, rng: (np.take, (matrix(n, rng), rng.integers(n // 2, size=n))),
    "take_along_axis": along_rows,
    "choose": lambda n, rng: (np.choose, (rng.integers(3, size=n // 3), list(rng.normal(size=(3, n // 3))))),
    "reshape": on_matrix(np.reshape, -1),
    "transpose": on_matrix(np.transpose),
    "stack": lambda n, rng: (np.stack, (list(rng.normal(size=(4, n // 4))),)),
    "concatenate": lambda n, rng: (np.concatenate, (list(rng.normal(size=(4, n // 4))),)),
    "block": lambda n, rng: (np.block, ([[matrix(n // 4, rng) for _ in range(2)] for _ in range(2)],)),
    "tile": on_vector(np.tile, 3),
    "repeat": on_vector(np.repeat, 3),
    "roll": on_vector(np.roll, 3),
    "resize": lambda n, rng: (np.resize, (rng.normal(size=n), 2 * n)),
    "delete": on_vector(np.delete, [1, 5]),
    "insert": on_vector(np.insert, 3, 1.0),
    "diag": lambda n, rng: (np.diag, (matrix(n, rng)[0],)),
    "tril": on_matrix(np.tril),
    **{f"pad {mode}": on_matrix(np.pad, 2, mode) for mode in ("constant", "reflect", "mean", "linear_ramp")},
    "sort": on_vector(np.sort),
    "partition": on_vector(np.partition, 7),
    "unique": on_vector(np.unique),
    "union1d": lambda n, rng: (np.union1d, (rng.normal(size=n), rng.normal(size=n))),
}
