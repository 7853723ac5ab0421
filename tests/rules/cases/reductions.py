"""Reductions, running totals and the methods of ufuncs."""

import numpy as np

from chainrules.rules import cumulative, exact_value, recurrence, ufunc_methods
from tests.rules.case import Case

rng = np.random.default_rng(31)


def signed(*shape):
    """Entries that are well apart from each other and from 0."""
    size = int(np.prod(shape))
    return (rng.permutation(np.linspace(0.4, 1.6, size)) * rng.choice([-1, 1], size)).reshape(shape)


def second_order_once(cases, always=()):
    """To save time, check only a function's first case to second order, unless it is among `always`.

    That suits definitions by simpler functions, whose higher orders are those of their parts.
    """
    seen = set()
    for case in cases:
        if case.order == 2 and case.f in seen and case.f not in always:
            case.to_order(1)
        seen.add(case.f)


V, M, T = signed(5), signed(3, 4), signed(2, 3, 2)
Z = signed(2, 3) + 1j * signed(2, 3)
MASK = np.array([[1, 1, 0, 1], [0, 1, 1, 1], [1, 0, 1, 1]], bool)
ZEROS = np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 1.5], [0.5, -1.0, 0.0]])
GAPS = np.where(MASK, M, np.nan)
POSITIVE = np.array([[2.9, 1.3], [1.7, 0.8], [0.7, 0.45]])

CASES = []

for f in (np.sum, np.mean, np.prod, np.max, np.min, np.ptp, np.var, np.std, np.average):
    CASES += [Case(f, M), Case(f, T, (2, 0), keepdims=True), Case(f, M.astype(np.float32), -1), Case(f, 1.5)]
for f in (np.sum, np.mean, np.prod, np.var, np.std):
    CASES += [Case(f, Z, 0), Case(f, M, 1, where=MASK), Case(f, V.astype(np.float32), dtype=np.float64)]
for f in (np.sum, np.prod, np.max, np.min):
    CASES += [
        Case(f, M, 0, initial=0.1, where=MASK),
        Case(f, M, ()),
        Case(f, np.array(0.7), 0),
        Case(f, [0.3, 1.2, -0.7]),
        Case(f, np.zeros((2, 0)), 1, initial=2.0).to_order(0),
        Case(f, M, 0.1).through(lambda f, a, start: f(a, 1, initial=start, where=MASK[0])),
    ]
for f in (np.nansum, np.nanprod, np.nanmean, np.nanmax, np.nanmin, np.nanvar, np.nanstd):
    CASES += [Case(f, GAPS), Case(f, GAPS.astype(np.float32), 1, keepdims=True)]
for f in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod):
    CASES += [Case(f, Z), Case(f, T, -2), Case(f, 1.5), Case(f, V.astype(np.float32), 0, np.float64)]
if hasattr(np, "minmax"):
    CASES += [
        Case(np.minmax, M),
        Case(np.minmax, T, -1, keepdims=True),
        Case(np.minmax, M, 0, initial=(0.1, 0.2), where=MASK),
    ]
if hasattr(np, "top_k"):
    CASES += [
        Case(np.top_k, M, 2),
        Case(np.top_k, T, 1, axis=0),
        Case(np.top_k, M, 4, axis=None, mode="smallest", sorted=False),
    ]
if hasattr(np, "cumulative_sum"):
    for f in (np.cumulative_sum, np.cumulative_prod):
        CASES += [Case(f, V), Case(f, M, axis=-1, include_initial=True), Case(f, 1.5, include_initial=True)]

CASES += [
    Case(np.prod, ZEROS, 1).to_order(3),
    Case(np.cumprod, ZEROS, 1).to_order(3),
    Case(np.cumprod, np.concatenate([signed(10), [0.0], signed(10)])),
    Case(np.nancumsum, GAPS, 0),
    Case(np.nancumprod, GAPS, 1),
    Case(np.nanmean, GAPS, 1, where=MASK[0]),
    Case(np.nanmax, GAPS, 0, initial=0.1, where=MASK[0]),
    Case(np.var, M, 1, ddof=1),
    Case(np.std, M, 0, correction=1.5).to_order(3),
    Case(np.var, M, M[:, :1] / 2).through(lambda f, a, mean: f(a, 1, mean=mean)),
    Case(np.nanstd, GAPS, M[:, :1] / 2).through(lambda f, a, mean: f(a, 1, ddof=1, mean=mean)),
    Case(np.nanvar, Z, 1, ddof=1),
    Case(np.average, M, None, np.abs(M)),
    Case(np.average, T, (1, 0), np.abs(signed(3, 2)), True, keepdims=True),
    Case(np.average, Z, -1, [0.2, 0.5, 0.9], True),
    Case(np.average, M, 0, returned=True),
    Case(cumulative.strong_cumprod, ZEROS, 1),
    Case(recurrence.recurrence, Z, Z[::-1].real),
    Case(recurrence.recurrence, signed(19), signed(19)),
    Case(np.var, Z, [[0.1], [0.2]]).through(lambda f, a, mean: f(a, 1, mean=mean)),
    Case(np.std, M, 1, None, None, 1, True),
    Case(ufunc_methods.segment_sums, M, np.array([1, 2])),
    Case(ufunc_methods.confirmed, "power.reduce", V, V).to_order(0),
    Case(exact_value.constant_call, np.floor, V),
    Case(exact_value.replace_value, V).through(lambda f, x: f(x, exact_value.constant_call(np.copy, x))),
]

# On some CPUs NumPy skips entries when these fold three or more along its inner loop. test_reductions.py tries that.
SKIPPING = (np.power, np.arctan2)

for ufunc in (
    *(np.add, np.multiply, np.subtract, np.divide, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp),
    *(np.logaddexp2, np.hypot, np.power, np.float_power, np.arctan2, np.remainder, np.fmod, np.copysign),
    *(np.nextafter, np.heaviside, np.floor_divide),
):
    CASES += [
        Case(ufunc.reduce, POSITIVE),
        Case(ufunc.accumulate, POSITIVE),
        Case(ufunc.reduceat, POSITIVE.ravel(), [0, 2, 1, 3, 4] if ufunc in SKIPPING else [0, 3, 1]),
        Case(ufunc.outer, POSITIVE[0], POSITIVE[1:]),
    ]
for ufunc in (np.add, np.subtract, np.divide, np.fmax, np.logaddexp, np.hypot, np.arctan2):
    where = np.arange(12).reshape(3, 4) % 2 == 0 if ufunc in SKIPPING else MASK
    CASES += [
        Case(ufunc.reduce, M, 0.1, keepdims=True, where=where).through(lambda f, a, s, **k: f(a, -1, initial=s, **k)),
        Case(ufunc.accumulate, signed(2, 7), axis=1),
        Case(ufunc.reduceat, signed(2, 7), [1, 2, 4, 6], axis=-1),
    ]
CASES += [
    Case(np.logaddexp.reduce, T, axis=(0, 2)),
    Case(np.logaddexp.reduce, M, axis=None, where=MASK),
    Case(np.hypot.reduce, np.array([-3.0])),
    Case(np.maximum.reduce, V.astype(np.float32), dtype=np.float64),
    Case(np.fmin.accumulate, GAPS[[0, 2, 1]][:, :2]),
    Case(np.add.accumulate, V, axis=None),
    Case(np.multiply.accumulate, Z, axis=(1,)),
    Case(np.multiply.reduceat, ZEROS, [0, 2], 1),
    Case(np.multiply.outer, V.astype(np.float32), 2.0),
    Case(np.subtract.outer, V, [0.5, 1.0], dtype=np.complex128),
    Case(np.ldexp.outer, V, np.array([1, -2], np.int32)),
    Case(np.divmod.outer, POSITIVE[0], POSITIVE[1]),
]

second_order_once(CASES, always=(np.prod, np.cumprod, np.max, np.std, recurrence.recurrence))
