"""The `RuleConfig` that the built-in engine hands to a rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..core.dispatch.config import HasForwardMode, HasReverseMode, default_config
from ..core.values.aliases import AnyTangent, Function, Pullback, Value
from ..core.values.arrays import is_inexact
from ..core.values.trees import leaves
from ..tracing.inputs import Inputs
from .singular.probe import Verdict


class CallConfig(HasReverseMode, HasForwardMode):
    """The config for one call. Constants that its functions capture stay plain: `math.sqrt(dt)` must still work."""

    def __init__(self, inputs: Inputs, verdicts: list[Verdict] | None = None) -> None:
        self._values, self._sources = inputs.values, inputs.sources
        self.verdicts = verdicts

    def __reduce__(self) -> Any:  # pickling changes the ids that `wants` goes by, so another process wants everything
        return default_config, ()

    def rrule_via_ad(self, f: Function, /, *args: Value, **kwargs: Value) -> tuple[Value, Pullback]:
        return default_config().rrule_with_captured(self._traces_captured, f, args, kwargs, self.verdicts)

    def frule_via_ad(
        self, tangents: Sequence[AnyTangent], f: Function, /, *args: Value, **kwargs: Value
    ) -> tuple[Value, AnyTangent]:
        return default_config().frule_via_ad(tangents, f, *args, **kwargs)

    @functools.cached_property
    def _active(self) -> set[int]:
        return {id(source.primal) for source in self._sources}

    @functools.cached_property
    def _idle(self) -> set[int]:
        return {id(leaf) for _, leaf in leaves(self._values)} - self._active

    def wants(self, x: Value) -> bool:
        # A value that the rule has computed itself is neither active nor idle, and may depend on active ones.
        return id(x) in self._active or any(self._traces_captured(leaf) for _, leaf in leaves(x))

    def _traces_captured(self, leaf: Value) -> bool:
        return is_inexact(leaf) and id(leaf) not in self._idle
