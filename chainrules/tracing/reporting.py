"""The engine's errors: each names the user's line and the fix."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import copy_context
from types import TracebackType
from typing import ParamSpec, TypeVar

import numpy as np

from ..core.authoring.untraceable import untraceable
from ..core.dispatch.rule import Match
from ..core.errors import (
    DifferentiationError,
    LeftNumPyError,
    MissingDerivativeError,
    NoRuleError,
    is_internal,
    name_of,
    name_the_line,
    user_line,
)
from ..core.values.aliases import Arguments, Function, Keywords
from ..core.values.arrays import acts_differently, example_of
from ..core.values.spelling import numpy_name

P = ParamSpec("P")
R = TypeVar("R")


def no_rule(f: Function, args: Arguments, kwargs: Keywords) -> NoRuleError:
    name = name_of(numpy_name(f))
    classes = [type(example_of(x)) for x in (*args, *kwargs.values())]
    odd = [cls.__name__ for cls in classes if acts_differently(cls)]
    scipy = name.startswith("scipy.") or any(cls.__module__.startswith("scipy.sparse") for cls in classes)
    if scipy and "chainrules.scipy" not in sys.modules:
        fix = "Import chainrules.scipy, which has the rules for SciPy, or add one with chainrules.scalar_rule."
    elif odd:
        fix = (
            f"A {odd[0]} has arithmetic of its own, so the rules for ndarrays don't apply. Convert it to a plain "
            f"array (np.asarray, .filled(), .to_numpy()), or register a rule for {odd[0]}."
        )
    else:
        helper = "scalar_rule" if hasattr(f, "nin") else "rrule.register"
        fix = f"Add one with chainrules.{helper}, or wrap the argument in chainrules.ignore_derivatives."
    shown = ", ".join(cls.__name__ for cls in classes[: len(args)])
    return NoRuleError(f"no derivative for {name}({shown}), called at {user_line()}.\n{fix}")


def explain_rule_failure(match: Match, error: Exception) -> None:
    """A user's rule that gets an outer differentiation's values may leave NumPy with them. Say how to mend that."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, DifferentiationError):
        cause = cause.__cause__ or cause.__context__
    untraced = isinstance(cause, (LeftNumPyError, NoRuleError)) and not isinstance(cause, MissingDerivativeError)
    if untraced and not match.rule.traceable:
        raise untraceable(match, error) from error


def with_short_traceback(f: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function, so that our own errors name the user's line, and show their frames and not ours."""

    @functools.wraps(f)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        before = copy_context()
        try:
            return f(*args, **kwargs)
        except DifferentiationError as error:
            name_the_line(error)
            # Before Python 3.11, a bare `raise` would bring the whole traceback back.
            raise error.with_traceback(_without_our_frames(error.__traceback__))  # noqa: B904
        except BaseException:  # an interrupt may have landed just as an `np.errstate` began or ended
            np.seterr(**before.run(np.geterr))
            raise

    return call


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    frames = []
    while traceback is not None:
        if not is_internal(traceback.tb_frame):
            frames.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(frames):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
