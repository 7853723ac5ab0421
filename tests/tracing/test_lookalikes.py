"""Types that only look like arrays give NumPy's value with the right derivative, or one of our errors."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.engine.agreement import assert_differentiates, differences

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

DATA = np.array([[1.03, 2.11], [0.53, 3.07]])
X = np.array([[0.3, 0.7], [1.2, 0.45]])


class Tagged(np.ndarray):
    """Behaves as an ndarray does."""


class Doubling(np.ndarray):
    def __mul__(self, other):
        return 2 * np.asarray(self) * other

    __rmul__ = __mul__


class Tripling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return 3 * getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Tripling) else x for x in inputs), **kwargs)


class Convertible:
    """NumPy converts it, and never calls its `__rmul__`."""

    def __init__(self, a):
        self.a = a

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.a, dtype)

    def __rmul__(self, other):
        return 2 * other * self.a


KINDS = {
    "matrix": np.matrix,
    "masked": lambda a: np.ma.array(a, mask=[[0, 1], [0, 0]]),
    **{cls.__name__: operator.methodcaller("view", cls) for cls in (Tagged, Doubling, Tripling)},
    "Convertible": Convertible,
    "DataFrame": lambda a: pytest.importorskip("pandas").DataFrame(a, index=[1, 0], columns=[1, 0]),
    "Series": lambda a: pytest.importorskip("pandas").Series([a[0, 0], np.nan], index=[1, 0]),
}


def assign(x, data):
    y = x.copy()
    y[:] = data
    return y * x


def spellings(name):
    python, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    return {
        f"x {name} data": python,
        f"data {name} x": lambda x, data: python(data, x),
        f"scalar {name} data": lambda x, data: python(x[0, 0], data),
        f"data {name} scalar": lambda x, data: python(data, x[0, 0]),
        f"x {name}= data": lambda x, data: in_place(x.copy(), data),
    }


WITH_DATA = {
    **{
        k: f
        for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "floordiv")
        for k, f in spellings(name).items()
    },
    **{f.__name__: f for f in (np.multiply, np.maximum, np.dot, np.outer, np.kron, np.linalg.solve, np.append, assign)},
    **{f.__name__: lambda x, data, f=f: f([x, data]) ** 2 for f in (np.concatenate, np.stack, np.block, np.array)},
    "multi_dot": lambda x, data: np.linalg.multi_dot([x, data, x]) * x,
    "in a list": lambda x, data: x * [data, data],
    "mask": lambda x, data: x * (x < data),
    "where": lambda x, data: np.where(x > 0.6, x, data),
    "weights": lambda x, data: np.average(x, weights=data),
    "prepend": lambda x, data: np.diff(x, prepend=data),
    "object array": lambda x, data: data * np.asarray(x),
}
ALONE = {
    "product": lambda x: x * x,
    "power": lambda x: x**2,
    "mean": np.mean,
    "row": lambda x: x[0] * x[0].T,
    "asarray": lambda x: np.asarray(x) ** 2,
    "stack": lambda x: np.stack([x, x]) ** 2,
}


def right_or_refused(f, convert, transform):
    """Whether `f` was differentiated, or None if NumPy refuses it. A wrong number is an assertion error."""

    def total(x):
        return np.sum(np.sum(f(x)))

    try:
        y, want = total(convert(X.copy())), differences(lambda x: total(convert(x)), X)
    except (TypeError, ValueError, AttributeError, LookupError, NotImplementedError):
        return None
    try:
        value, gradient = cr.value_and_grad(transform(total))(convert(X))
        slope = cr.jvp(transform(total), (convert(X),), (DATA,))[1]
    except cr.DifferentiationError:
        return False
    assert_allclose(value, y)
    if not np.isnan(y):
        assert_allclose(gradient, want, 1e-5, 1e-6)
        assert_allclose(slope, np.sum(want * DATA), 1e-5, 1e-6)
    return True


TRANSFORMS = pytest.mark.parametrize("transform", [lambda f: f, cr.adapt], ids=["plain", "adapted"])


@TRANSFORMS
@pytest.mark.parametrize("kind", KINDS)
def test_as_data(kind, transform):
    data = KINDS[kind](DATA)
    done = [right_or_refused(lambda x, f=f: f(x, data), np.asarray, transform) for f in WITH_DATA.values()]
    assert False not in done if kind == "Tagged" else any(done)


@TRANSFORMS
@pytest.mark.parametrize("kind", KINDS)
def test_as_the_argument(kind, transform):
    done = [right_or_refused(f, KINDS[kind], transform) for f in ALONE.values()]
    assert all(done) == (kind == "Tagged")


@TRANSFORMS
@pytest.mark.parametrize("kind", ["matrix", "masked", "DataFrame"])
def test_made_from_a_traced_array(kind, transform):
    done = [right_or_refused(lambda x, f=f: f(KINDS[kind](x)), np.asarray, transform) for f in ALONE.values()]
    assert None not in done[:3]


@pytest.mark.parametrize("kind", ["matrix", "masked"])
def test_the_error_names_the_type_and_the_way_round(kind):
    data = KINDS[kind](DATA)
    with pytest.raises(cr.NoRuleError, match=rf"A {type(data).__name__} has arithmetic of its own.*np\.asarray"):
        cr.grad(lambda x: np.sum(x * data))(X)
    assert_differentiates(lambda x: x * np.asarray(data), X)
