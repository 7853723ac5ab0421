"""A blockwise function runs long after its call, and must read what it would have read then."""

import logging
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr

da = pytest.importorskip("dask.array")
cloudpickle = pytest.importorskip("cloudpickle")
X = np.arange(6.0)
ROWS = da.from_array(X, chunks=3)
SCALE, TABLE, OPTIONS, SEEN = 1.0, np.ones(2), {"scale": 1.0}, []


class Model:
    def __call__(self, x):
        return self.scale * x

    def by_global(self, x):
        return SCALE * x


MODEL, BOX = Model(), types.SimpleNamespace()


def scaled(x):
    return SCALE * x


def set_scale(scale):
    global SCALE
    SCALE = TABLE[1] = OPTIONS["scale"] = MODEL.scale = BOX.scale = scale


def by_table(x):
    out = np.zeros_like(x)
    out[:] = TABLE[1] * x
    return out


READERS = {
    "global": scaled,
    "helper": lambda x: scaled(x + 0),
    "array": by_table,
    "item": lambda x: OPTIONS["scale"] * x,
    "object": MODEL,
    "attribute": lambda x: BOX.scale * x,
    "bound": MODEL.by_global,
}


def gradients(f, **options):
    found = []
    for scale in (2.0, 3.0):
        set_scale(scale)
        found.append(cr.grad(lambda w: np.sum(cr.blockwise(f, **options)(w * ROWS)))(1.0))
    set_scale(4.0)
    return da.stack(found)


@pytest.mark.parametrize("f", READERS.values(), ids=READERS)
def test_it_sees_the_values_of_its_call(f):
    assert_allclose(gradients(f).compute(scheduler="sync"), [30, 45])


def test_so_does_a_worker():
    assert_allclose(pickle.loads(cloudpickle.dumps(gradients(scaled, like=0.0))).compute(scheduler="sync"), [30, 45])


@pytest.mark.parametrize("f", [cr.primitive(scaled), lambda x: MODEL.by_global(x), cr.primitive(by_table)])
def test_what_can_not_be_put_back_is_an_error(f):
    lazy = gradients(f)
    for graph in (lazy, pickle.loads(cloudpickle.dumps(lazy))):
        with pytest.raises(
            cr.DifferentiationError, match=r"reads ('SCALE'|the c.*), which has changed .*test_later_changes.py"
        ):
            graph.compute(scheduler="sync")


@pytest.mark.parametrize("wrap", [lambda f: f, cr.primitive])
def test_its_own_changes_are_no_matter(wrap):
    lazy = cr.blockwise(wrap(lambda x: SEEN.append(len(x)) or 2 * x))(ROWS)
    SEEN.clear()
    set_scale(5.0)
    assert_allclose(lazy.compute(scheduler="sync"), 2 * X)
    assert SEEN.count(3) == 2


def test_nor_are_those_inside_a_library():
    log, double = logging.getLogger(__name__), cr.compile(lambda x: 2 * x)
    lazy = cr.blockwise(cr.primitive(lambda x: log.debug("a block") or double(x)))(ROWS)
    logging.getLogger(f"{__name__}.other"), log.info("built"), double(np.ones(7))
    assert_allclose(lazy.compute(scheduler="sync"), 2 * X)


def test_nor_is_a_change_that_the_result_does_not_show():
    history = []
    lazy = cr.blockwise(cr.primitive(lambda x: logging.debug("step %d", len(history)) or 2 * x))(ROWS)
    history.append(1.0)
    assert_allclose(lazy.compute(scheduler="sync"), 2 * X)
