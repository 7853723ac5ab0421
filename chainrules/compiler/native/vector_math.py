"""Functions of a vector of doubles, to one or two units in the last place. The C library has no such forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .assembly import WIDTH, Function

PREFIX = "chainrules_vector_"
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits of the sum then hold
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)  # its product with an exponent is exact
_LN2_LOW = -4.2009150726810846e-11  # ln 2 - _LN2_HIGH
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
"""Its sum is pi / 2. The products of all parts but the last with a whole number below 2**20 are exact."""


def _polynomial(b: Function, x: str, coefficients: list[float]) -> str:
    """Estrin's scheme, whose chain of dependent operations is short. The lowest power comes first."""
    terms: list[str | float] = list(coefficients)
    while len(terms) > 1:
        pairs = [b.intrinsic("fmuladd", "d", high, x, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], b.op("fmul", "d", x, x)
    return str(terms[0])


def _clamped(b: Function, x: str, low: float, high: float) -> str:
    x = b.select("d", b.op("fcmp olt", "d", x, low), low, x)
    return b.select("d", b.op("fcmp ogt", "d", x, high), high, x)


def _whole(b: Function, x: str, factor: float) -> str:
    return b.op("fsub", "d", b.intrinsic("fmuladd", "d", x, factor, _ROUNDER), _ROUNDER)


def _power_of_two(b: Function, k: str) -> str:
    return b.bits(b.op("shl", "i", b.bits(b.op("fadd", "d", k, _ROUNDER + 1023), "d", "i"), 52), "i", "d")


def _reduced(b: Function, x: str) -> tuple[str, str]:
    """k and p such that exp(x) = 2**k * (1 + p), with p from Taylor's series at x - k ln 2."""
    k = _whole(b, x, 1 / math.log(2))
    r = b.intrinsic("fmuladd", "d", k, -_LN2_LOW, b.intrinsic("fmuladd", "d", k, -_LN2_HIGH, x))
    rest = _polynomial(b, r, [1 / math.factorial(n) for n in range(2, 14)])
    return k, b.intrinsic("fmuladd", "d", b.op("fmul", "d", r, r), rest, r)


def _unless_within(b: Function, x: str, limit: float, far: Callable[[], str]) -> None:
    """Return what `far` computes if a lane of `x` lies beyond the limit. What follows is for the ordinary case."""
    inside = b.op("fcmp olt", "d", b.intrinsic("fabs", "d", x), limit)
    lanes = b.emit(f"bitcast {b.type('b')} {inside} to i{b.width}")
    every = b.emit(f"icmp eq i{b.width} {lanes}, -1")
    b.lines.append(f"br i1 {every}, label %near, label %far\nfar:")
    b.lines.append(f"ret {b.type('d')} {far()}\nnear:")


def _exp(b: Function, x: str) -> str:
    _unless_within(b, x, 700, lambda: _far_exp(b, x))
    k, p = _reduced(b, x)
    scale = _power_of_two(b, k)
    return b.intrinsic("fmuladd", "d", scale, p, scale)


def _far_exp(b: Function, x: str) -> str:
    vanishes = b.op("fcmp olt", "d", x, -745.2)  # a product that underflows is very slow on many processors
    k, p = _reduced(b, _clamped(b, b.select("d", vanishes, 0.0, x), -746.0, 710.0))
    half = _whole(b, k, 0.5)  # 2**k itself may be out of range when the result is not
    y = b.op("fmul", "d", b.op("fadd", "d", p, 1.0), _power_of_two(b, half))
    return b.select("d", vanishes, 0.0, b.op("fmul", "d", y, _power_of_two(b, b.op("fsub", "d", k, half))))


def _tanh(b: Function, x: str) -> str:
    """e / (e + 2) with e = expm1(2 |x|)."""
    k, p = _reduced(b, _clamped(b, b.op("fmul", "d", b.intrinsic("fabs", "d", x), 2.0), 0.0, 42.0))
    scale = _power_of_two(b, k)
    e = b.intrinsic("fmuladd", "d", scale, p, b.op("fsub", "d", scale, 1.0))
    return b.intrinsic("copysign", "d", b.op("fdiv", "d", e, b.op("fadd", "d", e, 2.0)), x)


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
    **{"exp": _exp, "log": _log, "log1p": _log1p, "tanh": _tanh},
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
