"""Cases of about n elements for the elementwise rules."""

import numpy as np

OF_ONE = """positive negative reciprocal square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin
arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg absolute fabs sinc i0 modf frexp nan_to_num unwrap"""
OF_TWO = """add subtract multiply divide power float_power remainder fmod divmod hypot arctan2 logaddexp logaddexp2
maximum minimum fmax fmin copysign nextafter"""
OF_COMPLEX = "conjugate real imag absolute sign angle"


def fractions(n, rng):
    return rng.uniform(0.1, 0.9, n)


def of(f, count=1):
    return lambda n, rng: (f, [fractions(n, rng) for _ in range(count)])


def of_complex(f):
    return lambda n, rng: (f, [fractions(n, rng) + 1j * fractions(n, rng)])


CASES = {
    **{name: of(getattr(np, name)) for name in OF_ONE.split()},
    **{name: of(getattr(np, name), 2) for name in OF_TWO.split()},
    **{f"{name}, complex": of_complex(getattr(np, name)) for name in OF_COMPLEX.split()},
    **{f"x ** {exponent}": of(lambda x, exponent=exponent: x**exponent) for exponent in (2, 3, 0.5, -1, 2.7)},
    "arccosh": lambda n, rng: (np.arccosh, [1 + fractions(n, rng)]),
    "ldexp": lambda n, rng: (np.ldexp, [fractions(n, rng), rng.integers(-3, 3, n)]),
    "maximum with 0": of(lambda x: np.maximum(x - 0.5, 0)),
    "where": lambda n, rng: (np.where, [fractions(n, rng) < 0.5, fractions(n, rng), fractions(n, rng)]),
    "clip": of(lambda x: np.clip(x, 0.3, 0.7)),
    "select": of(lambda a, b: np.select([a < 0.3, b < 0.5], [a, b]), 2),
    "piecewise": of(lambda x: np.piecewise(x, [x < 0.5], [np.sin, np.cos])),
    "emath.sqrt": of(lambda x: np.emath.sqrt(x - 0.5)),
}
