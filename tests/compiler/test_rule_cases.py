"""Compiled against eager, in both modes, on the checker cases of the shipped rules and on random programs.

A run takes a fixed sample of each, and shares it out between the backends. CHAINRULES_ALL_CASES=1 takes all, on both.
"""

import functools
import importlib.util

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.arrays import is_inexact
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.compiler.agreement import assert_agree, check, replayed
from tests.engine.random_programs import is_special, program
from tests.rules.case import all_cases
from tests.sampling import EVERYTHING, sample, seeds

CASES = dict(all_cases())
if importlib.util.find_spec("scipy"):
    from tests.scipy.case import all_cases as scipy_cases

    CASES.update({f"scipy-{name}": case for name, case in scipy_cases().items()})
# These ask about memory, return a dtype that depends on a value, or draw random numbers, so they run uncompiled.
UNRECORDABLE = ("may_share_memory", "shares_memory", "min_scalar_type", "logm", "fractional_matrix_power")
NAMES = [name for name, case in CASES.items() if case.order and case.name not in UNRECORDABLE]

SIZE_LIMITS = {
    "native": {
        "native.layout.LARGE_BYTES": 24,
        "native.program.LARGE_BYTES": 24,
        "native.lowering._SMALL_PRODUCT": 4,
        "native.lowering._MAX_C_CALLS": 2,
    },
    "numpy": {"replay.numpy_calls._LARGE": 2},
}
SIZE_LIMITS["native"].update(SIZE_LIMITS["numpy"])


def on_backends(argument, values):
    """The backends take turns by pairs, so that each gets odd and even seeds."""
    pairs = [
        (backend, value)
        for i, value in enumerate(values)
        for turn, backend in enumerate(SIZE_LIMITS)
        if EVERYTHING or i // 2 % 2 == turn
    ]
    return pytest.mark.parametrize(("backend", argument), pairs, indirect=["backend"])


def like(x, values):
    """`values` in the type and dtype of `x`."""
    if isinstance(x, np.ndarray):
        result = np.empty_like(x)
        result[...] = values
        return result
    return type(x)(values)


def agrees(compiled, f, args, errors, ulps):
    """The two give one result, or raise the same one of these `errors`. Returns whether there was a result."""
    try:
        expected = f(*args)
    except errors as error:
        with pytest.raises(type(error)):
            compiled(*args)
        return False
    assert_agree(compiled(*args), expected, ulps)
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@on_backends("name", sample(NAMES, 300))
def test_rule_case(name, backend):
    case, rng = CASES[name], np.random.default_rng(0)
    tree = Tree(case.args, str)
    floats = tree.parts_of_value(tree.value)

    def results(*xs):
        return [y for _, y in leaves(case.call(*tree.assemble(xs))) if is_inexact(y)]

    # A run with NaN in its derivative is not recorded, so those entries are masked, as the manual advises.
    masks = [np.isnan(y) if isinstance(y, np.ndarray) else False for y in results(*floats)]

    def f(*xs):
        return [np.where(mask, 0, y) if np.any(mask) else y for mask, y in zip(masks, results(*xs), strict=True)]

    def both_modes(xs, dxs):
        y, dy = cr.jvp(f, xs, dxs)
        return y, dy, cr.vjp(f, *xs)[1](dy)

    def arguments(factor):
        return [like(x, x * factor if factor != 1 else x) for x in floats], [
            like(x, rng.normal(size=np.shape(x))) for x in floats
        ]

    compiled = cr.compile(both_modes)
    agree = functools.partial(agrees, f=both_modes, errors=(ValueError, TypeError), ulps=5000)
    if agree(compiled, args=arguments(1)):  # an argument may have no derivative
        agree(functools.partial(replayed, compiled), args=arguments(1))
        agree(compiled, args=arguments(0.999))  # which may need another recording, as when the case is on a threshold


@on_backends("seed", seeds(40, 400))
def test_random_program(seed, backend, monkeypatch):
    if seed % 2:  # the programs' arrays are small, so have the compiler treat them as it treats large ones
        for name, limit in SIZE_LIMITS[backend].items():
            monkeypatch.setattr(f"chainrules.compiler.{name}", limit)
    f, arguments = program(seed)
    rng = np.random.default_rng(seed)

    def moved():
        return cr.map_leaves(lambda path, x: like(x, x + 0.2 * rng.normal(size=np.shape(x))), arguments)

    def derivatives(x, v):
        first = cr.value_and_grad(f)(x), cr.jvp(f, (x,), (v,))
        return (*first, cr.hvp(f, x, v)) if seed % 3 == 0 else first

    if is_special(seed):  # it starts at a singular point, which may be refused, and is never replayed if it is probed
        compiled, v = cr.compile(derivatives), moved()
        agrees(compiled, derivatives, (arguments, v), cr.DifferentiationError, 20_000)
    else:
        compiled = check(derivatives, (arguments, moved()), (arguments, moved()), ulps=20_000)
    for _ in range(2):  # the program's branches may go the other way
        x, v = moved(), moved()
        assert_agree(compiled(x, v), derivatives(x, v), ulps=20_000)
