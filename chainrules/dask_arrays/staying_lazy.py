"""Running a rule on Dask arrays: nothing is computed, and what Dask can't do is reported as such."""

from __future__ import annotations

import traceback
from types import TracebackType

import dask.array as da

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.errors import DifferentiationError, NoRuleError, name_of, user_line
from ..core.values.aliases import Arguments, Function
from ..core.values.arrays import acts_differently, example_of, has_unknown_size
from ..core.values.spelling import numpy_name
from ..core.values.trees import search
from .chunking import is_lazy
from .guarded import NotLazyError, in_rule, require_graphs

_FAILURES = (TypeError, ValueError, LookupError, AttributeError, AssertionError, NotImplementedError, FutureWarning)
"""What Dask raises for a call that it doesn't support."""
_RULE_MODULES = tuple(f"chainrules.{name}" for name in ("core", "blackbox", "rules", "scipy", "bijectors"))


class StayingLazy:
    """A context for part of the derivative of `f`. Whatever Dask would compute, or can't do, is a NotLazyError.

    `args` is None for a pullback. The errors of the user's code are left alone: those of a rule that is not `ours`,
    and those of a primitive that isn't part of the shipped rule set.
    """

    def __init__(self, f: Function | None, args: Arguments | None, *, ours: bool = True) -> None:
        self.f, self.args = f, args
        self.ours = ours and (not isinstance(f, Primitive) or f.__module__.startswith(_RULE_MODULES))

    def __enter__(self) -> None:
        require_graphs()
        if self.ours and self.f and self.args:
            _require_plain_blocks(self.f, self.args)
        self.token = in_rule.set(True)

    def __exit__(self, kind: type | None, error: BaseException | None, frames: TracebackType | None) -> None:
        in_rule.reset(self.token)
        if error is None:
            return
        what = "a derivative" if self.f is None else f"the derivative of {name_of(numpy_name(self.f))}"
        if isinstance(error, NotLazyError):
            error.args = (what, *error.args[1:])  # the outermost call is the one that the user wrote
        elif self.ours and self._is_limit_of_dask(error):
            why = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise NotLazyError(what, f"Dask can't do what it needs ({why[:200]}).") from error

    def _is_limit_of_dask(self, error: BaseException) -> bool:
        """A bad shape or index would be an error in NumPy too, unless chunks or unknown lengths are behind it."""
        if isinstance(error, DifferentiationError) or not isinstance(error, _FAILURES):
            return False
        if self.args is None or not isinstance(error, (ValueError, IndexError)) or "chunk" in str(error).lower():
            return True
        modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
        if "dask.array.linalg" in modules:  # it takes fewer shapes than NumPy's does
            return True
        return any(map(has_unknown_size, filter(is_lazy, search(self.args, ATOMS))))


def _require_plain_blocks(f: Function, args: Arguments) -> None:
    """The shipped rules describe ndarrays, and a Dask array may be made of masked or sparse ones."""
    for x in filter(is_lazy, search(args, ATOMS)):
        cls = type(da.utils.meta_from_array(example_of(x)))
        if acts_differently(cls):
            raise NoRuleError(
                f"no derivative for {name_of(numpy_name(f))} on a Dask array of {cls.__name__} blocks, called at "
                f"{user_line()}.\nMake the blocks plain arrays (dask.array.ma.filled, say), or work on them inside "
                "chainrules.blockwise."
            )
