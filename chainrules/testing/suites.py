"""One line of pytest that checks all the rules of a module."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

from ..core.authoring.calling import frule, rrule
from ..core.authoring.constant import ConstantRule
from ..core.errors import name_of
from ..core.values.aliases import Keywords, Value
from .checks import test_frule, test_rrule
from .tree import copy_of

Call = tuple[Value, Sequence[Value], Keywords]


def rule_tests(
    module: ModuleType | str,
    cases: Iterable[Sequence[Any] | functools.partial[Any]],
    *,
    order: int = 1,
    forward: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> Callable[..., None]:
    """A pytest test of every rule that `module` registers: `test_rules = rule_tests(mylib.rules, cases)`.

    It has one item for each case and direction, and one that fails if a rule of the module runs in no case.

    Args:
        module: the module or package, or its name. Its `non_differentiable` marks need no case.
        cases: calls, each a tuple `(f, *args)` or, with keywords, a `functools.partial(f, *args, **kwargs)`.
        order: as for `test_rrule`, like `rtol`, `atol` and `seed`.
        forward: False checks reverse mode only, for pullbacks that can't be traced.
    """
    try:
        import pytest
    except ImportError as error:
        raise ImportError("rule_tests makes a test for pytest: pip install pytest") from error
    name = (importlib.import_module(module) if isinstance(module, str) else module).__name__
    calls = [_call(case) for case in cases]
    checks = {"rrule": test_rrule, "frule": test_frule} if forward else {"rrule": test_rrule}
    options: dict[str, Any] = {"order": order, "rtol": rtol, "atol": atol, "seed": seed}
    items = [
        pytest.param(functools.partial(check, f, *args, fkwargs=kwargs, **options), id=f"{name_of(f)}-{i}-{direction}")
        for i, (f, args, kwargs) in enumerate(calls)
        for direction, check in checks.items()
    ]
    coverage = functools.partial(_require_coverage, name, calls, (rrule, frule)[: len(checks)])

    @pytest.mark.parametrize("check", [*items, pytest.param(coverage, id="every-rule-has-a-case")])
    def test_rules(check: Callable[[], None]) -> None:
        __tracebackhide__ = True
        check()

    return test_rules


def _call(case: Value) -> Call:
    if isinstance(case, functools.partial):
        return case.func, case.args, case.keywords
    if not isinstance(case, (tuple, list)) or not case or not callable(copy_of(case[0])):
        raise TypeError(f"a case is a tuple (f, *args) or a functools.partial(f, *args, **kwargs), not {case!r}.")
    return case[0], case[1:], {}


def _require_coverage(module: str, calls: Sequence[Call], directions: Sequence[Any]) -> None:
    __tracebackhide__ = True
    rules = dict.fromkeys([*rrule.signatures(), *frule.signatures()])
    own = [rule for rule in rules if f"{rule.module}.".startswith(f"{module}.")]
    if not own:
        raise AssertionError(f"{module} has registered no rule. Pass the module in which the rules are written.")
    used = {direction.which(f, *args, **kwargs) for f, args, kwargs in copy_of(calls) for direction in directions}
    unused = [rule for rule in own if rule not in used and not isinstance(rule, ConstantRule)]
    if unused:
        raise AssertionError("\n  ".join([f"No case runs these rules of {module}:", *map(repr, unused)]))
