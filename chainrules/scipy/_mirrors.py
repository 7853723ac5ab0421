"""Mirrors: primitives that stand in for those of SciPy's functions that no engine can intercept."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from .. import NoRuleError, Tracer, composite_rule, non_differentiable, primitive
from ._tracers import holds_tracer, underlying

Array = Any
Function = Callable[..., Any]

# By id, with the original kept alive: a lookup may be given anything, hashable or not.
_MIRRORS: dict[int, tuple[Any, Any]] = {}
_CONVERTERS: dict[type, Function] = {}
_METHODS: dict[type, dict[str, Function]] = {}


def opaque(body: Function) -> Any:
    """A primitive whose body is never traced: where no rule matches, a call with tracers is an error."""

    @functools.wraps(body)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if holds_tracer(args) or (kwargs and holds_tracer(kwargs)):
            shown = ", ".join(type(x).__name__ for x in args if not isinstance(x, Tracer))
            raise NoRuleError(
                f"no derivative for SciPy's {body.__name__.lstrip('_')} with these arguments ({shown or 'traced'}), "
                "and SciPy's own code can't be traced.\nPass plain ndarrays, or register a rule for these types."
            )
        return body(*args, **kwargs)

    return primitive(guarded)


def opaque_constant(body: Function) -> Any:
    """An opaque primitive that gets plain values, and whose result has no derivative: pivots, signs, or a check."""
    f = opaque(body)
    non_differentiable(f)
    return f


def register_mirror(original: Any, stand_in: Any) -> None:
    """Have `mirror_of(original)` give `stand_in`."""
    _MIRRORS[id(original)] = original, stand_in


def register_converter(cls: type, convert: Function) -> None:
    """Have `mirror_of(x)` give `convert(x)` for the instances of one of SciPy's classes."""
    _CONVERTERS[cls] = convert


def register_methods(cls: type, methods: dict[str, Function]) -> None:
    """Have `mirror_of` give these methods, by name, for those of the instances of one of SciPy's classes."""
    _METHODS[cls] = methods


def mirror(original: Function) -> Any:
    """A primitive with the name, signature and docstring of SciPy's function, which it calls on plain values.

    The caller gives it a rule, and exports it from the mirror of the subpackage.
    """
    stand_in = opaque(original)
    stand_in.__module__ = _home(original) or __name__
    register_mirror(original, stand_in)
    return stand_in


def mirrored(original: Function) -> Callable[[Function], Any]:
    """Decorate a definition of SciPy's function by functions that have rules. The result is its mirror."""

    def decorate(definition: Function) -> Any:
        stand_in = mirror(original)
        composite_rule(stand_in)(definition)
        return stand_in

    return decorate


def mirror_class(original: type, construct: Function) -> Any:
    """A class that acts as SciPy's in `isinstance` and as a base class, but whose call runs `construct`."""

    class Mirror(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, x: Any) -> bool:
            return issubclass(vars(x)["like"] if hasattr(type(x), "as_scipys") else type(underlying(x)), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            return (original if cls is stand_in else cls) in other.__mro__

    stand_in = Mirror(original.__name__, (original,), {"__module__": _home(original), "__doc__": original.__doc__})
    register_mirror(original, stand_in)
    return stand_in


def unsupported(call: str, fix: str) -> NoRuleError:
    """The error for an option of SciPy's that has no derivative here."""
    return NoRuleError(f"no derivative for scipy.{call}.\n{fix}")


def fall_through(name: str, theirs: ModuleType) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for the module `name`. A missing name is a submodule of ours, or else SciPy's."""

    def attribute(key: str) -> Any:
        if key.startswith("__") and key not in ("__all__", "__version__"):
            raise AttributeError(f"module {name!r} has no attribute {key!r}")
        if "__path__" in vars(sys.modules[name]) and key.isidentifier() and importlib.util.find_spec(f"{name}.{key}"):
            return importlib.import_module(f"{name}.{key}")
        return getattr(theirs, key)

    return attribute, lambda: sorted({*dir(theirs), *vars(sys.modules[name])})


def _home(original: Any) -> str | None:
    """The name of our module for the public subpackage in which SciPy defines `original`."""
    path = original.__name__ if isinstance(original, ModuleType) else getattr(original, "__module__", None)
    if not isinstance(path, str) or path.partition(".")[0] != "scipy":
        return None
    return f"chainrules.{path.partition('._')[0]}"


def mirror_of(original: Any) -> Any:
    """The mirror of one of SciPy's modules, functions, distributions or their methods. None if there is none."""
    if isinstance(original, MethodType):
        owner = mirror_of(original.__self__)  # which also loads the mirror of its subpackage
        for cls in type(original.__self__).__mro__:
            if original.__name__ in _METHODS.get(cls, ()):
                return MethodType(_METHODS[cls][original.__name__], original.__self__)
        found = None if owner is None else getattr(owner, original.__name__, None)
        return None if found == original else found
    home = _home(original)
    if home is None:
        return None
    try:
        module = importlib.import_module(home)
    except ModuleNotFoundError:
        return None
    if isinstance(original, ModuleType):
        return module if home == f"chainrules.{original.__name__}" else None
    if id(original) in _MIRRORS:
        return _MIRRORS[id(original)][1]
    convert = _CONVERTERS.get(type(original))
    return convert(original) if convert else None
