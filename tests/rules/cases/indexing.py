import operator
from collections import namedtuple
from dataclasses import dataclass

import numpy as np

from chainrules.rules.indexing import scatter
from chainrules.rules.shapes import reading_order
from chainrules.rules.sorting import group_mean
from chainrules.testing import constant
from tests.rules.case import Case

rng = np.random.default_rng(12)
V, M, T = rng.normal(size=5), rng.normal(size=(3, 4)), rng.normal(size=(2, 3, 2))
U, N = rng.normal(size=3), rng.normal(size=(3, 4))
Z = M + 1j * N
F32 = V.astype(np.float32)
REPEATED = np.array([0, 2, -3, 2, 2])
Pair = namedtuple("Pair", "left right")


@dataclass
class Segment:
    start: float
    stop: float

    @property
    def length(self):
        return self.stop - self.start


INDICES = [
    1,
    (-1, 2),
    np.s_[1:, ::-2],
    np.s_[None, ..., 0],
    (),
    REPEATED,
    [[0, 0], [1, 0]],
    (REPEATED, REPEATED),
    np.s_[:, [1, 1]],
    M > 0,
    np.s_[[True, False, True], 1:],
    True,
    np.array(1, np.uint8),
]


def ufunc_at_cases():
    """One call for each ufunc that takes floats, inside its domain, with an entry named twice."""
    for ufunc in {f: None for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature}:
        floats = f"{'d' * ufunc.nin}->d" in ufunc.types or ufunc is np.ldexp
        a = np.array([0.61, 0.37, 0.73]) + (5 if ufunc is np.arccosh else 0)
        index = [0, 2] if ufunc in (np.log, np.log2, np.log10, np.spacing) else [0, 2, 0]
        b = np.array([1, 2, -1]) if ufunc is np.ldexp else np.array([0.27, 0.91, 0.83])
        if floats:
            yield Case(ufunc.at, a, index, *[b][: ufunc.nin - 1]).in_place().to_order(1)


CASES = [
    *(Case(operator.getitem, M, index) for index in INDICES),
    Case(operator.getitem, T, np.s_[[0, 0], :, [1, 1]]),
    Case(operator.getitem, Z, REPEATED),
    Case(operator.getitem, F32, REPEATED),
    Case(operator.getitem, np.array(2.0), None),
    Case(operator.getitem, np.float64(2.0), np.s_[..., None]),
    Case(scatter, V, (3,), REPEATED),
    Case(scatter, U, (3, 2), np.s_[:, 1]),
    Case(scatter, 2.0, (), ()),
    Case(reading_order, M, "K").to_order(0),
    # Selection
    Case(np.take, M, [[0, -1], [5, 5]]),
    Case(np.take, M, 2, 1, mode=None),
    Case(np.take, M, [7, -6], axis=-1, mode="wrap"),
    Case(np.take, M, [70, -6], mode="clip"),
    Case(np.take, V, [True, False, True]),
    Case(np.take, 2.0, [0, 0]),
    Case(np.take_along_axis, M, np.array([[0, 0], [3, 1], [-2, 3]]), 1),
    Case(np.take_along_axis, M[:1], np.array([[0, 0], [3, 1]]), axis=-1),
    Case(np.take_along_axis, M, REPEATED, None),
    Case(np.compress, [True, False, True], M, axis=1),
    Case(np.compress, V > 0, M),
    Case(np.extract, M > 0, N),
    Case(np.choose, [[0], [2]], [U, 2.0, [1.0, 2.0, 3.0]]),
    Case(np.choose, [4, -2, 0, 1], M, mode="wrap"),
    Case(np.choose, [4, -2, 0, 1, 1], (F32, 2 * F32), mode="clip"),
    Case(np.choose, 1, U),
    Case(np.diagonal, M, 1),
    Case(np.diagonal, T, -1, 1, 2),
    Case(np.diagonal, T, axis1=-1, axis2=0, offset=1),
    Case(np.linalg.diagonal, T, offset=-1),
    Case(np.diag, U, -1),
    Case(np.diag, Z, k=2),
    Case(np.diagflat, M[:2, :2], 1),
    Case(np.tril, T, -1),
    Case(np.tril, U),
    Case(np.triu, Z, k=1),
    Case(np.trim_zeros, np.array([0.0, 1.0, 0.0, 2.0, 0.0])).through(lambda f, x: f(x * [0, 1, 1, 1, 0])),
    Case(np.trim_zeros, V, "b"),
    # Sorting and sets
    Case(np.sort, M),
    Case(np.sort, Z, 0, "stable"),
    Case(np.sort, T, axis=None, stable=True),
    Case(np.sort_complex, V),
    Case(np.sort_complex, Z),
    Case(np.partition, M, 1),
    Case(np.partition, M, [2, 7], axis=None),
    Case(np.unique, M),
    Case(np.unique, V, True, True, True),
    Case(np.unique, T, axis=1, return_inverse=True),
    Case(np.unique, Z[0], equal_nan=False),
    *(Case(f, M) for f in (np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all)),
    *(Case(f, M, U) for f in (np.union1d, np.setxor1d, np.setdiff1d)),
    Case(np.setdiff1d, V, constant([1.0]), assume_unique=True),
    Case(np.intersect1d, V, U).through(lambda f, a, b: f(a, np.append(b, a[1:3]), return_indices=True)),
    Case(group_mean, V, np.array([0, 3, 0, 1, 3])),
    # Writes
    Case(np.put, M, [0, -1, 5], V[:2]).in_place(),
    Case(np.put, M, [30, 6], V, mode="wrap").in_place(),
    Case(np.put, np.array(1.0), 4, 2.0, "clip").in_place(),
    Case(np.put_along_axis, M, np.array([[0, 0], [3, 1], [2, 3]]), N[:, :2], 1).in_place(),
    Case(np.put_along_axis, M, np.array([[1]]), 2.0, axis=0).in_place(),
    Case(np.put_along_axis, M, np.array([1, 7]), V[:2], None).in_place(),
    Case(np.putmask, M, M > 0, V).in_place(),
    Case(np.place, M, M > 0, V[:2]).in_place(),
    Case(np.copyto, M, N[0]).in_place(),
    Case(np.copyto, Z, 2.0, where=M > 0).in_place(),
    Case(np.fill_diagonal, M, V[:2]).in_place(),
    Case(np.fill_diagonal, M.reshape(6, 2), V, wrap=True).in_place(),
    Case(np.fill_diagonal, V[:2] * np.ones((2, 2, 2)), 2.0).in_place(),
    Case(np.add.at, M, (REPEATED, REPEATED), V).in_place(),
    Case(np.subtract.at, Z, REPEATED, 2.0).in_place(),
    Case(np.multiply.at, M, np.s_[1:, [0, 0]], V[:2]).in_place(),
    Case(np.maximum.at, U, REPEATED, V).in_place(),
    Case(np.sin.at, U, REPEATED).in_place(),
    *ufunc_at_cases(),
    # Containers
    Case(operator.getitem, [U, 2.0, "name"], -3),
    Case(operator.getitem, (U, 2.0, V), slice(None, None, -2)),
    Case(operator.getitem, Pair(U, 2.0), 1),
    Case(operator.getitem, {"w": U, "rest": [1.0, V]}, "rest"),
    Case(getattr, Segment(1.0, 3.0), "stop"),
    Case(getattr, Segment(1.0, 3.0), "length"),
    Case(getattr, Segment(1.0, 3.0), "width", 2.0),
    Case(getattr, Pair(U, 2.0), "left"),
    Case(getattr, Z, "T"),
]
if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
    CASES += [
        Case(np.sort, M, descending=True),
        Case(np.sort, Z, 0, descending=True),
        Case(np.sort, T, axis=None, stable=True, descending=False),
        Case(np.partition, M, 1, descending=True),
        Case(np.argsort, M, descending=True),
        Case(np.argpartition, M, constant(1), descending=True),
    ]
