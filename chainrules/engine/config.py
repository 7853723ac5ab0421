"""The built-in engine as a `RuleConfig`: how rules call back into it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..core.arrays import is_inexact
from ..core.config import HasForwardMode, HasReverseMode, Pullback
from ..core.tangent import tangent_from_parts
from ..core.trees import leaves
from .inputs import Inputs


class EngineConfig(HasReverseMode, HasForwardMode):
    """The built-in engine, for a caller that hasn't said which derivatives it needs."""

    def _traces_captured(self, leaf: Any) -> bool:
        return is_inexact(leaf)

    def rrule_via_ad(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
        from .passes import Tape  # it uses this module, to run rules

        wanted = [self._traces_captured if callable(x) else is_inexact for x in (f, *args)]
        tape = Tape(lambda g, *xs: g(*xs, **kwargs), (f, *args), wanted)
        return tape.y, lambda dy: tuple(tape.tangents(dy))

    def rrule_of_arguments(self, f: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[[Any], list[Any]]]:
        """`rrule_via_ad` that leaves `f`'s own fields alone, and gives no entry for it."""
        from .passes import Tape

        tape = Tape(f, args)
        return tape.y, tape.tangents

    def frule_of_arguments(self, tangents: Any, f: Callable[..., Any], /, *args: Any) -> tuple[Any, Any]:
        """`frule_via_ad` that leaves `f`'s own fields alone, and takes no tangent for it."""
        from .passes import push

        y, parts = push(f, args, tangents)
        return y, tangent_from_parts(y, parts)

    def frule_via_ad(self, tangents: Any, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        from .passes import push

        if len(tangents) != len(args) + 1:
            raise TypeError(
                f"frule_via_ad needs {len(args) + 1} tangents: one for the function, one for each argument."
            )
        y, parts = push(lambda g, *xs: g(*xs, **kwargs), (f, *args), tangents)
        return y, tangent_from_parts(y, parts)


class CallConfig(EngineConfig):
    """The config for one call. Constants that its functions capture stay plain: `math.sqrt(dt)` must still work."""

    def __init__(self, inputs: Inputs) -> None:
        self._values, self._sources = inputs.values, inputs.sources

    def __reduce__(self) -> Any:  # pickling changes the ids that `wants` goes by, so a Dask worker wants everything
        return EngineConfig, ()

    @functools.cached_property
    def _active(self) -> set[int]:
        return {id(source.value) for source in self._sources}

    @functools.cached_property
    def _idle(self) -> set[int]:
        return {id(leaf) for _, leaf in leaves(self._values)} - self._active

    def wants(self, x: Any) -> bool:
        # A value that the rule has computed itself is neither active nor idle, and may depend on active ones.
        return id(x) in self._active or any(self._traces_captured(leaf) for _, leaf in leaves(x))

    def _traces_captured(self, leaf: Any) -> bool:
        return is_inexact(leaf) and id(leaf) not in self._idle
