"""The gradient of a NamedTuple is one too, and derivatives nest through indexing and transposed products."""

from typing import NamedTuple

import numpy as np

import chainrules as cr


class Layer(NamedTuple):
    weights: np.ndarray
    gain: float


def loss(layer):
    return layer.gain * (layer.weights.T @ layer.weights @ layer.weights)[0, 0]


def by_first_weight(f):
    return lambda layer: cr.grad(f)(layer).weights[0, 0]


def main():
    layer = Layer(np.array([[1.0, 2.0], [3.0, 4.0]]), 0.5)
    gradient = cr.grad(loss)(layer)
    print(gradient)
    assert isinstance(gradient, Layer) and gradient.gain == 52
    # The only term of third degree in the first weight is gain * w**3.
    assert by_first_weight(by_first_weight(by_first_weight(loss)))(layer) == 6 * layer.gain


if __name__ == "__main__":
    main()
