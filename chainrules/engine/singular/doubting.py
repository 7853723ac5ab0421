"""What a differentiation notes about the singular steps that it meets, and what the search for them asks of it."""

from __future__ import annotations

import functools
from typing import Any

from ...core.errors import user_line
from ...core.values.aliases import Array, Value
from ...tracing.running import running_traces
from ...tracing.trace import Trace
from ...tracing.traced import Traced
from .kinks import Kinks
from .lengths import Known
from .probe import Doubt, Verdict


class Doubting(Trace):
    direction: str
    doubt: Doubt | None = None
    """Set once it has met a singular step that may have given a wrong derivative."""
    verdicts: list[Verdict] | None = None
    """Against the passes that its rules have made for it."""
    kinks: Kinks | None = None
    alarm: Any = None
    """If its deferred arrays are watched for singular steps, what they ring. `arm` tells it how to settle one."""
    lengths: Known | None = None
    """Its lengths that are 0 somewhere. None unless it runs inside another differentiation."""

    @property
    def is_outer(self) -> bool:
        """Whether it is differentiating the rules of a differentiation inside it."""
        return any(trace.differentiates and trace.level > self.level for trace in running_traces())

    def note_doubt(self) -> Doubt:
        self.doubt = self.doubt or Doubt(functools.partial(str, f"at {user_line()}"))
        return self.doubt

    def note_tie(self, entries: Array, operands: list[Traced], kinks: bool) -> None:
        """A test found these entries of its operands equal."""
        self.note_doubt().kinks = kinks

    def note_threshold(self, threshold: float) -> bool:
        self.note_doubt().threshold = threshold
        return True

    def note_zero(self, x: Traced) -> None:
        if x.node is not None:
            self.note_doubt()

    def converted(self, x: Traced, value: Value) -> Value:
        if self.lengths and (length := self.lengths.get(id(x.primal))):
            self.lengths[id(value)] = length._replace(primal=value)
        return super().converted(x, value)

    def note_nan_test(self, x: Traced) -> None:
        """The function asks which entries of `x` are NaN. Missing data is a mask, but 0 / 0 is a special case."""

    def note_infinity_test(self, x: Traced) -> None:
        """The same for infinities, and for 1 / 0."""

    def stay_tied(self, a: Traced, b: Traced, tied: Array) -> Array:
        """Whether the smaller operand is known to be picked from the larger, as a maximum is."""
        return True

    def moving(self, x: Traced) -> Array:
        """Which entries of `x` are known to have a slope; True if all are taken to."""
        return True

    def orientation(self, a: Traced, b: Traced | None) -> tuple[int, Array | None]:
        """What tells `a > b` from `-a > -b` and `b > a`: a sign, and the tangent of `a - b` if there is one."""
        return 1, None

    def is_length(self, x: Value) -> bool:
        """Whether `x` may be a length."""
        return True

    def takes_roots(self) -> bool:
        return False
