"""Mirrors of classes, such as splines and rotations.

Made from plain data, an object is SciPy's own, in a subclass whose methods are mirrors. Made from traced data, it is a
*twin*: a struct that has those methods as formulas. A mirrored method that meets a tracer asks the object's twin.
"""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass, field
from typing import Any

from .. import composite_rule, primitive
from ._mirrors import Function, mirror_class, opaque, register_methods, register_mirror, unsupported
from ._tracers import holds_tracer, tracers_in


@dataclass(eq=False, repr=False)
class Twin:
    """The public methods of a subclass are those of SciPy's class that have derivatives."""

    like: Any = field(kw_only=True)
    """SciPy's class, for `isinstance`."""

    def __init_subclass__(cls) -> None:
        for name in _formulas(cls):  # so that every engine can call them
            setattr(cls, name, primitive(vars(cls)[name]))

    @classmethod
    def of(cls, theirs: Any) -> Any:
        """The twin of one of SciPy's objects."""
        raise NotImplementedError

    def as_scipys(self) -> Any:
        """SciPy's object, for a twin that holds nothing traced. Only a class that has further methods needs it."""
        raise AttributeError(f"a {self.like.__name__} that was made from traced data can only be called.")

    def __repr__(self) -> str:
        return f"<{self.like.__name__} made from traced data>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "like" or not hasattr(self.like, name):
            raise AttributeError(f"a traced {vars(self).get('like', Twin).__name__} has no attribute {name!r}")
        return getattr(_untraced(self, f"{self.like.__name__}.{name}"), name)


def _formulas(twin: type) -> list[str]:
    methods = (name for name, x in vars(twin).items() if callable(x) and not isinstance(x, staticmethod))
    return [name for name in methods if name in _OPERATORS or not (name.startswith("_") or name in vars(Twin))]


_OPERATORS = ("__call__", "__mul__", "__pow__")


def _untraced(x: Any, call: str) -> Any:
    """`x` as SciPy's code takes it."""
    if not isinstance(x, Twin):
        return [_untraced(part, call) for part in x] if type(x) is list and x and isinstance(x[0], Twin) else x
    if tracers_in(x):
        package = x.like.__module__.removeprefix("scipy.").partition("._")[0]
        raise unsupported(
            f"{package}.{call} with a traced {x.like.__name__}",
            f"There are rules for {', '.join(_formulas(type(x)))}. For a constant, use chainrules.ignore_derivatives.",
        )
    return x.as_scipys()


def _holds_twin(x: Any) -> bool:
    return isinstance(x, Twin) or (type(x) in (list, tuple) and any(map(_holds_twin, x)))


def _member(home: str, name: str, original: Function, definition: Function | None, adopt: Function) -> Function:
    """The mirror of a constructor or a method.

    Its primitive serves plain values and other engines. Tracers go straight to the definition, since `vmap` and
    `compile` need a primitive's result to have one structure, and that of plain values is SciPy's object.
    """

    @functools.wraps(original, updated=())
    def body(*args: Any, **kwargs: Any) -> Any:
        return adopt(
            original(*(_untraced(x, name) for x in args), **{k: _untraced(x, name) for k, x in kwargs.items()})
        )

    body.__module__, body.__qualname__ = home, name
    f = opaque(body)
    if definition is None:
        return f
    composite_rule(f)(definition)

    @functools.wraps(f, updated=())
    def member(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        return (definition if holds_tracer(given) or _holds_twin(given) else f)(*args, **kwargs)

    return member


def mirror_with_twin(
    original: type, twin: type[Twin], build: Function, adopt: Function = lambda x: x, others: tuple[str, ...] = ()
) -> Any:
    """The mirror of a class. `build` takes the arguments of its constructor, and makes a twin.

    The twin's static methods are further constructors. `adopt` puts what SciPy's methods return into the mirror's
    class, where SciPy doesn't do that. `others` are the methods that need this, but have no formula.
    """

    @functools.wraps(original, updated=())
    def plain(*args: Any, **kwargs: Any) -> Any:
        return type.__call__(stand_in, *args, **kwargs)

    stand_in = mirror_class(original, lambda *args, **kwargs: construct(*args, **kwargs))
    construct = _member(stand_in.__module__, original.__name__, plain, build, adopt)
    type(stand_in).__signature__ = inspect.signature(build)
    methods = {name: _by_twin(twin, name) for name in _formulas(twin)}
    constructors = {name: getattr(twin, name) for name, x in vars(twin).items() if isinstance(x, staticmethod)}
    for name, definition in {**methods, **constructors, **dict.fromkeys(others)}.items():
        member = _member(stand_in.__module__, f"{original.__name__}.{name}", getattr(original, name), definition, adopt)
        static = isinstance(inspect.getattr_static(original, name), (staticmethod, classmethod))
        setattr(stand_in, name, staticmethod(member) if static else member)
        if name in constructors:
            register_mirror(getattr(original, name), member)
    register_methods(original, {name: getattr(stand_in, name) for name in methods})
    return stand_in


def _by_twin(twin: type[Twin], name: str) -> Function:
    def definition(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self if isinstance(self, Twin) else twin.of(self), name)(*args, **kwargs)

    definition.__name__ = name
    return definition
