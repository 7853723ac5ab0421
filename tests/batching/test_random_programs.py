"""`vmap` against a loop on random programs with views, writes and indices that differ between examples.

For a long run: `python -m tests.batching.test_random_programs FIRST COUNT`.
"""

import random
import sys
import warnings
from unittest import mock

import numpy as np
import pytest

import chainrules as cr
from tests.batching.agreement import assert_agree, stacked
from tests.engine.random_programs import fresh, program

SIZE = 3


def with_no_fallback():
    """The last resort, a loop over the whole function, would hide a fault."""
    return mock.patch("chainrules.batching.mapping.loop", side_effect=AssertionError("vmap fell back on a loop"))


def check_program(seed):
    """Some of the program's arguments are mapped, over any axis, and the others are shared."""
    f, arguments = program(seed)
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shared = [arguments["first"], *arguments["rest"]]
    axes = [pick.choice([None, 0, 0, -1]) if x.ndim else None for x in shared]
    if axes == [None] * 3:
        return
    points = [
        [x if axis is None else x * rng.uniform(0.98, 1.02) for x, axis in zip(shared, axes)] for _ in range(SIZE)
    ]
    given = [x if axis is None else np.stack(own, axis) for x, axis, own in zip(shared, axes, zip(*points))]
    before, eps = [x.copy() for x in given], max(np.finfo(x.dtype).eps for x in shared)

    def value(first, *rest):
        return f(fresh({"first": first, "rest": rest}))

    def derivatives(*xs):
        return cr.value_and_grad(value, (0, 1, 2))(*xs), cr.jvp(value, xs, shared)

    def total(mapped):
        return lambda *xs: np.sum(np.sin(mapped(*xs)))

    def by_loop(*xs):
        return np.stack([value(*(x if a is None else np.take(x, i, a) for x, a in zip(xs, axes))) for i in range(SIZE)])

    mapped = cr.vmap(value, tuple(axes))
    try:
        with with_no_fallback():
            values = mapped(*given)
    except cr.TracerError as error:
        assert "a branch on a value" in str(error)
        return
    except AssertionError:
        assert None in axes  # a copy of a shared scalar is a plain array, which can't take a batch
        return
    assert_agree(values, stacked([value(*xs) for xs in points]), eps)
    try:
        expected = stacked([derivatives(*xs) for xs in points])
    except cr.DifferentiationError:  # an example is singular, so the batch must be refused too
        with pytest.raises(cr.DifferentiationError, match="singular here"):
            cr.vmap(derivatives, tuple(axes))(*given)
        return
    with with_no_fallback():
        assert_agree(cr.vmap(derivatives, tuple(axes))(*given), expected, eps)
        assert_agree(*(cr.grad(total(g), (0, 1, 2))(*given) for g in (mapped, by_loop)), eps)
    assert_agree(given, before)


def random_index(pick, shape):
    """A function from an example's integers to an index."""

    def part(n):
        k = pick.randrange(4)
        constant = [pick.randrange(n), slice(None), slice(None, None, -1), [0, n - 1], np.arange(n) == 0]
        moving = [lambda i: i[k] % n, lambda i: i[:2] % n, lambda i: i[1:3, None] % n - n]
        fixed = pick.choice(constant)
        return pick.choice(moving) if pick.random() < 0.5 else lambda i: fixed

    front = pick.randint(0, len(shape))
    back = pick.randint(0, len(shape) - front) if pick.random() < 0.4 else None
    parts = [part(n) for n in shape[:front]]
    if back is not None:
        parts += [lambda i: ..., *(part(n) for n in shape[len(shape) - back :])]
    if pick.random() < 0.3:
        parts.insert(pick.randint(0, len(parts)), lambda i: None)
    return lambda i: tuple(own(i) for own in parts)


def check_indexing(seed):
    """Read, write and add through an index, and through the view that it may give."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shape = tuple(pick.choice([2, 3, 4]) for _ in range(pick.randint(1, 4)))
    index, other, kind = random_index(pick, shape), random_index(pick, shape), pick.randrange(5)

    def f(x, v, i):
        x = x * 1
        picked = x[index(i)]
        if kind == 1:
            x[index(i)] = v * np.arange(np.size(picked)).reshape(np.shape(picked))
        elif kind == 2:
            x[index(i)] += v
        elif kind == 3 and np.ndim(picked):
            picked[::-1][0] = v
        elif kind == 4:
            np.add.at(x, index(i), v)
        return np.sin(x), picked * 2, x[other(i)]

    def loss(x, v, i):
        return sum(np.sum(np.sin(y * np.arange(1, np.size(y) + 1).reshape(np.shape(y)))) for y in f(x, v, i))

    axes = pick.choice([(0, 0, 0), (None, 0, 0), (0, None, 0), (None, None, 0), (0, 0, None)])
    batches = rng.normal(size=(SIZE, *shape)), rng.normal(size=SIZE), rng.integers(0, 12, (SIZE, 4))
    given = [x[0] if axis is None else x for x, axis in zip(batches, axes)]

    def by_loop(g):
        return lambda *xs: stacked([g(*(x if a is None else x[k] for x, a in zip(xs, axes))) for k in range(SIZE)])

    try:
        expected = by_loop(f)(*given)
    except IndexError:  # the arrays in the index don't broadcast
        return
    with with_no_fallback():
        assert_agree(cr.vmap(f, axes)(*given), expected)
        assert_agree(
            *(cr.grad(lambda *xs, g=g: g(*xs).sum(), (0, 1))(*given) for g in (cr.vmap(loss, axes), by_loop(loss)))
        )
    gradient = cr.grad(loss, (0, 1))
    assert_agree(cr.vmap(gradient, axes)(*given), by_loop(gradient)(*given))


@pytest.mark.parametrize("seed", [*range(60), 5235, 5480])
def test_random_program(seed):
    check_program(seed)


@pytest.mark.parametrize("seed", range(200))
def test_random_index(seed):
    check_indexing(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    warnings.simplefilter("ignore")
    for seed in range(first, first + count):
        for check in (check_program, check_indexing):
            try:
                check(seed)
            except Exception as error:
                cause = error.__context__ or error
                print(check.__name__, seed, type(error).__name__, " ".join(str(cause).split())[:200], flush=True)
