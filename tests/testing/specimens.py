"""Small ways to write a primitive with a rule, and the values that the checker's tests share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import chainrules as cr

NO = cr.NoTangent()
U = np.array([0.7, -1.1, 0.4, 1.9])
V = np.array([-0.2, 0.9, 1.3, 0.6])
A = np.random.default_rng(0).normal(size=(4, 4))
B = np.random.default_rng(1).normal(size=(4, 4))
LARGE = np.random.default_rng(2).normal(size=30_000)


@dataclass
class Affine:
    weight: object
    bias: object
    label: str = "affine"


class Ranked(NamedTuple):
    values: np.ndarray
    order: np.ndarray


def pulled(body, back):
    """A primitive whose pullback gives `back(dy, y, *args, **kwargs)` for its arguments, or for its only one."""
    f = cr.primitive(body)

    @cr.rrule.register(f)
    def specimen(f, *args, **kwargs):
        y = f(*args, **kwargs)

        def pullback(dy):
            result = back(dy, y, *args, **kwargs)
            return (NO, *result) if len(args) > 1 else (NO, result)

        return y, pullback

    return f


def pushed(body, push):
    """A primitive whose pushforward is `push(*dargs, y, *args, **kwargs)`."""
    f = cr.primitive(body)

    @cr.frule.register(f)
    def specimen(tangents, f, *args, **kwargs):
        y = f(*args, **kwargs)
        return y, push(*tangents[1:], y, *args, **kwargs)

    return f


def elementwise(reverse, body, slope):
    """A primitive of one real argument whose rule, in the given direction, multiplies by `slope(x)`."""
    return (pulled if reverse else pushed)(lambda x: body(x), lambda t, y, x: t * slope(x))


def summed(reverse, body, slope):
    """Likewise, for the sum of `body(x)`."""
    if reverse:
        return pulled(lambda x: np.sum(body(x)), lambda dy, y, x: dy * slope(x))
    return pushed(lambda x: np.sum(body(x)), lambda dx, y, x: np.sum(dx * slope(x)))
