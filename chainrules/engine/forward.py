"""Forward mode: each traced value carries its tangent as its link."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.arrays import dtype_of, is_array, is_inexact
from ..core.errors import user_line
from ..core.interception import ATOMS
from ..core.parameters import Arguments, Keywords
from ..core.rule import FORWARD, Match
from ..core.spelling import Function
from ..core.structs import struct_of
from ..core.tangent import part_at, sparse_tangent
from ..core.transposition import project_output
from ..core.trees import Path
from ..core.zeros import NO_TANGENT, ZERO, AbstractZero, NotImplementedTangent
from .config import CallConfig
from .debugging import describe_call, require_finite
from .inputs import Inputs, private_copy
from .reporting import explain_rule_failure
from .trace import Trace
from .traced_array import TracedArray
from .writes import assign


def as_link(tangent: Any) -> Any:
    if isinstance(tangent, NotImplementedTangent):
        tangent.fail()
    return None if isinstance(tangent, AbstractZero) else tangent


class ForwardTrace(Trace):
    direction = FORWARD

    def hold(self, link: Any) -> Any:
        return private_copy(link)

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        parts: list[dict[Path, Any]] = [{} for _ in inputs.values]
        for source in inputs.sources:
            parts[source.input][source.path] = source.link
        tangents = tuple(map(_tangent, inputs.values, parts))
        try:
            y, dy = match.rule.forward(match, CallConfig(inputs), tangents, f, args, kwargs)
            if is_inexact(y) or not is_array(y) or not match.rule.shipped:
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
    return sparse_tangent(x, parts)
