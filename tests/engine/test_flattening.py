"""What `flatten` must not get silently wrong."""

import collections
import dataclasses

import numpy as np
import numpy.typing
import pytest

import chainrules as cr


def test_unflatten_is_not_affected_by_later_changes_to_the_struct():
    parameters = {"a": 1.0, "b": 2.0}
    vector, unflatten = cr.flatten(parameters)
    parameters["c"] = parameters.pop("a")
    assert unflatten(vector) == {"a": 1.0, "b": 2.0}


def test_a_complex_vector_is_refused():
    vector, unflatten = cr.flatten([1.0, 2.0])
    with pytest.raises(TypeError, match="real vector"):
        unflatten(vector + 1e-20j)


@pytest.mark.parametrize("leaf", [cr.ZeroTangent(), cr.Thunk(lambda: 1.0), np.ma.masked_greater([1.0, 2.0], 1)])
def test_a_leaf_that_would_be_dropped_or_changed_is_refused(leaf):
    with pytest.raises(cr.DifferentiationError, match=f"is a {type(leaf).__name__}"):
        cr.flatten([1.0, leaf])


def test_a_tangent_is_laid_out_in_the_order_of_its_struct():
    Point = collections.namedtuple("Point", "a b")
    np.testing.assert_array_equal(cr.flatten(cr.Tangent(Point, b=2.0, a=1.0))[0], cr.flatten(Point(1.0, 2.0))[0])


@dataclasses.dataclass
class Start:
    height: float
    rate: float
    steps: int


def test_an_integer_in_a_field_counts_as_declared():
    vector, unflatten = cr.flatten(Start(500, 0.5, 3))
    assert unflatten(vector / 8) == Start(62.5, 0.0625, 3)


@pytest.mark.parametrize("start", [{"b": 500, "c": 0.5}, [500, 0.5], [np.array([500]), 0.5]])
def test_any_other_integer_is_not_left_out_silently(start):
    with pytest.warns(RuntimeWarning, match=r"leaves out x(\.b|\[0\]), .*test_flattening.py:\d+"):
        assert cr.flatten(start)[0].tolist() == [0.5]


def declared(annotation, value):
    return dataclasses.make_dataclass("Model", [("a", annotation)], namespace={"__call__": lambda self: 0})(value)


@pytest.mark.parametrize(
    ("annotation", "value", "vector"),
    [
        (float, 500, [500]),
        (dict[int, float], {0: 500}, [500]),
        ("Optional[dict[float, list[int]]]", {0.5: [3]}, []),
        (tuple[int, float], (3, 500), [500]),
        (tuple[float, ...], (3, 500), [3, 500]),
        (np.typing.NDArray[np.float64], np.array([500]), [500]),
    ],
)
def test_an_annotation_is_read_down_to_the_integer(annotation, value, vector):
    assert cr.flatten(declared(annotation, value))[0].tolist() == vector


def test_a_field_that_may_be_either_warns():
    with pytest.warns(RuntimeWarning, match="leaves out x.a"):
        cr.flatten(declared(int | float, 500))
