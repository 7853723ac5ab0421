"""Native code against NumPy: each instruction at special values, and loops of every awkward shape and stride."""

import itertools
import math
import random

import numpy as np
import pytest

import chainrules as cr
from chainrules.compiler.native.assembly import WIDTH
from chainrules.compiler.native.instructions import INSTRUCTIONS
from chainrules.compiler.native.statements import Step
from tests.compiler.agreement import check, replayed

program = pytest.importorskip("chainrules.compiler.native.program", exc_type=ImportError)
jit = pytest.importorskip("chainrules.compiler.native.jit", exc_type=ImportError)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-20, 30.0, 1e30, np.inf, -np.inf, np.nan]
VALUES = {
    "d": np.array([*SPECIAL, 5e-324, 1e300, -745.0, 709.7, 710.0]),
    "f": np.array(SPECIAL, np.float32),
    "i": np.array([0, 1, -1, 7, 2**63 - 1, -(2**63)]),
    "b": np.array([False, True]),
}


@pytest.fixture(autouse=True, params=[1, WIDTH])
def width(request, monkeypatch):
    """Kernels as small as these would otherwise all be scalar."""
    build = jit.Build
    monkeypatch.setattr(jit, "Build", lambda code, width, optimised: build(code, request.param, optimised))


@pytest.fixture
def built(monkeypatch):
    """Collects the layout of each program that is built."""
    layouts, make = [], program.Layout
    monkeypatch.setattr(program, "Layout", lambda *args: layouts.append(make(*args)) or layouts[-1])
    return layouts


def python_steps(layout):
    return [part.node for part in layout.schedule if isinstance(part, Step) and part.node]


@pytest.mark.parametrize("code", VALUES)
@pytest.mark.parametrize("scalars", [False, True])
def test_instructions_at_special_values(code, scalars, built):
    ufuncs = [f for name in INSTRUCTIONS[code] if isinstance(f := getattr(np, name, None), np.ufunc)]
    ufuncs = [f for f in ufuncs if not (f is np.conjugate or (f is np.positive and code == "b"))]
    ufuncs = [f for f in ufuncs if code != "i" or f not in (np.remainder, np.floor_divide)]  # only by constants
    pairs = np.array(list(itertools.product(VALUES[code], repeat=2)))

    def f(a, b):
        return [ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs]

    calls = [(a[..., 0], a[..., 1]) for a in (pairs if scalars else [pairs])]
    compiled = cr.compile(f)
    compiled(*calls[0])
    assert not python_steps(built[0])
    found = zip(*(replayed(compiled, *call) for call in calls))
    for ufunc, ours, theirs in zip(ufuncs, found, zip(*(f(*call) for call in calls))):
        ours, theirs = np.array(ours), np.array(theirs)
        if theirs.dtype.kind == "f":
            info = np.finfo(theirs.dtype)
            np.testing.assert_allclose(
                ours, theirs, 4 * info.eps, info.smallest_subnormal, err_msg=str(ufunc), strict=True
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(ufunc), strict=True)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
def test_vector_functions_are_accurate_everywhere(name):
    rng = np.random.default_rng(0)
    magnitudes = np.concatenate([10 ** rng.uniform(-320, 308, 5000), 10 ** rng.uniform(-3, 3, 20_000)])
    x = np.concatenate([magnitudes, -magnitudes, 1 + rng.normal(size=5000) * 1e-3, rng.uniform(-746, 710, 5000)])
    x = np.concatenate([x, rng.uniform(-699, 699, 5000), np.arange(-300_000, 300_000, 7) * (np.pi / 2)])
    domain = {"exp": x < 709.78, "expm1": x < 709.78, "log": x > 0, "log1p": x > -1}.get(name, x == x)
    x = x[domain]
    compiled = cr.compile(getattr(np, name))
    compiled(x)
    np.testing.assert_array_max_ulp(replayed(compiled, x), np.array(list(map(getattr(math, name), x))), 4)


@pytest.mark.parametrize("code", "df")
def test_tanh_and_its_slope_share_one_exponential(code, built):
    x = np.concatenate([VALUES[code], np.random.default_rng(0).uniform(-1, 1, 5000) ** 5 * 40], dtype=code)
    x, info = x[x == x], np.finfo(code)
    compiled = cr.compile(lambda x: cr.jvp(np.tanh, (x,), (np.ones_like(x),)))
    compiled(x)
    names = [op.name for part in built[0].schedule if not isinstance(part, Step) for op in part.code[1]]
    assert [name for name in names if name in ("exp", "expm1", "tanh")] == ["expm1"]
    exact = np.tanh(x, dtype=float), np.cosh(x, dtype=float) ** -2
    for found, expected in zip(replayed(compiled, x), exact):
        np.testing.assert_allclose(found, expected.astype(code), 5 * info.eps, info.tiny, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_loops_over_any_shape_and_stride(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shape = tuple(pick.choice([1, 2, 3, 7, 8, 9, 15, 17, 50]) for _ in range(pick.randint(1, 3)))
    other = tuple(pick.choice([1, n]) for n in shape)[pick.randrange(len(shape)) :]
    dtype, order = pick.choice([float, float, np.float32]), pick.sample(range(len(shape)), len(shape))
    axes = tuple(pick.sample(range(len(shape)), pick.randint(1, len(shape))))
    index = tuple(slice(pick.choice([None, n // 2]), None, pick.choice([1, -1, 2])) for n in shape)
    constant = np.asarray(rng.normal(size=shape), dtype, pick.choice("CF"))

    def f(x, y):
        z = np.tanh(x * y + constant)
        w = z.copy()
        w[index] += z[index] * 2
        moved = np.transpose(w, order)
        reduced = [how(moved * 2, axis=axes) for how in (np.sum, np.max, np.min, np.mean)]
        flags = [how(x > y, axis=axes, keepdims=True) for how in (np.sum, np.any, np.all, np.max)]
        joined = np.concatenate([z, w, x > 0], axis=axes[0]), np.stack([z, w], axis=-1)
        return reduced, flags, joined, moved.reshape(-1), z[index]

    check(f, *[(rng.normal(size=shape).astype(dtype), rng.normal(size=other).astype(dtype)) for _ in range(2)])


@pytest.mark.parametrize(
    "left, right",
    [("3", "3"), ("3", "34"), ("23", "3"), ("23", "34"), ("523", "3"), ("3", "534"), ("523", "34"), ("5123", "634")],
)
@pytest.mark.parametrize("factor", [1, 7])
def test_products(left, right, factor):
    rng = np.random.default_rng(0)
    shapes = [[int(n) if n == "1" else int(n) * factor for n in shape] for shape in (left, right)]
    f = cr.value_and_grad(lambda a, b: np.sum(np.sin(a @ b)) + np.sum(a @ b), (0, 1))
    check(f, *[tuple(rng.normal(size=shape) for shape in shapes) for _ in range(2)])


@pytest.mark.parametrize("shape", [(7,), (7, 1), (7, 3), (7, 2, 9), (7, 3000)])
def test_picking_rows(shape, built):
    rng = np.random.default_rng(0)
    fixed = (np.array([0, 6, 6]), ..., np.array([0, 0, -1])) if len(shape) > 1 else np.arange(7) % 3 == 0

    def f(x, rows):
        y = x.copy()
        y[rows[0]] = 2 * x[rows[1]]
        y[fixed] += 1.0
        return np.sum(y[rows] ** 2) + np.sum(y[fixed] * x[rows[0, 0]].sum())

    calls = [(rng.normal(size=shape), rng.integers(-7, 7, (2, 5))) for _ in range(3)]
    compiled = check(f, *calls)
    assert not python_steps(built[0])
    check(cr.grad(f), *calls)
    for wrong in (7, -8, 2**62):
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(calls[0][0], np.full((2, 5), wrong))


@pytest.mark.parametrize(
    "f",
    [
        *(lambda x, shift=shift: np.roll(x, shift, -1) + np.roll(x[0], shift) for shift in (0, 1, -2, 9)),
        lambda x: np.roll(x, (1, 2), (0, 1)) * np.roll(x, 5),
        lambda x: np.tile(x, 2) * np.repeat(x, 2, axis=1),
        lambda x: np.tril(np.where(x > 9, np.inf, x)) + np.diag(x[0])[:3] + np.take(x, 7) + np.flipud(x),
    ],
)
def test_rearrangements_need_no_python(f, built):
    rng = np.random.default_rng(0)
    check(cr.value_and_grad(lambda x: np.sum(np.sin(f(x)))), (rng.normal(size=(3, 4)),), (rng.normal(size=(3, 4)),))
    assert not python_steps(built[0])


def test_scipys_logistic_function(built):
    check(pytest.importorskip("scipy.special").expit, (VALUES["d"],), (VALUES["d"][::-1].copy(),), ulps=4)
    assert not python_steps(built[0])


def test_a_long_single_precision_sum_keeps_its_digits():
    x, total = np.full(2_000_000, 0.1, np.float32), cr.compile(np.sum)
    exact = np.sum(x, dtype=float)  # NumPy 2.0's own single-precision sum is 30 roundings off
    total(x)  # the first call may give the recording's value
    assert total(x).dtype == np.float32
    assert abs(total(x) - exact) <= 4 * np.finfo(np.float32).eps * exact


def test_turns_of_a_loop_share_machine_code_and_writes_copy_nothing(built):
    def f(x):
        total, y = 0.0, np.zeros_like(x)
        for i in range(1, len(x)):
            y[i] = 0.5 * y[i - 1] + np.sin(x[i])
            total = total + y[i] * x[i - 1]
        return total

    check(cr.value_and_grad(f), (np.linspace(0, 1, 300),), (np.linspace(1, 2, 300),))
    kernels = [part for part in built[0].schedule if not isinstance(part, Step)]
    assert not python_steps(built[0])
    assert len({kernel.code for kernel in kernels}) < 20 < len(kernels)
    assert sum(kernel.shape == (300,) for kernel in kernels) <= 4


def test_repeated_and_dead_work_is_dropped(built):
    def f(x):
        np.cosh(x)
        return np.tan(x) + np.tan(x) * np.tan(np.ones_like(x))

    check(f, (np.ones(1000),))
    assert [node.option for node in python_steps(built[0])] == [np.tan]
