"""NumPy's elementwise functions in LLVM IR, with the same results for infinities and NaNs."""

from __future__ import annotations

import math
from collections.abc import Callable

from .assembly import Function
from .vector_math import DEFINITIONS, on_vector

Instruction = Callable[..., str]

_C_NAMES = {
    **{name: name for name in ("tan", "sinh", "cosh", "exp2", "log2", "log10", "cbrt", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"power": "pow", "float_power": "pow", "fmod": "fmod"},
}
ONE_AT_A_TIME = frozenset({*_C_NAMES, "remainder", "floor_divide", "logaddexp2"})
"""Functions that the C library computes, and that have no vector form here."""
C_FUNCTIONS = (*_C_NAMES.values(), *DEFINITIONS)

# The predicates for floats, integers and booleans.
COMPARISONS = {
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
    "greater": ("ogt", "sgt", "ugt"),
    "greater_equal": ("oge", "sge", "uge"),
}
_TESTS = ("isnan", "isinf", "isfinite")
LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
ON_OWN_DTYPE = frozenset((*COMPARISONS, *_TESTS))
"""Functions that compute in the dtype of their operands, and give booleans."""


def _simple(name: str, *constants: float) -> Instruction:
    return lambda b, code, *operands: b.op(name, code, *operands, *constants)


def _intrinsic(name: str) -> Instruction:
    return lambda b, code, *operands: b.intrinsic(name, code, *operands)


def _in_double(name: str) -> Instruction:
    def compute(b: Function, code: str, *operands: str) -> str:
        wide = [b.cast(x, code, "d") for x in operands]
        return b.cast(b.call(name, "d", *wide) if b.width == 1 else on_vector(b, name, *wide), "d", code)

    return compute


def _strong_multiply(b: Function, code: str, x: str, y: str) -> str:
    zero = b.op("or", "b", b.op("fcmp oeq", code, x, 0), b.op("fcmp oeq", code, y, 0))
    return b.select(code, zero, 0, b.op("fmul", code, x, y))


def _extreme(predicate: str, nan_wins: bool) -> Instruction:
    def choose(b: Function, code: str, x: str, y: str) -> str:
        nan = b.op("fcmp uno", code, x if nan_wins else y, 0)
        return b.select(code, nan, x, b.select(code, b.op(f"fcmp {predicate}", code, x, y), x, y))

    return choose


def _sign(b: Function, code: str, x: str) -> str:
    other = b.select(code, b.op("fcmp oeq", code, x, 0), 0, x)
    return b.select(code, b.op("fcmp one", code, x, 0), b.intrinsic("copysign", code, 1, x), other)


def _logaddexp(b: Function, code: str, x: str, y: str) -> str:
    gap = b.op("fneg", code, b.intrinsic("fabs", code, b.op("fsub", code, x, y)))
    excess = _FLOAT["log1p"](b, code, _FLOAT["exp"](b, code, gap))
    excess = b.select(code, b.op("fcmp oeq", code, x, y), b.cast(b.number(math.log(2)), "d", code), excess)
    return b.op("fadd", code, b.select(code, b.op("fcmp ogt", code, x, y), x, y), excess)


def _logaddexp2(b: Function, code: str, x: str, y: str) -> str:
    gap = b.op("fneg", code, b.intrinsic("fabs", code, b.op("fsub", code, x, y)))
    excess = _scaled(1 / math.log(2))(b, code, _FLOAT["log1p"](b, code, _FLOAT["exp2"](b, code, gap)))
    excess = b.select(code, b.op("fcmp oeq", code, x, y), 1, excess)
    return b.op("fadd", code, b.select(code, b.op("fcmp ogt", code, x, y), x, y), excess)


def _scaled(factor: float) -> Instruction:
    return lambda b, code, x: b.op("fmul", code, x, b.cast(b.number(factor), "d", code))


def _wrong_sign(b: Function, code: str, rest: str, y: str) -> str:
    """Whether C's remainder `rest` of a division by `y` lies on the other side of 0 from Python's."""
    signs = b.op("xor", "b", b.op("fcmp olt", code, rest, 0), b.op("fcmp olt", code, y, 0))
    return b.op("and", "b", b.op("fcmp one", code, rest, 0), signs)


def _remainder(b: Function, code: str, x: str, y: str) -> str:
    rest = _FLOAT["fmod"](b, code, x, y)
    moved = b.select(code, _wrong_sign(b, code, rest, y), b.op("fadd", code, rest, y), rest)
    return b.intrinsic("copysign", code, moved, y)


def _floor_divide(b: Function, code: str, x: str, y: str) -> str:
    rest, plain = _FLOAT["fmod"](b, code, x, y), b.op("fdiv", code, x, y)
    whole = b.op("fdiv", code, b.op("fsub", code, x, rest), y)
    whole = b.select(code, _wrong_sign(b, code, rest, y), b.op("fsub", code, whole, 1), whole)
    lower = b.intrinsic("floor", code, whole)
    whole = b.select(
        code, b.op("fcmp ogt", code, b.op("fsub", code, whole, lower), 0.5), b.op("fadd", code, lower, 1), lower
    )
    return b.select(code, b.op("fcmp oeq", code, y, 0), plain, b.intrinsic("copysign", code, whole, plain))


def _integer_remainder(b: Function, code: str, x: str, y: str) -> str:
    """By a positive divisor, as is `_integer_quotient`."""
    rest = b.op("srem", code, x, y)
    return b.select(code, b.op("icmp slt", code, rest, 0), b.op("add", code, rest, y), rest)


def _integer_quotient(b: Function, code: str, x: str, y: str) -> str:
    below = b.cast(b.op("icmp slt", code, b.op("srem", code, x, y), 0), "b", code)
    return b.op("sub", code, b.op("sdiv", code, x, y), below)


def _heaviside(b: Function, code: str, x: str, at_zero: str) -> str:
    step = b.select(code, b.op("fcmp ogt", code, x, 0), 1, b.select(code, b.op("fcmp olt", code, x, 0), 0, x))
    return b.select(code, b.op("fcmp oeq", code, x, 0), at_zero, step)


def _expit(b: Function, code: str, x: str) -> str:
    return b.op("fdiv", code, 1, b.op("fadd", code, _FLOAT["exp"](b, code, b.op("fneg", code, x)), 1))


def _same(b: Function, code: str, *operands: str) -> str:
    return operands[0]


def _square(b: Function, code: str, x: str) -> str:
    return b.op("fmul", code, x, x)


_ANY: dict[str, Instruction] = {
    **dict.fromkeys(("copy", "positive", "conjugate"), _same),
    "where": Function.select,
}
_FLOAT: dict[str, Instruction] = {
    **{"add": _simple("fadd"), "subtract": _simple("fsub"), "multiply": _simple("fmul"), "divide": _simple("fdiv")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fabs")},
    **{name: _in_double(_C_NAMES.get(name, name)) for name in (*_C_NAMES, *DEFINITIONS)},
    **{name: _simple(f"fcmp {predicates[0]}") for name, predicates in COMPARISONS.items()},
    **{"maximum": _extreme("ogt", True), "minimum": _extreme("olt", True)},
    **{"fmax": _extreme("ogt", False), "fmin": _extreme("olt", False)},
    **{"negative": _simple("fneg"), "absolute": _intrinsic("fabs"), "isnan": _simple("fcmp uno", 0)},
    "strong_multiply": _strong_multiply,
    **{"logaddexp": _logaddexp, "logaddexp2": _logaddexp2, "heaviside": _heaviside},
    **{"remainder": _remainder, "floor_divide": _floor_divide},
    **dict.fromkeys(("deg2rad", "radians"), _scaled(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaled(180 / math.pi)),
    "sign": _sign,
    "expit": _expit,
    "square": _square,
    "cube": lambda b, code, x: b.op("fmul", code, _square(b, code, x), x),
    "fourth_power": lambda b, code, x: _square(b, code, _square(b, code, x)),
    "reciprocal": lambda b, code, x: b.op("fdiv", code, 1, x),
    "isinf": lambda b, code, x: b.op("fcmp oeq", code, b.intrinsic("fabs", code, x), math.inf),
    "isfinite": lambda b, code, x: b.op("fcmp olt", code, b.intrinsic("fabs", code, x), math.inf),
}
_INTEGER: dict[str, Instruction] = {
    **{"add": _simple("add"), "subtract": _simple("sub"), "multiply": _simple("mul"), "negative": _simple("mul", -1)},
    **{name: _simple(f"icmp {predicates[1]}") for name, predicates in COMPARISONS.items()},
    **{"remainder": _integer_remainder, "floor_divide": _integer_quotient},
    "maximum": lambda b, code, x, y: b.select(code, b.op("icmp sgt", code, x, y), x, y),
    "minimum": lambda b, code, x, y: b.select(code, b.op("icmp slt", code, x, y), x, y),
}
_BOOLEAN: dict[str, Instruction] = {
    **dict.fromkeys(("logical_and", "bitwise_and", "multiply", "minimum"), _simple("and")),
    **dict.fromkeys(("logical_or", "bitwise_or", "add", "maximum"), _simple("or")),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _simple("xor")),
    **dict.fromkeys(("logical_not", "invert"), _simple("xor", 1)),
    **{name: _simple(f"icmp {predicates[2]}") for name, predicates in COMPARISONS.items()},
}
INSTRUCTIONS = {code: {**_ANY, **table} for code, table in zip("dfib", (_FLOAT, _FLOAT, _INTEGER, _BOOLEAN))}
"""By the code of the dtype to compute in, then by name: a function of `(function, code, *operands)`."""


def supports(name: str, code: str) -> bool:
    return name in INSTRUCTIONS.get(code, ())
