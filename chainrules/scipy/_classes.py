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


def _mirror_in(stand_in: type, original: Function, name: str, adopt: Function) -> Any:
    @functools.wraps(original, updated=())
    def body(*args: Any, **kwargs: Any) -> Any:
        return adopt(
            original(*(_untraced(x, name) for x in args), **{k: _untraced(x, name) for k, x in kwargs.items()})
        )

    body.__module__, body.__qualname__ = stand_in.__module__, name
    return opaque(body)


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

    def call(*args: Any, **kwargs: Any) -> Any:  # `compile` could not record a call that returns SciPy's object
        return (build if holds_tracer((args, kwargs)) else construct)(*args, **kwargs)

    stand_in = mirror_class(original, call)
    construct = _mirror_in(stand_in, plain, original.__name__, lambda x: x)
    composite_rule(construct)(build)
    type(stand_in).__signature__ = inspect.signature(build)
    methods = {}
    for name in (*_formulas(twin), *others, *(name for name, x in vars(twin).items() if isinstance(x, staticmethod))):
        method = _mirror_in(stand_in, getattr(original, name), f"{original.__name__}.{name}", adopt)
        static = isinstance(inspect.getattr_static(original, name), (staticmethod, classmethod))
        setattr(stand_in, name, staticmethod(method) if static else method)
        if name in others:
            continue
        if static:
            composite_rule(method)(getattr(twin, name))
            register_mirror(getattr(original, name), method)
        else:
            composite_rule(method)(_by_twin(twin, name))
            methods[name] = method
    register_methods(original, methods)
    return stand_in


def _by_twin(twin: type[Twin], name: str) -> Function:
    def definition(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self if isinstance(self, Twin) else twin.of(self), name)(*args, **kwargs)

    definition.__name__ = name
    return definition
