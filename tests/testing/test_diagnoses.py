"""Each kind of fault is caught, and is called by its name."""

import contextlib
import functools
import re

import numpy as np
import pytest

import chainrules as cr
from chainrules import InplaceableThunk, Tangent, Thunk, ZeroTangent
from chainrules.testing import test_frule, test_rrule
from tests.testing.specimens import LARGE, NO, A, Affine, B, Ranked, U, V, pulled, pushed

Z = U + 1j * V
INDEX = np.array([3, 1, 3])
BUFFER = np.zeros(4)
BIG = np.random.default_rng(3).normal(size=(70, 70))


def assigned(dy, index):
    dx = np.zeros(4)
    dx[index] = dy
    return dx


def ranked(x):
    return Ranked(np.sort(x), np.argsort(x))


def affine(p, x):
    return p.weight * x + p.bias


def twice(add_to):
    return lambda dy, y, x: InplaceableThunk(functools.partial(add_to, dy), Thunk(lambda: 2 * dy))


def double(x):
    return 2 * x


# The words expected in the diagnosis, the function, its rule, and the arguments.
PULLBACKS = [
    ("wrong sign", lambda x: np.cos(x), lambda dy, y, x: dy * np.sin(x), U),
    ("1/2 times", lambda x: x**2, lambda dy, y, x: dy * x, U),
    ("sum and a mean", lambda x: x.mean(), lambda dy, y, x: dy * np.ones(4), U),
    ("transpose", lambda x: A @ x, lambda dy, y, x: A @ dy, U),
    ("transpose", lambda x: x @ B, lambda dy, y, x: dy @ B, A),
    ("transpose", lambda x: BIG @ x, lambda dy, y, x: BIG @ dy, BIG[0]),
    ("transpose", lambda x: np.trace(x @ B), lambda dy, y, x: dy * B, A),
    ("transpose", lambda x: x.T, lambda dy, y, x: dy, A[:2]),
    ("symmetric changes", lambda a: np.sum(np.linalg.eigvalsh(a) ** 2), lambda dy, y, a: 2 * dy * a, A + A.T),
    ("conjugate", lambda z: np.exp(z), lambda dy, y, z: dy * y, Z),
    ("conjugate", lambda z: np.exp(z), lambda dy, y, z: dy * y, Z.astype(np.complex64)),
    ("conjugate", lambda z: abs(z), lambda dy, y, z: dy * z.conj() / y, Z),
    ("conjugate", lambda x: Z * x, lambda dy, y, x: dy * Z, U),
    ("conjugate", lambda z: (A + 1j * B) @ z, lambda dy, y, z: (A + 1j * B).T @ dy, Z),
    ("imaginary part", lambda z: Z * z, lambda dy, y, z: dy * Z.real, Z),
    ("swapped arguments", lambda a, b: a / b, lambda dy, y, a, b: (-dy * y / b, dy / b), U, V),
    ("repeated index", lambda x, i: x[i], lambda dy, y, x, i: (assigned(dy, i), NO), U, INDEX),
    ("unbroadcast", lambda a, b: a + b, lambda dy, y, a, b: (dy, dy), A, U),
    ("unbroadcast", lambda a, b: a + b, lambda dy, y, a, b: (dy, Thunk(lambda: dy)), A, 2.0),
    ("unbroadcast", lambda a, b: a + b, lambda dy, y, a, b: (dy, dy[0]), A, U),
    ("broadcast_to", lambda x: x.sum(), lambda dy, y, x: dy, U),
    ("reshape", lambda x: x.ravel(), lambda dy, y, x: dy, A),
    ("wrong places", lambda x: x[[1, 2, 0, 3]] * [1, 2, 3, 4], lambda dy, y, x: (dy * [1, 2, 3, 4])[[1, 2, 0, 3]], U),
    ("missing mask", lambda x: np.nansum(x), lambda dy, y, x: dy * np.ones(2), np.array([1, np.nan])),
    ("0 * inf", lambda x: np.nansum(x**2), lambda dy, y, x: 2 * x * dy, np.array([1, np.nan])),
    ("0 * inf", lambda x: np.sinc(x), lambda dy, y, x: dy * (np.cos(np.pi * x) - y) / x, np.array([0, 0.3])),
    ("1 is wrong", lambda x: x**2, lambda dy, y, x: 2 * dy * np.maximum(x, 0.5), abs(U)),
    ("wrong formula", lambda x: np.tanh(x), lambda dy, y, x: dy * (1 - y), U),
    ("reaches p.bias", affine, lambda dy, y, p, x: (Tangent(Affine, weight=dy * x), dy * p.weight), Affine(U, V), U),
    ("reaches b", lambda a, b: a * b, lambda dy, y, a, b: (dy * b, ZeroTangent()), U, V),
    ("reaches x", lambda x: x + 1e15, lambda dy, y, x: NO, U),
    (
        "d.layers[1][2]",
        lambda d: d["layers"][1] * 2,
        lambda dy, y, d: {"layers": [NO, dy * [2, 2, 3, 2]]},
        {"layers": [3, U]},
    ),
    ("d y.values[", ranked, lambda dy, y, x: dy.values, U),
    ("x[12345]", lambda x: x, lambda dy, y, x: dy * (np.arange(x.size) != 12345), LARGE),
    ("no entry for", lambda x, k=1.0: k * x, lambda dy, y, x, k: (dy * k,), U, 2.0),
    ("not linear", double, lambda dy, y, x: np.clip(2 * dy, -10, 10), U),
    ("not linear", double, lambda dy, y, x: 2 * dy + 1e-3, U),
    ("not linear", double, lambda dy, y, x: 2 * dy * (abs(dy) > 0.01), U),
    ("not linear", lambda x: x * np.ones(2), lambda dy, y, x: dy[np.argmax(abs(dy))], 1.0),
    ("changed the cotangent", double, lambda dy, y, x: dy.__imul__(2), U),
    ("changed the cotangent of y[1]", lambda x: (x, 2 * x), lambda dy, y, x: dy[0] + dy[1].__imul__(2), U),
    ("changed its argument x", lambda x: x**2, lambda dy, y, x: dy * x.__imul__(2), U),
    ("changed its argument i", lambda x, i: x, lambda dy, y, x, i: (dy, i.sort() or NO), U, INDEX),
    (
        "changed its argument p.bias",
        affine,
        lambda dy, y, p, x: (setattr(p, "bias", 0.0) or NO, dy),
        Affine(1.0, 2.0),
        1.0,
    ),
    ("changed the result", lambda x: np.exp(x), lambda dy, y, x: y.__imul__(dy), U),
    ("overwrites an earlier answer", double, lambda dy, y, x: np.multiply(dy, 2, out=BUFFER), U),
    ("overwrites an earlier answer", double, lambda dy, y, x: np.multiply(dy, 2, out=BUFFER), U.astype(np.float32)),
    (
        "overwrites an earlier thunk",
        double,
        lambda dy, y, x: BUFFER.__setitem__(..., dy) or Thunk(lambda: 2 * BUFFER),
        U,
    ),
    ("called again", double, lambda dy, y, x: BUFFER.__iadd__(2 * dy).copy(), U),
    ("formulas differ", double, twice(lambda dy, buffer: buffer.__iadd__(dy)), U),
    ("overwrites the buffer", double, twice(lambda dy, buffer: np.multiply(dy, 2, out=buffer)), U),
    ("return its buffer", double, twice(lambda dy, buffer: buffer + 2 * dy), U),
    ("y[1] was ZeroTangent", lambda x: (x, x), lambda dy, y, x: dy[0] + np.asarray(dy[1]), U),
    ("branch on the dtype", double, lambda dy, y, x: dy * x.itemsize / 4, U.astype(np.float32)),
    ("can't perturb", lambda x, box: x, lambda dy, y, x, box: (dy, dy), U, object()),
]

PUSHFORWARDS = [
    ("wrong sign", lambda x: np.cos(x), lambda dx, y, x: dx * np.sin(x), U),
    ("3 times", lambda x: x**2, lambda dx, y, x: 6 * dx * x, U),
    ("transpose", lambda x: A @ x, lambda dx, y, x: A.T @ dx, U),
    ("conjugate", lambda z: np.exp(z), lambda dz, y, z: dz * y.conj(), Z),
    ("swapped arguments", lambda a, b: a * b, lambda da, db, y, a, b: da * a + db * b, U, V),
    ("reaches b", lambda a, b: a * b, lambda da, db, y, a, b: da * b, U, V),
    (
        "reaches p.bias",
        affine,
        lambda dp, dx, y, p, x: dp.weight * x + dx * p.weight if dp else dx * p.weight,
        Affine(U, V),
        U,
    ),
    ("broadcast_to", lambda a, b: a + b, lambda da, db, y, a, b: da + db, A, U),
    ("d y[1]", lambda x: (x, 2 * x), lambda dx, y, x: (dx, dx), U),
    ("not linear", lambda x: np.exp(x), lambda dx, y, x: y, U),
    ("not linear", lambda a, b: a * b, lambda da, db, y, a, b: da * b + a * db + da * db, U, V),
    ("changed the tangent of x", double, lambda dx, y, x: dx.__imul__(2), U),
    ("changed its argument x", lambda x: x**2 / 2, lambda dx, y, x: x.__imul__(dx), U),
    ("is not the function's", lambda x: np.exp(x), lambda dx, y, x: y.__imul__(dx), U),
    ("overwrites an earlier answer", double, lambda dx, y, x: np.multiply(dx, 2, out=BUFFER), U),
    ("was ZeroTangent", lambda a, b: np.append(a, b), lambda da, db, y, a, b: np.append(da, db), U, V),
]


def arrays_in(args):
    return [x for x in args if isinstance(x, np.ndarray)]


@pytest.mark.parametrize(
    ("check", "wrap", "case"),
    [pytest.param(test_rrule, pulled, case, id=f"rrule-{case[0]}") for case in PULLBACKS]
    + [pytest.param(test_frule, pushed, case, id=f"frule-{case[0]}") for case in PUSHFORWARDS],
)
def test_fault_is_named(check, wrap, case, seed=0):
    words, body, rule, *args = case
    before = [x.copy() for x in arrays_in(args)]
    with pytest.raises(AssertionError, match=re.escape(words)):
        check(wrap(body, rule), *args, seed=seed)
    for x, old in zip(arrays_in(args), before):
        np.testing.assert_array_equal(x, old)


def test_the_report_gives_the_entry_and_the_numbers():
    f = pulled(lambda signal, gain: signal * gain, lambda dy, y, signal, gain: (dy * gain, dy * signal * [1, 1.5]))
    with pytest.raises(AssertionError) as failure:
        test_rrule(f, np.array([1.0, 4.0]), np.array([2.0, 3.0]))
    report = str(failure.value)
    for part in (
        "specimen",
        "specimens.py:",
        "d y[1] / d gain[1], at gain[1] = 3",
        "got:      6\n",
        "expected: 4,",
        "(50%)",
    ):
        assert part in report


def with_rule(rule):
    f = cr.primitive(lambda x: np.exp(x))
    cr.rrule.register(f)(rule)
    return f


def exp_pullback(x):
    return lambda dy: (NO, dy * np.exp(x))


def single_use(f, x):
    saved = [f(x)]
    return f(x), lambda dy: (NO, dy * saved.pop())


def saves_in_a_global(f, x):
    np.exp(x, out=BUFFER)
    return f(x), lambda dy: (NO, dy * BUFFER)


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        ("is not the function's", lambda f, x: (f(x) * (1 + 1e-6), exp_pullback(x))),
        ("as float32", lambda f, x: (f(x).astype(np.float32), exp_pullback(x))),
        ("of shape (1, 4)", lambda f, x: (f(x)[None], exp_pullback(x))),
        ("is made of y[0]", lambda f, x: ((f(x),), exp_pullback(x))),
        ("must return (y, pullback)", lambda f, x: f(x)),
        ("changed its argument", lambda f, x: (np.exp(x, out=x), lambda dy: (NO, dy * x))),
        ("overwrites y", lambda f, x: (np.exp(x, out=BUFFER), exp_pullback(x))),
        ("for the function itself", lambda f, x: (f(x), lambda dy: (dy, dy * f(x)))),
        ("IndexError", single_use),
        ("spoilt by a later call", saves_in_a_global),
    ],
)
def test_faults_of_the_whole_rule(words, rule):
    with pytest.raises(AssertionError, match=re.escape(words)):
        test_rrule(with_rule(rule), U)


def test_a_wrong_integer_part_of_the_result():
    f = cr.primitive(ranked)
    cr.rrule.register(f)(
        lambda f, x: (Ranked(np.sort(x), np.arange(4)), lambda dy: (NO, assigned(dy[0], np.argsort(x))))
    )
    with pytest.raises(AssertionError, match=r"y\.order"):
        test_rrule(f, U)


@pytest.mark.parametrize(("check", "wrap"), [(test_rrule, pulled), (test_frule, pushed)])
def test_an_ignored_keyword(check, wrap):
    f = wrap(lambda x, *, power=2: x**power, lambda t, y, x, power=2: 2 * x * t)
    check(f, U)
    with pytest.raises(AssertionError, match="ignore the keyword 'power'"):
        check(f, U, fkwargs={"power": 3})


@pytest.mark.parametrize("check", [test_rrule, test_frule])
@pytest.mark.parametrize("kind", ["copied", "left", "partial", "stale"])
def test_the_body_may_overwrite_its_argument(check, kind):
    f = cr.primitive(lambda x: np.sin(x, out=x) + 0)

    def copied(f, x):
        slope = np.cos(x)
        return f(x), lambda dy: (NO, slope * dy)

    if kind == "partial":
        cr.scalar_rule(f, lambda y, x: np.cos(x))
    else:
        slope = {"left": lambda x: np.sqrt(1 - x * x), "stale": np.cos}.get(kind)
        cr.rrule.register(f)(copied if slope is None else lambda f, x: (f(x), lambda dy: (NO, slope(x) * dy)))
    x = np.array([0.3, -0.8])
    with pytest.raises(AssertionError, match="is wrong") if kind == "stale" else contextlib.nullcontext():
        check(f, x, order=1 if kind == "left" else 2)
    assert x.tolist() == [0.3, -0.8]
