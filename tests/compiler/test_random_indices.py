"""Compiled against eager on random indices that are arguments: negative, repeated, out of range and empty ones.

For a long run: `python -m tests.compiler.test_random_indices FIRST COUNT [numpy]`.
"""

import operator
import random
import sys
import warnings

import numpy as np
import pytest

import chainrules as cr
from chainrules.compiler import backends
from chainrules.compiler.recording import operations
from chainrules.rules import precision
from chainrules.scipy import _values
from tests.compiler.agreement import assert_agree


def random_index(pick, shape):
    """A function from the argument's integers to an index."""

    def part(n):
        k, length = pick.randrange(6), pick.choice([0, 1, 2, 2, 2])
        constant = [pick.randrange(-n, n), slice(None), slice(None, None, -1), slice(1, 1), np.arange(n) != 1]
        constant += [[-1, n - 1], np.array([0, -n])[:length], np.array([[0], [-1]]), np.array(-1), True]
        moving = [lambda i: i[k], lambda i: i[k, ...], lambda i: i[:length], lambda i: i[::-3], lambda i: i[1:4, None]]
        moving += [lambda i: i[:4].reshape(2, 2).T, lambda i: i[:2] % n, lambda i: i[:2].astype(np.int32)]
        rare = [lambda i: i[:n] > 0, lambda i: slice(i[k], None), lambda i: [i[k], 0], lambda i: i[k] > 0]
        fixed, kind = pick.choice(constant), pick.random()
        return pick.choice(moving) if kind < 0.55 else pick.choice(rare) if kind < 0.62 else lambda i: fixed

    parts = [part(n) for n in shape[: pick.randint(1, len(shape))]]
    if len(parts) == 1 and pick.random() < 0.7:
        return parts[0]
    if pick.random() < 0.25:
        parts.insert(pick.randint(0, len(parts)), pick.choice([lambda i: None, lambda i: ...]))
    return lambda i: tuple(own(i) for own in parts)


def ramp(x):
    return np.arange(1, np.size(x) + 1, dtype=x.dtype).reshape(np.shape(x)) / 8


def random_step(pick, shape):
    """A function of an array, which it may write to, a number and the integers."""
    at, other = random_index(pick, shape), random_index(pick, shape)
    axis, mode = pick.randrange(-len(shape), len(shape)), pick.choice(["raise", "wrap", "clip"])
    side, ufunc = pick.choice(["left", "right"]), pick.choice([np.add, np.add, np.subtract, np.multiply])
    update = pick.choice([operator.iadd, operator.imul])

    def lanes(i):
        return np.moveaxis(i[:3].reshape(3, *[1] * (len(shape) - 1)), 0, axis)

    def assign(x, v, i):
        x[at(i)] = v * ramp(x[at(i)])

    def fill(x, v, i):
        x[at(i)] = v

    def in_place(x, v, i):
        x[at(i)] = update(x[at(i)], v)

    def move(x, v, i):
        x[at(i)] = np.flip(x[at(i)]).copy()

    def through_view(x, v, i):
        x[::-1][at(i)] = v

    def into_view(x, v, i):
        x[i[0]][...] *= v

    def look_up(x, v, i):
        knots = np.cumsum(1 + i % 2 * (i > 0), dtype=float) - np.arange(6) - 1  # with ties
        return x.ravel()[np.searchsorted(knots, np.append(x, knots), side) % x.size]

    def scanned(x, v, i):
        def step(carry, k):
            carry[k] += v * carry[-1]
            return carry, carry[k - k // 2]

        last, ys = cr.scan(step, x, i)
        return last + np.sum(ys) / 9

    return pick.choice(
        [
            *[lambda x, v, i: x[at(i)]] * 3,
            *[assign, fill, in_place, move, through_view, into_view, look_up, scanned],
            lambda x, v, i: np.sum(x[at(i)]) * x[other(i)],
            lambda x, v, i: ufunc.at(x, at(i), v * ramp(x[at(i)])),
            lambda x, v, i: np.add.at(x, at(i), v),
            lambda x, v, i: np.take(x, i[:4].reshape(2, 2), axis if side == "left" else None, mode=mode),
            lambda x, v, i: np.take(x, [5, -1, 0], axis, mode=mode),
            lambda x, v, i: np.take_along_axis(x, lanes(i), axis),
            lambda x, v, i: np.put_along_axis(x, lanes(i), v, axis),
            lambda x, v, i: np.put(x, i[:3], v * np.arange(2), mode),
            lambda x, v, i: np.bincount(i + 2, np.resize(x, 6), 5),
            lambda x, v, i: np.interp(x, np.arange(6.0) - 2, i * v),
            lambda x, v, i: x.ravel()[np.argmax(x, axis)],
        ]
    )


def check_indexing(seed):
    """Returns how many of the calls had a result."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shape = tuple(pick.choice([1, 2, 2, 3, 3, 5]) for _ in range(pick.randint(1, 3)))
    dtype, order = pick.choice([np.float64, np.float64, np.float32]), pick.choice("CCF")
    steps = [random_step(pick, shape) for _ in range(pick.randint(1, 3))]

    def f(x, v, i):
        x = x * 1
        return [y for y in [*(step(x, v, i) for step in steps), x] if y is not None]

    def loss(x, v, i):
        return sum(np.sum(np.sin(y * ramp(y))) for y in f(x, v, i))

    def both_modes(x, v, i):
        return cr.value_and_grad(loss, (0, 1))(x, v, i), cr.jvp(lambda x, v: f(x, v, i), (x, v), (np.cos(x), v))

    g, results = pick.choice([f, both_modes]), 0
    compiled = cr.compile(g)
    for beyond in (0, 0, 1, 0, 3, 0):
        x, v = rng.normal(size=shape).astype(dtype, order), dtype(rng.normal())
        i = rng.integers(-min(shape) - beyond, min(shape) + beyond, 6)
        before = x.copy("K"), i.copy()
        try:
            expected = g(x, v, i)
        except (IndexError, ValueError, TypeError) as error:
            with pytest.raises(type(error)):
                compiled(x, v, i)
        else:
            assert_agree(compiled(x, v, i), expected, 5000)
            results += 1
        assert_agree((x, i), before, 0)
    return results


@pytest.mark.filterwarnings("ignore:.*runs uncompiled")
@pytest.mark.parametrize("seed", range(40))
def test_random_index(seed, backend):
    check_indexing(seed)


def test_a_scatter_is_widened_where_its_rule_would_be():
    assert operations._SAFE_TERMS == precision._SAFE_TERMS == _values._SAFE_TERMS  # none may import another


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    if sys.argv[3:]:
        backends.has_native_code = lambda: False
    compared = uncompiled = 0
    for seed in range(first, first + count):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                compared += check_indexing(seed)
            except (Exception, pytest.fail.Exception) as error:
                print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
        uncompiled += any("runs uncompiled" in str(warning.message) for warning in caught)
    print(f"{count} programs, {compared} calls compared, {uncompiled} programs ran uncompiled in the end")
