"""Each function with a shipped rule, on Dask arrays: it is lazy and right, or it says that it can't be."""

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.arrays import is_inexact
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.dask_arrays.comparing import assert_close, computed, refusing, uneven
from tests.rules.case import all_cases


def first_cases():
    found = {}
    for case in all_cases().values():
        tree = Tree(case.args, str)
        floats = tree.parts_of_value(tree.value)
        if case.order and any(map(np.ndim, floats)) and all(np.result_type(x).char in "dD" for x in floats):
            found.setdefault(case.f, (case, tree, floats))
    return list(found.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("case", "tree", "floats"), first_cases(), ids=lambda x: getattr(x, "name", "")[:40] if hasattr(x, "order") else ""
)
def test_lazy_and_right_or_refused(case, tree, floats):
    def results(*xs):
        return [y for _, y in leaves(case.call(*tree.assemble(list(xs)))) if is_inexact(y)]

    ys, eager = cr.vjp(results, *floats)
    dys = [np.cos(np.arange(np.size(y))).reshape(np.shape(y)) for y in ys]
    lazy_floats = [uneven(x) if np.ndim(x) else x for x in floats]
    try:
        with refusing():
            lazy_ys, lazy = cr.vjp(results, *lazy_floats)
            if any(np.isnan(np.shape(y)).any() for y in lazy_ys):  # only a lazy cotangent fits an unknown length
                dys = None
            found = lazy_ys, lazy(dys or lazy_ys)
    except cr.DifferentiationError as error:
        assert "can't stay lazy" in str(error) or "can't be written to" in str(error)
    except (ValueError, IndexError) as error:  # Dask's own function refuses these arguments, derivative or no
        with refusing(), pytest.raises(type(error)):
            results(*lazy_floats)
    else:
        assert_close(computed(found), (ys, eager(dys or ys)), 1e-8)
