"""Mirrors of distributions: objects whose methods are mirrors, and which can be frozen at traced parameters."""

from __future__ import annotations

import functools
import inspect
import numbers
from typing import Any

import numpy as np

from ... import Tracer, composite_rule, register_struct
from .._mirrors import Function, mirror_of, opaque, register_converter, register_mirror, unsupported
from .._tracers import holds_tracer


class Distribution:
    """Stands for one of SciPy's distributions. Attributes other than the mirrored methods are SciPy's."""

    def __init__(self, name: str, original: Any, definitions: dict[str, Function]) -> None:
        self._name, self._original, self._methods = name, original, frozenset(definitions)
        self.__doc__, self.__module__, self.__qualname__ = original.__doc__, __package__, name
        for method, definition in definitions.items():
            stand_in = opaque(getattr(original, method))
            stand_in.__module__, stand_in.__qualname__ = __package__, f"{name}.{method}"
            composite_rule(stand_in)(definition)
            setattr(self, method, stand_in)
        register_mirror(original, self)

    def __call__(self, *args: Any, **kwds: Any) -> Frozen:
        frozen = Frozen(self, args, kwds)
        if _is_plain((args, *kwds.values())):
            frozen._scipys()  # SciPy reports bad parameters now
        return frozen

    freeze = __call__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_original":
            raise AttributeError(name)
        return getattr(self._original, name)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<mirror of scipy.stats.{self._name}>"


def _is_plain(x: Any) -> bool:
    """Whether `x` holds only plain numbers and arrays: no tracer, and no array of another engine."""
    if isinstance(x, (list, tuple)):
        return all(map(_is_plain, x))
    if isinstance(x, np.ndarray):
        return not holds_tracer(x)
    known = (
        x is None
        or isinstance(x, numbers.Number)
        or type(x).__module__.partition(".")[0] in ("numpy", "scipy", "pandas")
    )
    return known and not isinstance(x, Tracer)


class Frozen:
    """A distribution with its parameters, which may be traced. With plain values it is SciPy's frozen distribution."""

    def __init__(self, distribution: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self._distribution, self.args, self.kwds = distribution, args, kwds
        self._cache: Any = None

    def _scipys(self) -> Any:
        """SciPy's frozen distribution with these parameters."""
        # An engine rebuilds this object with other parameters, so the cache notes those that it was made from.
        if self._cache is None or self._cache[0] is not self.args or self._cache[1] is not self.kwds:
            self._cache = self.args, self.kwds, self._distribution._original(*self.args, **self.kwds)
        return self._cache[2]

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if _is_plain((args, self.args, *kwargs.values(), *self.kwds.values())):
            return getattr(self._scipys(), method)(*args, **kwargs)
        stand_in = getattr(self._distribution, method)
        own = inspect.signature(stand_in).parameters
        if kwargs:  # the point itself was given by name
            if args or list(kwargs) != list(own)[:1]:
                raise TypeError(f"a frozen distribution's {method} got the unexpected keywords {list(kwargs)}.")
            args = tuple(kwargs.values())
        if "args" in own:  # a univariate method, which takes the parameters as the distribution does
            return stand_in(*args, *self.args, **self.kwds)
        given = inspect.signature(self._distribution._original.__call__).bind(*self.args, **self.kwds).arguments
        given.pop("seed", None)
        if "allow_singular" not in own and given.pop("allow_singular", False):
            raise unsupported(f"stats.{stand_in.__qualname__} with allow_singular=True", "Leave that option out.")
        return stand_in(*args, **given)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._distribution._methods:
            return functools.partial(Frozen._call, self, name)
        if not _is_plain((self.args, *self.kwds.values())):
            if name not in inspect.signature(self._distribution._original.__call__).parameters:
                getattr(self._distribution, name)  # an unknown name is an AttributeError
            raise unsupported(
                f"stats.{self._distribution._name}(...).{name} with traced parameters",
                f"Use one of {', '.join(sorted(self._distribution._methods))}, or chainrules.ignore_derivatives.",
            )
        return getattr(self._scipys(), name)

    def __repr__(self) -> str:
        shown = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.kwds.items())]
        return f"{self._distribution._name}({', '.join(shown)})"


register_struct(Frozen, ["args", "kwds"])


def mirror_frozen(example: Any, parts: Function) -> None:
    """Have `mirror_of` convert SciPy's frozen distributions like `example`. `parts` gives (original, args, kwds)."""

    def convert(theirs: Any) -> Frozen | None:
        original, args, kwds = parts(theirs)
        distribution = mirror_of(original)
        if distribution is None:
            return None
        frozen = Frozen(distribution, args, kwds)
        frozen._cache = args, kwds, theirs
        return frozen

    register_converter(type(example), convert)
