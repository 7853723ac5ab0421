"""Lining up the arguments of a call, however it was spelt, with the parameters of a rule."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .aliases import Arguments, Function, Keywords, Value

signature: Callable[[Function], inspect.Signature] = inspect.signature
if sys.version_info >= (3, 14):  # it would evaluate annotations, which may name what only a type checker imports
    from annotationlib import Format

    signature = functools.partial(inspect.signature, annotation_format=Format.STRING)


class Parameters(NamedTuple):
    """A function's signature, as far as laying out a call needs it."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}
    more_positional: bool = True
    more_keywords: bool = True
    positional_only: int = 0


def read_parameters(f: Function, skip: int = 0) -> Parameters:
    """The parameters of `f` after its first `skip`. Compiled functions that don't tell theirs accept anything."""
    try:
        found = list(signature(f).parameters.values())
    except (TypeError, ValueError):
        return Parameters()
    kinds = [p.kind for p in found]
    kind = inspect.Parameter
    return Parameters(
        tuple(p.name for p in found if p.kind in (kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD))[skip:],
        tuple(p.name for p in found if p.kind is kind.KEYWORD_ONLY),
        {p.name: p.default for p in found if p.default is not p.empty},
        kind.VAR_POSITIONAL in kinds,
        kind.VAR_KEYWORD in kinds,
        max(kinds.count(kind.POSITIONAL_ONLY) - skip, 0),
    )


# Older NumPys don't tell the signatures of their compiled functions.
_COMPILED = {
    np.dot: read_parameters(lambda a, b, out=None: None),
    np.concatenate: read_parameters(lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None),
    np.copyto: read_parameters(lambda dst, src, casting="same_kind", where=True: None),
    np.bincount: read_parameters(lambda x, /, weights=None, minlength=0: None),
}


@functools.lru_cache(maxsize=2048)
def parameters_of(f: Function) -> Parameters:
    if isinstance(f, np.ufunc):  # NumPy passes on only the operands by position
        return Parameters(("x",) if f.nin == 1 else tuple(f"x{i + 1}" for i in range(f.nin)), positional_only=f.nin)
    return _COMPILED.get(f) or read_parameters(f)


def by_position(f: Function, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """Move the keywords that come next in `f`'s signature to their positions, where types can be matched."""
    parameters = parameters_of(f)
    names = parameters.positional
    if parameters.positional_only <= len(args) < len(names) and names[len(args)] in kwargs:
        kwargs = dict(kwargs)
        while len(args) < len(names) and names[len(args)] in kwargs:
            args = (*args, kwargs.pop(names[len(args)]))
    return args, kwargs


class Layout:
    """Where each input of a call goes in a call of its rule. The inputs are its arguments, then its keywords' values.

    A parameter is matched by name where both functions use that name, and otherwise by position.
    """

    def __init__(
        self, function: Parameters, rule: Parameters, count: int, keywords: Sequence[str], follow: bool = False
    ) -> None:
        """With `follow`, what the call leaves out has the function's default. NumPy's own are often placeholders."""
        self.function, self.follow = function, follow
        called = [*(function.positional[i] if i < len(function.positional) else None for i in range(count)), *keywords]
        self.places = [self._place(function, rule, i if i < count else None, name) for i, name in enumerate(called)]
        """For each input: a position, a keyword, or None if the rule has no place for it."""
        self.names = [
            rule.positional[place] if isinstance(place, int) and place < len(rule.positional) else name or f"#{i}"
            for i, (name, place) in enumerate(zip(called, self.places))
        ]
        self.called = called
        taken = [place for place in self.places if isinstance(place, int)]
        self.width = max([len(rule.positional), *(place + 1 for place in taken)])
        self.missing: list[str] = []
        self.template = [None if i in taken else self._default(function, rule, i) for i in range(self.width)]
        left_out = [name for name in rule.keyword_only if follow and name in function.defaults and name not in called]
        self.implied = {name: function.defaults[name] for name in left_out}
        self.unchanged = not keywords and not self.implied and self.places == list(range(self.width))
        self.as_spelt = (
            self.places[:count] == list(range(count))
            and all(name in (*rule.positional[rule.positional_only :], *rule.keyword_only) for name in keywords)
            and all(
                name in keywords or rule.defaults.get(name, self) is self.template[i]
                for i, name in enumerate(rule.positional[count:], count)
            )
            and all(rule.defaults.get(name, self) is value for name, value in self.implied.items())
        )
        """Whether the rule can take the call's arguments and keywords without `arrange`."""

    @staticmethod
    def _place(function: Parameters, rule: Parameters, position: int | None, name: str | None) -> int | str | None:
        if name in rule.positional:
            return rule.positional.index(name)
        if name in rule.keyword_only:
            return name
        by_keyword = position is None
        if by_keyword and name in function.positional[function.positional_only :]:
            position = function.positional.index(name)
        if position is not None:
            if position < len(rule.positional):
                if rule.positional[position] not in (*function.positional, *function.keyword_only):
                    return position
            elif rule.more_positional and not (by_keyword and rule.more_keywords):
                return position
        return name if rule.more_keywords else None

    def _default(self, function: Parameters, rule: Parameters, position: int) -> Any:
        ours = rule.positional[position] if position < len(rule.positional) else None
        theirs = function.positional[position] if position < len(function.positional) else None
        sources = [(function.defaults, ours), (function.defaults, theirs)]
        if self.follow and ours in (*function.positional, *function.keyword_only):
            del sources[1]
        sources.insert(len(sources) if self.follow else 0, (rule.defaults, ours))
        for defaults, name in sources:
            if name is not None and name in defaults:
                return defaults[name]
        self.missing.append(ours or f"#{position}")
        return None

    def arrange(self, args: Arguments, kwargs: Keywords, refuse: Callable[[str], Exception]) -> tuple[Any, Keywords]:
        """The rule's arguments and keywords. An input that it has no place for must be the function's default."""
        if self.unchanged:
            return args, kwargs
        if self.missing:
            raise refuse(f"needs an argument for its parameter {self.missing[0]!r}, which the call doesn't give")
        positional, named = self.template.copy(), self.implied.copy()
        for value, place, name in zip((*args, *kwargs.values()), self.places, self.called):
            if type(place) is int:
                positional[place] = value
            elif isinstance(place, str):
                named[place] = value
            elif not self._is_default(name, value):
                raise refuse(f"doesn't handle the argument {name!r}" if name else f"doesn't take {len(args)} arguments")
        return positional, named  # type: ignore[return-value]

    def _is_default(self, name: str | None, value: Value) -> bool:
        default = self.function.defaults.get(name, self)  # type: ignore[arg-type]
        return value is default or (
            isinstance(value, (str, int, float)) and type(value) is type(default) and value == default
        )
