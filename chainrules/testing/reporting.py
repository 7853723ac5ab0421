"""How a check fails: with an `AssertionError` that holds the diagnosis, and none of the checker's own frames."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

Check = TypeVar("Check", bound=Callable[..., Any])


class CheckError(AssertionError):
    """A check failed. The message is the diagnosis."""


def not_a_test(check: Check) -> Check:
    """Keep pytest from collecting a check whose name starts with `test_` from the modules that import it."""
    check.__test__ = False  # type: ignore[attr-defined]
    return check


@contextlib.contextmanager
def blaming(who: str, advice: Callable[[Exception], str] = lambda error: "") -> Iterator[None]:
    """Report an exception as a failed check."""
    try:
        yield
    except CheckError:
        raise
    except Exception as error:
        raise CheckError(f"{who} raised {type(error).__name__}: {error}\n{advice(error)}".rstrip()) from error


def report(check: Callable[[], None]) -> None:
    """Run a check. Its steps stray out of domains on purpose, so warnings would be no news to the user."""
    __tracebackhide__ = True
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check()
    except CheckError as error:
        diagnosis, cause = str(error), error.__cause__
    else:
        return
    raise AssertionError(diagnosis) from cause
