"""Primitives for the tests. Their bodies leave NumPy, so that only their rules can give a derivative."""

import math
from dataclasses import dataclass

import numpy as np

import chainrules as cr
from chainrules import NoTangent, Tangent, Thunk

X = np.array([0.3, -1.2, 0.8])
V = np.array([1.0, 0.5, -2.0])
SLOPE, CURVE = 2 * np.exp(X), np.diag(2 * np.exp(X))


@cr.primitive
def growth(x, gain=2.0):
    return float(gain) * np.array([math.exp(entry) for entry in x])


@cr.rrule.register(growth)
def growth_rrule(f, x, gain=2.0):
    y = f(x, gain)
    return y, lambda dy: (NoTangent(), Thunk(lambda: dy * y), Thunk(lambda: np.sum(dy * y) / gain))


def loss(x):
    return growth(x).sum()


@dataclass
class Line:
    slope: object
    offset: object
    name: str = "line"

    @cr.primitive
    def at(self, x):
        return float(self.slope) * x + float(self.offset)


@cr.rrule.register(Line.at)
def at_rrule(f, line, x):
    def at_pullback(dy):
        return NoTangent(), Tangent(Line, slope=np.sum(dy * x), offset=np.sum(dy)), dy * line.slope

    return f(line, x), at_pullback


def counted():
    """A primitive like `growth`, and a list that notes each run of its body and each thunk that is forced."""
    log = []

    @cr.primitive(out=lambda x, gain: x)
    def solver(x, gain):
        log.append("body")
        return growth.body(x, gain)

    @cr.rrule.register(solver)
    def solver_rrule(f, x, gain):
        y = f(x, gain)
        return y, lambda dy: (
            NoTangent(),
            Thunk(lambda: log.append("x") or dy * y),
            Thunk(lambda: log.append("gain") or np.sum(dy * y) / gain),
        )

    return solver, log
