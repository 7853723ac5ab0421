"""exp, log and tanh of a vector of doubles, to about one unit in the last place. The C library has no such forms."""

from __future__ import annotations

import math
from collections.abc import Callable

from .assembly import WIDTH, Function

PREFIX = "chainrules_vector_"
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits of the sum then hold
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)  # its product with an exponent is exact
_LN2_LOW = -4.2009150726810846e-11  # ln 2 - _LN2_HIGH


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


def _exp(b: Function, x: str) -> str:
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


DEFINITIONS: dict[str, Callable[[Function, str], str]] = {"exp": _exp, "log": _log, "log1p": _log1p, "tanh": _tanh}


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
