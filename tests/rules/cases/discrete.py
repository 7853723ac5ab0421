"""Checker cases for the functions that pass no derivative on."""

import io

import numpy as np

from chainrules.testing import constant
from tests.rules.case import Case

X = np.array([[1.31, -2.72, 0.56], [-0.18, 3.83, -1.44], [0.93, 2.27, -3.61]])
ROW = np.array([-0.91, 0.27, 1.64])

OF_ONE = """logical_not all any isnan isinf isfinite isneginf isposinf signbit isreal iscomplex floor ceil trunc rint
round around fix spacing argmax argmin nanargmax nanargmin argsort lexsort nonzero flatnonzero argwhere count_nonzero
diag_indices_from tril_indices_from triu_indices_from shape ndim size result_type common_type min_scalar_type
iscomplexobj isrealobj zeros_like ones_like"""
UFUNCS_OF_TWO = "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor floor_divide"
OF_TWO = "isclose allclose array_equal array_equiv isin digitize may_share_memory shares_memory"


def named(names):
    return [vars(np)[name] for name in names.split() if name in vars(np)]


def written(f, x):
    file = io.BytesIO()
    f(file, x)
    file.seek(0)
    loaded = np.loadtxt(file) if f is np.savetxt else np.load(file)
    return loaded if isinstance(loaded, np.ndarray) else loaded["arr_0"]


CASES = [
    *(Case(f, X) for f in named(OF_ONE)),
    *(Case(f, X, ROW) for f in named(f"{UFUNCS_OF_TWO} {OF_TWO} in1d")),
    *(Case(f.outer, ROW, X[0]) for f in named(UFUNCS_OF_TWO)),
    *(
        case
        for f in named("logical_and logical_or logical_xor")
        for case in (Case(f.reduce, X), Case(f.accumulate, X), Case(f.reduceat, X, constant([0, 2])))
    ),
    Case(np.round, X, constant(-1)),
    Case(np.argpartition, X, constant(1)),
    Case(np.searchsorted, ROW, X),
    Case(np.can_cast, X, np.float32),
    Case(np.linalg.matrix_rank, X),
    Case(np.empty_like, X).through(lambda f, x: (f(x).shape, f(x).dtype)).to_order(0),
    # Text and files hold the values, but are constants.
    Case(np.einsum_path, "ij,j", X, ROW).to_order(0),
    *(Case(f, X).to_order(0) for f in named("array2string array_repr array_str")),
    *(Case(f, X).through(written).to_order(0) for f in named("save savetxt savez savez_compressed")),
]
