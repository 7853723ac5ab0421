"""pandas and xarray objects, as data and as results; and results inside other objects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.engine.agreement import differences

pd = pytest.importorskip("pandas")
FRAME = pd.DataFrame({"t": [0.5, 1.0, 2.0], "y": [1.0, 3.0, 4.0]}, index=[7, 8, 9])
P = np.array([0.3, 1.1])
PLAIN = {
    "fit": lambda p: np.sum((p[0] * np.exp(p[1] * FRAME.t) - FRAME.y) ** 2),
    "frame": lambda p: ((FRAME @ p) ** 2).mean(),
    "where": lambda p: np.where(FRAME.t > 0.7, p[0] * FRAME["y"], p[1]).sum(),
    "joined": lambda p: np.concatenate([p, FRAME.t]) @ np.concatenate([FRAME.y, p]),
}
AMBIGUOUS = {
    "aligned": lambda p: np.sum(p[0] * FRAME.t * FRAME.y[::-1]),
    "NaN": lambda p: np.sum(p[0] * FRAME.t.where(FRAME.t > 0.7)),
    "ddof": lambda p: (p[0] * FRAME.t).std(),
    "method": lambda p: (p[0] * FRAME.t).iloc[0],
}


@pytest.mark.parametrize("f", PLAIN.values(), ids=PLAIN)
def test_as_data(f):
    want = differences(f, P)
    assert_allclose(cr.grad(f)(P), want, 1e-6)
    assert_allclose(cr.jvp(f, (P,), (P,))[1], want @ P, 1e-6)
    assert_allclose(cr.hessian(f)(P), [differences(lambda p, i=i: cr.grad(f)(p)[i], P) for i in (0, 1)], 1e-5, 1e-6)


@pytest.mark.parametrize("p", [P, np.zeros(2)], ids=["anywhere", "at zero"])
@pytest.mark.parametrize("f", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_where_labels_matter(f, p):
    with pytest.raises(cr.TracerError, match=r"(?s)test_labelled.py:\d+.*to_numpy"):
        cr.grad(f)(p)


def test_as_results():
    assert_allclose(cr.jacobian(lambda p: pd.Series(p**2))(P), np.diag(2 * P))
    assert_allclose(cr.jacobian(lambda p: FRAME.y - p[0] * FRAME.t)(P)[:, 0], -FRAME.t)
    assert_allclose(cr.jvp(lambda p: pd.DataFrame({"a": [p[0], 2 * p[1]]}), (P,), (P,))[1], [[0.3], [2.2]])


def test_xarray():
    data = pytest.importorskip("xarray").DataArray([1.0, 2.0, 3.0], dims="t")
    assert cr.vjp(lambda a: data * a, 2.0)[1](np.ones(3)) == (6,)
    assert_allclose(cr.grad(lambda a: ((a * data) ** 2).sum())(np.ones(3)), [2, 8, 18])


class Box:
    def __init__(self, content):
        self.content = content


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: Box([Box({"a": Box(x)})]),
        lambda x: (v for v in [x]),
        lambda x: map(abs, [x]),
        lambda x: Box(np.asarray(x)),
    ],
)
def test_a_result_inside_an_unknown_object(hide):
    with pytest.raises(cr.DifferentiationError, match=r"the result is a \w+, which is not"):
        cr.vjp(hide, P)


def test_a_result_that_cancels_is_not_blamed_on_labels():
    optimize = pytest.importorskip("chainrules.scipy").optimize
    data = pd.DataFrame({"day": range(12), "count": [5, 6, 8, 11, 15, 21, 27, 33, 38, 42, 45, 47]})

    def offset(unit):  # its rule differentiates the gradient at the minimum, which is rounding error
        return optimize.curve_fit(lambda t, a, b: a * t + b * unit, data.day, data["count"], p0=[1, 1])[0][1]

    assert cr.grad(offset)(1.0) == pytest.approx(-np.polyfit(data.day, data["count"], 1)[1], rel=1e-5)


TABLES = {
    "frame": lambda p: pd.DataFrame({"p": p, "name": ["a", "b"], "n": [1, 2]}, index=[7, 8]),
    "series": lambda p: pd.Series({"first": p[0], "sum": p.sum()}, name="metrics"),
}


@pytest.mark.parametrize("transform", [cr.grad, cr.jacobian, cr.hessian])
@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_an_auxiliary_result_keeps_its_labels(make, transform):
    derivative, aux = transform(lambda p: (p @ p, {"table": make(p)}), has_aux=True)(P)
    assert aux["table"].equals(make(P))
    assert_allclose(derivative, transform(lambda p: p @ p)(P))


def test_an_auxiliary_series_keeps_an_outer_derivative():
    inner = cr.grad(lambda p: (p @ p, TABLES["series"](p)), has_aux=True)
    assert_allclose(cr.grad(lambda p: inner(p)[1]["sum"])(P), 1)


def test_an_auxiliary_result_of_xarray():
    xr = pytest.importorskip("xarray")

    def f(p):
        return p @ p, [xr.DataArray(2 * p, dims="k"), xr.Dataset({"p": ("k", p), "name": ("k", ["a", "b"])})]

    assert all(a.identical(b) for a, b in zip(cr.grad(f, has_aux=True)(P)[1], f(P)[1]))
