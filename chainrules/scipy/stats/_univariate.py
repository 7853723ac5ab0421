"""The methods of a distribution on the line, from the formulas of its standard form.

This file handles what they all share: location and scale, the values outside the support, and NaN for bad parameters.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from ... import as_array, ignore_derivatives
from .._mirrors import Array, Function, unsupported
from .._values import known_false, replaced
from ._distribution import Distribution, mirror_frozen

LINE, HALF_LINE, UNIT_INTERVAL = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)

# For each method, its values below and above the support.
_OUTSIDE = {
    **dict.fromkeys(("pdf", "pmf"), (0.0, 0.0)),
    **dict.fromkeys(("logpdf", "logpmf"), (-np.inf, -np.inf)),
    **{"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)},
}


def as_float64(x: Any) -> Array:
    """`x` in float64, in which SciPy's distributions compute."""
    if type(x) in (int, float):
        return np.float64(x)
    x = as_array(x)
    if getattr(x, "dtype", np.dtype(type(x))).kind == "c":
        raise TypeError("a distribution's arguments must be real, not complex.")
    return x if getattr(x, "ndim", 0) and x.dtype == np.float64 else x * np.float64(1)


def _is_constant(x: Array, value: float) -> bool:
    return type(x) is np.float64 and bool(x == value)


def _nan_unless(y: Array, valid: Array) -> Array:
    """NaN for bad parameters: by a product, so that the derivative is NaN too."""
    y = y if known_false(~valid) else y * np.where(valid, 1.0, np.nan)
    return y if y.ndim else y[()]


def _log_of(p: Function, complement: Function) -> Function:
    """log(p), by way of its complement 1 - p where p is large."""

    def logarithm(*args: Array) -> Array:
        value = p(*args)
        large = value > 0.5
        return np.log(value) if known_false(large) else np.where(large, np.log1p(-complement(*args)), np.log(value))

    return logarithm


def _completed(given: dict[str, Function], symmetric: bool) -> dict[str, Function]:
    """The formulas, with those that follow from them."""
    found: dict[str, Function] = {}
    if symmetric:
        found.update(sf=lambda z, *s: found["cdf"](-z, *s), logsf=lambda z, *s: found["logcdf"](-z, *s))
        found.update(isf=lambda q, *s: -found["ppf"](q, *s))
    for name in ("pdf", "pmf", "cdf", "sf"):
        if f"log{name}" in given:
            found[name] = lambda *args, log=given[f"log{name}"]: np.exp(log(*args))
    for name, other in (("cdf", "sf"), ("sf", "cdf")):
        if f"log{other}" in given and name not in found:
            found[name] = lambda *args, log=given[f"log{other}"]: -np.expm1(log(*args))
    found.update(given)
    for name, other in (("cdf", "sf"), ("sf", "cdf")):
        if name in found and other in found:
            found.setdefault(f"log{name}", _log_of(found[name], found[other]))
    return found


class _StandardForm:
    """A distribution's formulas for location 0 and scale 1, and the methods that are defined by them."""

    def __init__(self, name: str, support: Any, valid: Function | None, formulas: dict[str, Function]) -> None:
        self.name, self.original, self.support, self.formulas = name, getattr(scipy.stats, name), support, formulas
        self.valid = valid or (lambda *shapes: functools.reduce(operator.and_, (s > 0 for s in shapes), np.True_))
        self.discrete = isinstance(self.original, scipy.stats.rv_discrete)
        shapes = (self.original.shapes or "").replace(",", " ").split()
        defaults: dict[str, Any] = dict.fromkeys(shapes, inspect.Parameter.empty)
        defaults.update({"loc": 0} if self.discrete else {"loc": 0, "scale": 1})
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in defaults.items()])

    def parse(self, args: Sequence[Any], kwds: dict[str, Any]) -> tuple[list[Array], Array, Array, Array]:
        """The shapes, the location, the scale, and where they are valid."""
        try:
            bound = self.signature.bind(*args, **kwds)
        except TypeError as error:
            raise TypeError(f"the parameters of scipy.stats.{self.name} are {self.signature}: {error}.") from None
        bound.apply_defaults()
        *shapes, loc, scale = map(as_float64, (*bound.args, 1) if self.discrete else bound.args)
        return shapes, loc, scale, self.valid(*shapes) & (scale > 0)

    def support_ends(self, shapes: Sequence[Array]) -> Any:
        return self.support(*shapes) if callable(self.support) else self.support

    def formula(self, method: str) -> Function:
        if method not in self.formulas:
            raise unsupported(f"stats.{self.name}.{method}", f"There are formulas for {', '.join(self.formulas)}.")
        return self.formulas[method]

    def at_point(self, method: str, x: Array, /, *args: Any, **kwds: Any) -> Array:
        shapes, loc, scale, valid = self.parse(args, kwds)
        (low, high), (below, above) = self.support_ends(shapes), _OUTSIDE[method]
        z = as_float64(x) if _is_constant(loc, 0) else as_float64(x) - loc
        if method.endswith("pmf"):
            z = ignore_derivatives(z)
            outside = (z < low) | (z > high) | (np.floor(z) < z) | np.isinf(z)
            return _nan_unless(replaced(self.formula(method)(z, *shapes), outside, below), valid & (z == z))
        z = np.floor(ignore_derivatives(z)) if self.discrete else z if _is_constant(scale, 1) else z / scale
        y = self.formula(method)(z, *shapes)
        if method.endswith("pdf"):
            y = y / scale if method == "pdf" else y - np.log(scale)
            outside = np.isinf(z) if self.support is LINE else (z < low) | (z > high) | np.isinf(z)
            return _nan_unless(replaced(y, outside, below), valid)
        return _nan_unless(
            replaced(replaced(y, z < low if self.discrete else z <= low, below), z >= high, above), valid
        )

    def quantile(self, method: str, q: Array, /, *args: Any, **kwds: Any) -> Array:
        if self.discrete:  # a step function
            return getattr(self.original, method)(*ignore_derivatives((q, *args)), **ignore_derivatives(kwds))
        shapes, loc, scale, valid = self.parse(args, kwds)
        q = as_float64(q)
        z = self.formula(method)(q, *shapes)
        for level, end in zip((0, 1) if method == "ppf" else (1, 0), self.support_ends(shapes)):
            missed = (q == level) & (z != end)
            if not known_false(missed):  # if only by rounding, the formula still gives the derivatives
                gap = ignore_derivatives(end - z)
                z = np.where(missed, np.where(np.abs(gap) < 1e-9, z + gap, end), z)
        return _nan_unless(z * scale + loc, valid & (q >= 0) & (q <= 1))

    def summary(self, method: str, /, *args: Any, **kwds: Any) -> Array:
        if method == "median":
            return self.quantile("ppf", 0.5, *args, **kwds)
        shapes, loc, scale, valid = self.parse(args, kwds)
        y = self.formula("var" if method == "std" else method)(*shapes)
        if method == "mean":
            y = y * scale + loc
        elif method == "entropy":
            y = y + np.log(scale)
        else:
            y = y * scale**2 if method == "var" else np.sqrt(y) * scale
        shape = np.broadcast_shapes(np.shape(loc), np.shape(valid))
        return _nan_unless(y if np.shape(y) == shape else y + np.zeros(shape), valid)

    def interval(self, method: str, confidence: Array, /, *args: Any, **kwds: Any) -> tuple[Array, Array]:
        confidence = as_float64(confidence)
        if np.any((confidence < 0) | (confidence > 1)):
            raise ValueError("the confidence of an interval must be between 0 and 1.")
        low, high = (self.quantile("ppf", (1 + sign * confidence) / 2, *args, **kwds) for sign in (-1, 1))
        return low, high

    def definition(self, method: str) -> Function:
        kinds: dict[str, Function] = {"ppf": self.quantile, "isf": self.quantile, "interval": self.interval}
        compute = self.at_point if method in _OUTSIDE else kinds.get(method, self.summary)

        def define(*args: Any, **kwds: Any) -> Array:
            with np.errstate(all="ignore"):  # formulas are evaluated outside the support too
                return compute(method, *args, **kwds)

        define.__name__ = f"{self.name}.{method}"
        return define


def univariate(
    name: str, support: Any, valid: Function | None = None, symmetric: bool = False, **formulas: Function
) -> Any:
    """The mirror of `scipy.stats.<name>`, from `method=lambda z, *shapes: ...` for location 0 and scale 1.

    `support` is its two ends, or a function of the shapes that gives them. `valid(*shapes)` is true of good
    parameters; by default those are the positive ones. `mean`, `var` and `entropy` take only the shapes.
    """
    form = _StandardForm(name, support, valid, _completed(formulas, symmetric))
    density = "pmf" if form.discrete else "pdf"
    methods = (density, f"log{density}", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
    summaries = ("mean", "var", "std", "median", "entropy", "interval")
    return Distribution(name, form.original, {method: form.definition(method) for method in methods + summaries})


def _parts(frozen: Any) -> tuple[Any, Any, Any]:
    """SciPy freezes a copy of the distribution, so the original is found by its name."""
    original = getattr(scipy.stats, frozen.dist.name, None)
    return original if type(original) is type(frozen.dist) else None, frozen.args, frozen.kwds


mirror_frozen(scipy.stats.norm(), _parts)
mirror_frozen(scipy.stats.poisson(1), _parts)
