"""The traces whose functions are running in this thread or task, outermost first."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .trace import Trace

running: ContextVar[tuple[Trace, ...]] = ContextVar("chainrules.traces", default=())
running_traces = running.get
