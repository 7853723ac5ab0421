"""The checker's entry points for one rule and for one function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.authoring.written import WrittenRule
from ..core.errors import name_of
from ..core.values.aliases import Array, Function, Keywords, Value
from ..core.values.parameters import read_parameters
from ..core.values.trees import Path, show_path
from .behaviour import check_behaviour
from .declarations import check_batches, check_layouts, check_square
from .linearisation import Linearisation, RuleCall
from .nesting import by_engine, check_higher_orders, engine_maps
from .program import LinearMap, Program, Settings, name_result, verify
from .reporting import CheckError, not_a_test, report
from .tree import Tree, constant
from .unimplemented import find_unimplemented


@not_a_test
def test_rrule(
    f: Function,
    *args: Value,
    fkwargs: Keywords | None = None,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> None:
    """Check the reverse rule for `f(*args, **fkwargs)`, and raise an `AssertionError` that diagnoses any fault.

    The rule must return the function's value, change nothing that it is given, and have a linear pullback that can be
    called again and agrees with finite differences.

    Args:
        f: the function. The fields of a callable object are perturbed, and its cotangent is checked.
        *args: the arguments. Every float in them is perturbed, unless it is marked with `constant`.
        fkwargs: keyword arguments, which are not perturbed.
        order: also check the derivatives up to this order that come from tracing the rule.
        rtol: the relative error allowed in each entry of the Jacobian, beyond that of the differences.
        atol: likewise, the absolute error.
        seed: seeds the random directions.
    """
    __tracebackhide__ = True
    report(lambda: _check_rule(True, f, args, dict(fkwargs or {}), Settings(order, rtol, atol, seed)))


@not_a_test
def test_frule(
    f: Function,
    *args: Value,
    fkwargs: Keywords | None = None,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> None:
    """Check the forward rule for `f(*args, **fkwargs)`, as `test_rrule` checks the reverse one."""
    __tracebackhide__ = True
    report(lambda: _check_rule(False, f, args, dict(fkwargs or {}), Settings(order, rtol, atol, seed)))


@not_a_test
def test_scalar(f: Any, x: complex, **options: Any) -> None:
    """Check both directions of the rule for a function of one real or complex number, with `test_rrule`'s options."""
    __tracebackhide__ = True
    if np.ndim(x) or np.asarray(x).dtype.kind not in "iufc":
        raise TypeError(f"test_scalar takes one number, not {x!r}. For other arguments use test_rrule and test_frule.")
    x = float(x.real) if np.asarray(x).dtype.kind in "iu" else x
    test_rrule(f, x, **options)
    test_frule(f, x, **options)


@not_a_test
def test_grads(
    f: Function,
    *args: Value,
    fkwargs: Keywords | None = None,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> None:
    """Check the built-in engine's derivatives of a whole function in its arguments, in every mix of the two modes.

    It needs no rule of its own. The options are those of `test_rrule`.
    """
    __tracebackhide__ = True
    report(lambda: _check_function(f, args, dict(fkwargs or {}), Settings(order, rtol, atol, seed)))


def _check_function(f: Function, args: Sequence[Value], kwargs: Keywords, settings: Settings) -> None:
    names, title = read_parameters(f).positional, name_of(f)

    def name(path: Path) -> str:
        return (names[path[0]] if path[0] < len(names) else f"args[{path[0]}]") + show_path(path[1:])

    tree = Tree((*args, constant(kwargs)), name)

    def evaluate(*leaves: Array) -> Value:
        *args, kwargs = tree.assemble(leaves)
        return f(*args, **kwargs)

    given = _program(evaluate, tree, title)
    _require_a_float(given, title)
    wide = given.widened()
    claims = settings.claims(given, wide, lambda program: engine_maps(program, f"The derivative of {title}"))
    verify(wide, claims, settings, first_order=True)
    for modes in ((True, False), (False, True)):
        check_higher_orders(wide, by_engine(wide, modes[0]), modes, title, settings, given.eps)


def _program(function: Function, tree: Tree, name: str, ignored: Sequence[Path] = ()) -> Program:
    if not tree.paths:
        raise CheckError(
            f"There is nothing to check in this call of {name}: no argument can be perturbed.\nIntegers, constant() "
            "and arguments whose derivative is not_implemented are held fixed. Pass floats, and name the fields of "
            "your own classes with chainrules.register_struct."
        )
    program = Program(function, tree.space, name_result, ignored)
    program.require_repeatable(name)
    return program


def _require_a_float(program: Program, name: str) -> None:
    if not program.outputs.leaves:
        raise CheckError(
            f"{name} returns no floating-point value, so there is no derivative to check.\n"
            "If it returns a class of your own, name its fields with chainrules.register_struct."
        )


def _check_rule(reverse: bool, f: Function, args: Sequence[Value], kwargs: Keywords, settings: Settings) -> None:
    subject = RuleCall(reverse, f, args, kwargs)
    given = _program(subject.evaluate, subject.tree, subject.function)
    if isinstance(subject.rule, WrittenRule):  # a non_differentiable or composite rule may give only integers
        _require_a_float(given, subject.function)
    check_layouts(subject, given, settings)
    frozen, ignored = find_unimplemented(subject, given, settings.rng)
    if frozen or ignored:
        subject.freeze(frozen)
        given = _program(subject.evaluate, subject.tree, subject.function, ignored)
    wide = given.widened()

    def maps(program: Program) -> list[LinearMap]:
        return [(subject.title, check_behaviour(subject, program, settings), reverse)]

    claims = settings.claims(given, wide, maps)
    verify(wide, claims, settings, first_order=True, note=lambda: _ignored_keywords(subject, wide, settings.rng))
    check_batches(subject, wide, settings)
    check_square(subject, wide, settings)

    def derivative(point: Sequence[Array], seed: Sequence[Value]) -> tuple[Sequence[Array], Sequence[Array]]:
        rule = Linearisation(subject, wide, point)
        parts = rule.leaves(seed)
        return wide.result.parts_of_value(rule.y), parts

    check_higher_orders(wide, derivative, (reverse,), str(subject.rule), settings, given.eps)


def _ignored_keywords(subject: RuleCall, program: Program, rng: np.random.Generator) -> str:
    """A note on each keyword that changes the function, but not its rule's answer."""
    f, *args, kwargs = subject.tree.value
    notes = []
    for key in kwargs:
        try:
            other = RuleCall(subject.reverse, f, args, {k: v for k, v in kwargs.items() if k != key})
            without = Program(other.evaluate, other.tree.space).widened()
            rules = Linearisation(subject, program), Linearisation(other, without)
            seed = rules[0].seeds.random(rng, scaled=not subject.reverse)
            same = np.array_equal(rules[0](seed), rules[1](seed))
        except Exception:  # the call needs that keyword
            continue
        if same and not np.array_equal(without.outputs.point, program.outputs.point):
            notes.append(f"\nThe derivative seems to ignore the keyword {key!r}: it is the same without it.")
    return "".join(notes)
