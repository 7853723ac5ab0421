"""A rule on a custom matrix type wins over the generic product rule, and its gradient has the type's fields."""

from dataclasses import dataclass

import numpy as np

import chainrules as cr
from chainrules import NoTangent, Tangent, rrule


@dataclass
class RankOne:
    """The matrix outer(u, v), which is never formed."""

    u: np.ndarray
    v: np.ndarray

    @cr.primitive
    def __matmul__(self, x):
        return self.u * float(self.v @ x)  # float() would stop any engine that traced this body


@rrule.register(np.matmul, RankOne, np.ndarray)
def rank_one_rrule(f, A, x):
    def pullback(dy):
        along_u = A.u @ dy
        return NoTangent(), Tangent(RankOne, u=dy * (A.v @ x), v=along_u * x), along_u * A.v

    return f(A, x), pullback


def main():
    A, x = RankOne(np.array([1.0, 2.0]), np.array([3.0, 4.0, 5.0])), np.array([1.0, 0.0, -1.0])
    cr.testing.test_rrule(RankOne.__matmul__, A, x)
    gradient = cr.grad(lambda A: np.sum(A @ x))(A)
    print(gradient)
    assert isinstance(gradient, Tangent)
    assert np.array_equal(gradient.u, [-2, -2]) and np.array_equal(gradient.v, [3, 0, -3])


if __name__ == "__main__":
    main()
