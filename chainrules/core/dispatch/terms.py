"""What the machinery may assume of a rule. A module declares that for the rules which it registers."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import calling_frames, is_internal, line_of


class Terms(NamedTuple):
    """The defaults assume nothing. They hold for every module that has declared no others."""

    shipped: bool = False
    """It goes to the lowest layer, for the whole process, even if its module is imported inside a scope."""
    pure: bool = False
    """It writes to none of its arguments or cotangents, and reuses no buffer. Otherwise engines give it copies."""
    traceable: bool = False
    """Its formula is NumPy code that is linear in its tangent. Otherwise tracing it is only tried, and is checked."""
    for_ndarrays: bool = False
    """Its formula describes NumPy's own arrays of numbers, and no class that has other arithmetic."""
    listed: bool = True
    """`rrule.signatures` shows it."""


RULE_SET = Terms(shipped=True, pure=True, traceable=True, for_ndarrays=True)
MACHINERY = RULE_SET._replace(listed=False)
"""For the private primitives through which a transform works."""

_declared: dict[str, Terms] = {}


def declare_terms(module: str, terms: Terms) -> None:
    """Give these terms to the rules that a module registers; for a package, to those of all its modules."""
    _declared[module] = terms


def _terms_of(module: str) -> Terms:
    while module and module not in _declared:
        module = module.rpartition(".")[0]
    return _declared.get(module, Terms())


def registrant() -> tuple[str, str, Terms]:
    """The module, line and terms of the code that is registering a rule. Our helpers act for their caller."""
    for frame in calling_frames():
        module = str(frame.f_globals.get("__name__", ""))
        terms = _terms_of(module)
        if not is_internal(frame) or terms is RULE_SET or frame.f_code.co_name == "<module>":
            break
    return module, line_of(frame), terms
