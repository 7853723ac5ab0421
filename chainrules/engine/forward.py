"""Forward mode: each traced value carries its tangent as its link."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, dtype_of, is_array, is_inexact, shape_of
from ..core.errors import user_line
from ..core.interception import ATOMS
from ..core.parameters import Arguments, Keywords
from ..core.projection import force, has_custom_projections, project
from ..core.rule import FORWARD, Match
from ..core.rule_results import project_output
from ..core.spelling import Function
from ..core.strong_zero import has_nan
from ..core.structs import struct_of
from ..core.tangent import part_at, tangent_from_parts
from ..core.trees import Path
from ..core.zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent
from .config import CallConfig
from .debugging import describe_call, require_finite
from .differentiation import Differentiation
from .elementwise_plan import NUMBERS
from .inputs import Inputs, private_copy
from .reporting import explain_rule_failure
from .traced_array import TracedArray
from .writes import assign


def as_link(tangent: Any) -> Any:
    if isinstance(tangent, NotImplementedTangent):
        tangent.fail()
    return None if isinstance(tangent, AbstractZero) else tangent


_PLAIN = NUMBERS | {np.ndarray}


@np.errstate(all="ignore")
def _push_real(partials: Any, links: Any, y: Any, operands: Sequence[Any]) -> Any:
    """The tangent of an elementwise result, if everything is plain float64 and no strong zero is needed; else None."""
    dy = None
    for x, partial, link in zip(operands, partials, links):
        if getattr(x, "dtype", FLOAT64) is not FLOAT64 or (
            link is not None and (partial is None or type(link) not in _PLAIN)
        ):
            return None
    try:
        for partial, link in zip(partials, links):
            if link is not None:
                slope = partial(y, *operands)
                term = (
                    link
                    if type(slope) is int and slope == 1
                    else (np.float64(link) if type(link) is float else link) * slope
                )
                dy = term if dy is None else dy + term
    except (ArithmeticError, AttributeError):  # Python's numbers, which the general way converts
        return None
    fits = type(dy) in _PLAIN and dtype_of(dy) is FLOAT64 is dtype_of(y) and shape_of(dy) == shape_of(y)
    return dy if fits and not has_nan(dy) else None


class ForwardTrace(Differentiation):
    direction = FORWARD

    def hold(self, link: Any) -> Any:
        return private_copy(link)

    def elementwise(self, match: Match, f: Function, operands: list[Any], links: Any) -> Any:
        rule: Any = match.rule
        y = f(*operands)
        dy = _push_real(rule.partials, links, y, operands) if type(y) in _PLAIN else None
        if dy is not None:
            return self.wrap(y, dy)
        dy = rule.push([ZERO if link is None else link for link in links], y, operands, {})
        return self.attach(match, y, lambda path, leaf: as_link(project_output(match, leaf, dy)))

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        parts: list[dict[Path, Any]] = [{} for _ in inputs.values]
        for source in inputs.sources:
            parts[source.input][source.path] = source.link
        tangents = tuple(map(_tangent, inputs.values, parts))
        try:
            y, dy = match.rule.forward(match, CallConfig(inputs), tangents, f, args, kwargs)
            if is_inexact(y) or not is_array(y) or not match.rule.for_ndarrays:
                dy = project_output(match, y, dy)
            result = self.attach(match, y, lambda path, leaf: as_link(part_at(dy, path)))
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        if self.debugging:
            require_finite(dy, describe_call(f))
        return result

    def write(self, root: TracedArray, index: Any, value: Any, link: Any) -> Any:
        if link is None:
            return None if root.link is None else assign(root.link, index, 0)
        if self.debugging:
            require_finite(link, f"the value written at {user_line()}")
        if dtype_of(link).kind == "c" and root.dtype.kind != "c":
            link = np.real(link)
        buffer = root.link
        if not isinstance(buffer, (np.ndarray, TracedArray)):  # none yet, or the scalar tangent of a 0-d array
            buffer = np.zeros(root.shape, root.dtype) if buffer is None else np.copy(buffer)
        return assign(buffer, index, link)


def _tangent(x: Any, parts: dict[Path, Any]) -> Any:
    if () in parts:
        return parts[()]
    if type(x) in ATOMS or struct_of(type(x)) is None:
        return ZERO if is_inexact(x) else NO_TANGENT
    t = tangent_from_parts(x, parts)
    return force(project(x, t)) if parts and has_custom_projections() else t  # as reverse mode projects the cotangent
