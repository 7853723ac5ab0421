"""Gradients through a dict's values, and through a dict that is keyed by identity."""

import numpy as np

import chainrules as cr


def penalty(parameters):
    return sum(np.sum(value**2) for value in parameters.values())


def with_cache(x):
    square = x**2
    sums = {id(array): np.sum(array) for array in (x, square)}
    return sums[id(x)] + 10 * sums[id(square)]


def main():
    gradient = cr.grad(penalty)({"w": np.array([1.0, 2.0]), "b": 3.0})
    print(gradient)
    assert np.array_equal(gradient["w"], [2, 4]) and gradient["b"] == 6
    assert np.array_equal(cr.grad(with_cache)(np.array([1.0, 2.0])), [21, 41])


if __name__ == "__main__":
    main()
