"""Functions of a vector of doubles, to within three units in the last place. The C library has no such forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .assembly import WIDTH, Function

PREFIX = "chainrules_vector_"
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits of the sum then hold
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)  # its product with an exponent is exact
_LN2_LOW = -4.2009150726810846e-11  # ln 2 - _LN2_HIGH
_EXP_REST = [
    *(0.5000000000000001, 0.16666666666666669, 0.041666666666624164, 0.008333333333330065),
    *(0.0013888888917196719, 0.00019841269863040545, 2.4801521322368692e-05),
    *(2.7557268480310024e-06, 2.7620075879983367e-07, 2.5100375832561234e-08),
]
"""The polynomial that equals (exp(r) - 1 - r) / r**2 at ten Chebyshev points of |r| <= ln 2 / 2."""
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
"""Its sum is pi / 2. The products of all parts but the last with a whole number below 2**20 are exact."""


def _polynomial(b: Function, x: str, coefficients: list[float]) -> str:
    """Estrin's scheme, whose chain of dependent operations is short. The lowest power comes first."""
    terms: list[str | float] = list(coefficients)
    while len(terms) > 1:
        pairs = [b.intrinsic("fmuladd", "d", high, x, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], b.op("fmul", "d", x, x)
    return str(terms[0])


def _at_most(b: Function, x: str, limit: float) -> str:
    return b.select("d", b.op("fcmp ogt", "d", x, limit), limit, x)


def _exponent(b: Function, x: str, factor: float) -> tuple[str, str]:
    """The whole number k that is nearest to x * factor, and 2**k if that is in range."""
    biased = b.intrinsic("fmuladd", "d", x, factor, _ROUNDER + 1023)
    power = b.bits(b.op("shl", "i", b.bits(biased, "d", "i"), 52), "i", "d")
    return b.op("fsub", "d", biased, _ROUNDER + 1023), power


def _reduced(b: Function, x: str, k: str, unit: float = 1.0) -> str:
    """x - k * unit * ln 2, where `unit` is a power of two."""
    return b.intrinsic("fmuladd", "d", k, -_LN2_LOW * unit, b.intrinsic("fmuladd", "d", k, -_LN2_HIGH * unit, x))


def _small_expm1(b: Function, r: str) -> str:
    """For |r| up to ln 2 / 2."""
    return b.intrinsic("fmuladd", "d", b.op("fmul", "d", r, r), _polynomial(b, r, _EXP_REST), r)


def _is_within(b: Function, x: str, limit: float) -> str:
    return b.op("fcmp olt", "d", b.intrinsic("fabs", "d", x), limit)


def _unless_within(b: Function, x: str, limit: float, far: Callable[[], str]) -> None:
    """Return what `far` computes if a lane of `x` lies beyond the limit. What follows is for the ordinary case."""
    lanes = b.emit(f"bitcast {b.type('b')} {_is_within(b, x, limit)} to i{b.width}")
    every = b.emit(f"icmp eq i{b.width} {lanes}, -1")
    b.lines.append(f"br i1 {every}, label %near, label %far\nfar:")
    b.lines.append(f"ret {b.type('d')} {far()}\nnear:")


def _exp(b: Function, x: str) -> str:
    _unless_within(b, x, 700, lambda: _far_exp(b, x))
    k, scale = _exponent(b, x, 1 / math.log(2))
    return b.intrinsic("fmuladd", "d", scale, _small_expm1(b, _reduced(b, x, k)), scale)


def _far_exp(b: Function, x: str) -> str:
    vanishes = b.op("fcmp olt", "d", x, -745.2)  # a product that underflows is very slow on many processors
    x = _at_most(b, b.select("d", vanishes, 0.0, x), 710.0)
    k, _ = _exponent(b, x, 1 / math.log(2))
    half, first = _exponent(b, k, 0.5)  # 2**k itself may be out of range when the result is not
    _, second = _exponent(b, b.op("fsub", "d", k, half), 1.0)
    y = b.op("fmul", "d", b.op("fadd", "d", _small_expm1(b, _reduced(b, x, k)), 1.0), first)
    return b.select("d", vanishes, 0.0, b.op("fmul", "d", y, second))


def _expm1(b: Function, x: str) -> str:
    k, scale = _exponent(b, x, 1 / math.log(2))
    y = b.intrinsic("fmuladd", "d", scale, _small_expm1(b, _reduced(b, x, k)), b.op("fsub", "d", scale, 1.0))
    y = b.intrinsic("copysign", "d", y, x)
    _unless_within(b, x, 700, lambda: b.select("d", _is_within(b, x, 700), y, b.op("fsub", "d", _far_exp(b, x), 1.0)))
    return y


def _tanh(b: Function, x: str) -> str:
    """The addition theorem for |x| = k ln 2 / 2 + r, where the first part has the tanh (2**k - 1) / (2**k + 1).

    tanh(r) = odd / even is Lambert's continued fraction, to six levels. So there is one division in all.
    """
    size = _at_most(b, b.intrinsic("fabs", "d", x), 21.0)
    k, scale = _exponent(b, size, 2 / math.log(2))
    r = _reduced(b, size, k, 0.5)
    z = b.op("fmul", "d", r, r)
    odd = b.intrinsic("fmuladd", "d", b.op("fmul", "d", r, z), _polynomial(b, z, [1260 / 10395, 21 / 10395]), r)
    even = b.intrinsic("fmuladd", "d", z, _polynomial(b, z, [4725 / 10395, 210 / 10395, 1 / 10395]), 1.0)
    less, more = (b.op("fadd", "d", scale, one) for one in (-1.0, 1.0))
    above = b.intrinsic("fmuladd", "d", less, even, b.op("fmul", "d", more, odd))
    below = b.intrinsic("fmuladd", "d", more, even, b.op("fmul", "d", less, odd))
    return b.intrinsic("copysign", "d", b.op("fdiv", "d", above, below), x)


def _log(b: Function, x: str) -> str:
    """With x = 2**k * (1 + f) and s = f / (2 + f): log(1 + f) = 2 atanh(s) = f - s * (f - 2 s**2 / 3 - ...)."""
    tiny = b.op("fcmp olt", "d", x, 2.0**-1022)
    bits = b.bits(b.select("d", tiny, b.op("fmul", "d", x, 2.0**54), x), "d", "i")
    root_half = 0x3FE6A09E667F3BCD
    shifted = b.op("add", "i", bits, (1023 << 52) - root_half)
    mantissa = b.bits(b.op("add", "i", b.op("and", "i", shifted, (1 << 52) - 1), root_half), "i", "d")
    exponent = b.bits(b.op("or", "i", b.op("lshr", "i", shifted, 52), (1023 + 52) << 52), "i", "d")
    k = b.op("fsub", "d", exponent, b.select("d", tiny, 2.0**52 + 1023 + 54, 2.0**52 + 1023))
    f = b.op("fsub", "d", mantissa, 1.0)
    s = b.op("fdiv", "d", f, b.op("fadd", "d", f, 2.0))
    z = b.op("fmul", "d", s, s)
    series = b.op("fmul", "d", z, _polynomial(b, z, [2 / n for n in range(3, 23, 2)]))
    small = b.intrinsic("fmuladd", "d", s, b.op("fsub", "d", series, f), b.op("fmul", "d", k, _LN2_LOW))
    y = b.intrinsic("fmuladd", "d", k, _LN2_HIGH, b.op("fadd", "d", f, small))
    y = b.select("d", b.op("fcmp oeq", "d", x, math.inf), x, y)
    y = b.select("d", b.op("fcmp ult", "d", x, 0.0), math.nan, y)
    return b.select("d", b.op("fcmp oeq", "d", x, 0.0), -math.inf, y)


def _log1p(b: Function, x: str) -> str:
    """log(u) for u = 1 + x, and the first-order term of the rounding error of u."""
    u = b.op("fadd", "d", x, 1.0)
    y = _log(b, u)
    error = b.op("fdiv", "d", b.op("fsub", "d", x, b.op("fsub", "d", u, 1.0)), u)
    return b.intrinsic(
        "copysign", "d", b.select("d", b.op("fcmp ord", "d", error, 0.0), b.op("fadd", "d", y, error), y), x
    )


def _by_lanes(b: Function, name: str, x: str) -> str:
    y = "poison"
    for lane in range(b.width):
        entry = b.shuffle(x, "d", [lane])
        with b.at_width(1):
            entry = b.call(name, "d", entry)
        y = b.emit(f"insertelement {b.type('d')} {y}, double {entry}, i32 {lane}")
    return y


def _sine(name: str, b: Function, x: str) -> str:
    """With x = k pi / 2 + r, it is plus or minus sin(r) or cos(r), by k modulo 4. The C library takes large x."""
    _unless_within(b, x, 2.0**19, lambda: _by_lanes(b, name, x))
    shifted = b.intrinsic("fmuladd", "d", x, 2 / math.pi, _ROUNDER)
    k, r = b.op("fsub", "d", shifted, _ROUNDER), x
    for part in _HALF_PI:
        r = b.intrinsic("fmuladd", "d", k, -part, r)
    z = b.op("fmul", "d", r, r)
    odd, even = ([(-1) ** (n // 2) / math.factorial(n) for n in range(first, 19, 2)] for first in (3, 2))
    sine = b.intrinsic("fmuladd", "d", b.op("fmul", "d", r, z), _polynomial(b, z, odd), r)
    cosine = b.intrinsic("fmuladd", "d", z, _polynomial(b, z, even), 1.0)
    turns = b.op("add", "i", b.bits(shifted, "d", "i"), int(name == "cos"))
    y = b.select("d", b.op("icmp eq", "i", b.op("and", "i", turns, 1), 0), sine, cosine)
    y = b.bits(b.op("xor", "i", b.bits(y, "d", "i"), b.op("shl", "i", b.op("and", "i", turns, 2), 62)), "i", "d")
    return y if name == "cos" else b.select("d", b.op("fcmp oeq", "d", x, 0.0), x, y)


DEFINITIONS: dict[str, Callable[[Function, str], str]] = {
    **{"exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p, "tanh": _tanh},
    **{name: functools.partial(_sine, name) for name in ("sin", "cos")},
}


def library_text() -> str:
    """The functions above, at full width. They are compiled once, and all kernels call them."""
    needs: dict[str, str] = {}
    for name, definition in DEFINITIONS.items():
        b = Function(needs, WIDTH)
        b.lines.append(f"ret {b.type('d')} {definition(b, '%x')}")
        needs[PREFIX + name] = b.text(f"{b.type('d')} @{PREFIX}{name}({b.type('d')} %x)")
    return "\n".join(needs.values())


def on_vector(b: Function, name: str, x: str) -> str:
    width = b.width
    if width == WIDTH:
        return b.call(PREFIX + name, "d", x)
    x = b.shuffle(x, "d", [min(lane, width - 1) for lane in range(WIDTH)])
    with b.at_width(WIDTH):
        return b.shuffle(b.call(PREFIX + name, "d", x), "d", list(range(width)))
