"""Replace the derivative of rounding by 1. One rule holds for every spelling, for arrays and for integers."""

import numpy as np

import chainrules as cr
from chainrules import NoTangent, rrule


def straight_through(f, x, decimals=0):
    return f(x, decimals), lambda dy: (NoTangent(), dy)


def main():
    assert cr.grad(np.round)(1.2) == 0
    with cr.rule_scope():
        rrule.register(np.round)(straight_through)
        for spelling in (np.round, np.around, round, lambda x: x.round()):
            assert cr.grad(spelling)(1.2) == 1
            assert cr.jvp(spelling, (1.2,), (1.0,)) == (1, 1)
        assert cr.grad(np.round)(3) == 1
        gradient = cr.grad(lambda x: np.sum(np.round(x + np.zeros((4, 1)))))(np.array([1, 2]))
        print(gradient)
        assert np.array_equal(gradient, [4, 4])
        assert np.array_equal(cr.grad(lambda x: np.sum(cr.broadcast(round, x)))(np.array([0.3, 1.8])), [1, 1])
    assert cr.grad(np.round)(1.2) == 0


if __name__ == "__main__":
    main()
