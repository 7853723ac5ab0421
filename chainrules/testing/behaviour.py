"""What a rule must do besides getting the numbers right: the true value, no side effects, and linearity."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ..core.authoring.calling import rrule
from ..core.authoring.written import WrittenRule
from ..core.thunks import InplaceableThunk, unthunk
from ..core.values.aliases import AnyTangent, Array, Value
from ..core.values.arrays import dtype_of, is_array, is_inexact, shape_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, leaves, map_leaves
from ..core.zeros import Symbolic
from .linearisation import Linearisation, RuleCall, unforced_part
from .program import Program, Settings, name_result
from .reporting import CheckError, blaming
from .space import Space, is_sparse, largest, typical, weights
from .tree import copy_of, value_at, varies

_COPY = "Work on a copy: no `out=`, `+=` or item assignment on what the rule didn't allocate."
_MOST_CALLS = 8
_FRESH = "Likely cause: a buffer or other state shared between calls. Allocate it in each call."


def check_behaviour(subject: RuleCall, program: Program, settings: Settings) -> Linearisation:
    """Raise if the rule misbehaves; otherwise return it, ready to be compared with finite differences."""
    behaviour = Behaviour(subject, program, settings)
    behaviour.check_side_effects()
    behaviour.check_value()
    if behaviour.rule.seeds.size:
        behaviour.check_repetition()
        behaviour.check_linearity()
        if subject.reverse:
            if not subject.rule.pure:
                behaviour.check_other_constants()
            behaviour.check_unchecked_entries()
            behaviour.check_in_place_forms()
    return behaviour.rule


def _dense(x: Array) -> np.ndarray:
    return x.toarray() if is_sparse(x) else np.asarray(x)


def _same(a: Value, b: Value) -> bool:
    if not (is_array(a) or is_sparse(a)):
        return not isinstance(a, (str, bytes, type(None))) or a == b
    if is_sparse(a) and is_sparse(b):
        a, b = a.tocoo(), b.tocoo()
        return _same(a.data, b.data) and np.array_equal(a.coords, b.coords)
    return np.array_equal(_dense(a), _dense(b), equal_nan=dtype_of(a).kind in "fc")


def _changes(before: Value, after: Value) -> Iterator[Path]:
    """Where an array or a float in `before` differs from that in `after`. A rule may count its calls in an int."""
    for path, leaf in leaves(before):
        if isinstance(leaf, np.ndarray) or varies(leaf) or is_sparse(leaf):
            try:
                if not _same(leaf, value_at(after, path)):
                    yield path
            except (KeyError, AttributeError, TypeError):
                yield path


def _changed(before: Value, after: Value) -> Path | None:
    return next(_changes(before, after), None)


def _other_constant(x: Value) -> Array | None:
    """Scaling keeps floats sorted or symmetric, and reversal keeps indices in range. One integer may be a length."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "biu":
        return np.flip(x).copy() if x.size > 1 else None
    return x * (63 / 64) if is_inexact(x) or (is_sparse(x) and x.dtype.kind in "fc") else None


class Behaviour:
    """The checks of one call. `answer` is what the rule gives for the random `seed`; `check_side_effects` sets it."""

    def __init__(self, subject: RuleCall, program: Program, settings: Settings) -> None:
        self.subject, self.program, self.settings = subject, program, settings
        self.title = subject.title
        self.pristine = subject.tree.assemble(program.inputs.values(program.inputs.point))
        self.rule = Linearisation(subject, program)
        self.seed = self._random_seed()
        self.answer = np.zeros(0)

    def _random_seed(self) -> np.ndarray:
        return self.rule.seeds.random(self.settings.rng, scaled=not self.subject.reverse)

    def _require_arguments_unchanged(self, who: str) -> None:
        for path in _changes(self.pristine, self.rule.call):
            if path not in self._scratch:
                raise CheckError(f"{who} changed its argument {self.subject.tree.name(path)}.\n{_COPY}")

    @functools.cached_property
    def _scratch(self) -> set[Path]:
        """The arrays that the body itself overwrites, as it may."""
        f, *args, kwargs = call = copy_of(self.pristine)
        f(*args, **kwargs)
        return {path for path in _changes(self.pristine, call) if isinstance(value_at(self.pristine, path), np.ndarray)}

    def _require_seed_unchanged(self, parts: Sequence[AnyTangent], seed: np.ndarray) -> None:
        for leaf, part, fresh in zip(self.rule.seeds.leaves, parts, self.rule.seeds.tangents(seed)):
            if not _same(fresh, part):
                kind = "cotangent" if self.subject.reverse else "tangent"
                raise CheckError(f"{self.title} changed the {kind} of {leaf.name} that it was given.\n{_COPY}")

    def check_side_effects(self) -> None:
        rule = self.rule
        self._require_arguments_unchanged(f"The call of {self.subject.rule}")
        y = copy_of(rule.y)
        if self.subject.reverse:
            self.check_value()  # a seed fits only the true result
        parts = rule.seeds.tangents(self.seed)
        self.answer = rule.read(rule.leaves(parts))
        self._require_arguments_unchanged(self.title)
        self._require_seed_unchanged(parts, self.seed)
        if self.subject.reverse and (path := _changed(y, rule.y)) is not None:
            raise CheckError(f"{self.title} changed the result {name_result(path)}.\n{_COPY}")

    def check_value(self) -> None:
        program, who = self.program, f"The value that {self.subject.rule} returns"
        wanted, got = dict(leaves(program.result.value)), dict(leaves(self.rule.y))
        if wanted.keys() != got.keys():
            parts = [", ".join(map(name_result, paths)) or "nothing" for paths in (got, wanted)]
            raise CheckError(f"{who} is made of {parts[0]}, where that of the function is made of {parts[1]}.")
        for path, x in wanted.items():
            if is_array(x) or is_sparse(x):
                kinds = [f"{dtype_of(v)} of shape {shape_of(v)}" for v in (got[path], x)]
                if kinds[0] != kinds[1]:
                    raise CheckError(f"{who} has {name_result(path)} as {kinds[0]}, where the function has {kinds[1]}.")
            if not varies(x) and not _same(x, got[path]):
                raise CheckError(f"{who} has {name_result(path)} = {got[path]!r}, where the function has {x!r}.")
        true, given = program.outputs.point, program.outputs.read(program.result.parts_of_value(self.rule.y))
        tolerance = self.settings.atol + 1000 * program.eps * min(largest(true), 1 / program.eps**0.5 * typical(true))
        wrong = ~np.isclose(given, true, self.settings.rtol(program.eps) / 100 + 8 * program.eps, tolerance, True)
        if wrong.any():
            at = int(wrong.argmax())
            raise CheckError(
                f"{who} is not the function's: {program.outputs.label(at)} is {given[at]:.17g}, not {true[at]:.17g}.\n"
                "Return f(*args, **kwargs), with every keyword."
            )

    def _difference(self, got: np.ndarray, terms: Sequence[np.ndarray], gain: float = 1.0) -> str | None:
        """Words for an entry in which `got` is not the sum of the `terms`, or None. `gain` is their seeds' size."""
        targets, eps = self.rule.targets, self.program.eps
        total, unit = np.sum(terms, axis=0), targets.scale if self.subject.reverse else 1.0
        sizes = np.nan_to_num(np.sum(np.abs(terms), axis=0) * unit, posinf=0)
        floor = 100 * eps * max(largest(sizes), gain * max(largest(self.program.outputs.point), 1.0))
        tolerance = floor + 10 * self.settings.rtol(eps) * _leafwise_max(targets, sizes)
        wrong = np.abs(got - total) * unit > tolerance + self.settings.atol * gain * unit
        wrong &= np.isfinite(got) & np.isfinite(total)
        at = int(wrong.argmax()) if wrong.any() else None
        return None if at is None else f"for {targets.label(at)} it gives {got[at]:.10g}, not {total[at]:.10g}"

    def check_repetition(self) -> None:
        """Later calls, of the pullback or of the rule at another point, must disturb nothing that came before."""
        rule, inputs = self.rule, self.program.inputs
        if found := self._difference(rule(self.seed), [self.answer]):
            raise CheckError(f"{self.title} changes its answer when it is called again: {found}.\n{_FRESH}")
        parts = rule.seeds.tangents(self.seed)
        lazy, forced, y = rule.run(parts), rule.leaves(parts), rule.y
        y_before = copy_of(y)
        rule(self._random_seed())
        with contextlib.suppress(CheckError):  # that point may lie outside the domain
            Linearisation(self.subject, self.program, inputs.values(inputs.nearby(self.settings.rng)))(
                self._random_seed()
            )
        for what, late in (("an earlier answer", forced), ("an earlier thunk", rule.force(lazy, parts))):
            if found := self._difference(rule.read(late), [self.answer]):
                raise CheckError(f"{self.title} overwrites {what} when it is called again: {found}.\n{_FRESH}")
        if (path := _changed(y_before, y)) is not None:
            raise CheckError(f"Another call of {self.subject.rule} overwrites {name_result(path)}.\n{_FRESH}")
        if found := self._difference(rule(self.seed), [self.answer]):
            raise CheckError(f"{self.title} is spoilt by a later call of the rule: {found}.\n{_FRESH}")

    def check_other_constants(self) -> None:
        """A plan or a workspace that is set from a constant must not be shared with a later call."""
        rule, varied = self.rule, set(self.subject.tree.paths)
        others = [(path, _other_constant(x)) for path, x in leaves(self.pristine) if path not in varied]
        others = [entry for entry in others if entry[1] is not None]
        for start in range(min(len(others), _MOST_CALLS)):
            changes = dict(others[start::_MOST_CALLS])
            f, *args, kwargs = map_leaves(changes.get, copy_of(self.pristine))
            with contextlib.suppress(Exception):  # that constant may make no sense
                rrule(f, *args, **kwargs)
            if found := self._difference(rule(self.seed), [self.answer]):
                names = " or ".join(map(self.subject.tree.name, list(changes)[:3]))
                raise CheckError(
                    f"{self.title} is spoilt by a later call with another {names}: {found}.\n"
                    "Likely cause: a plan or a workspace shared between calls. Make one for each call, or set it "
                    "again in the pullback."
                )

    def check_linearity(self) -> None:
        rule, seed = self.rule, self.seed
        cause = "Likely cause: it ignores the {0}, adds a constant, or applies abs, a clip or a product to the {0}."
        cause = cause.format("cotangent" if self.subject.reverse else "tangent")
        for gain in (-1024.0, 1 / 1024) if self.program.eps < 1e-4 else (-4.0,):
            if found := self._difference(rule(gain * seed), [gain * self.answer], max(abs(gain), 1)):
                raise CheckError(f"{self.title} is not linear: with its input times {gain:g}, {found}.\n{cause}")
        seeds, other = rule.seeds, self._random_seed() / 2
        splits = [[other, seed - other]]
        if not seeds.constrained:
            # Split by leaves, every other leaf's part is ZeroTangent(), which takes the rule through other branches.
            by_leaf = np.repeat(np.arange(len(seeds.leaves)) % 8, [leaf.size for leaf in seeds.leaves])
            owners = by_leaf if len(seeds.leaves) > 1 else np.arange(seeds.size) % 2
            splits.append([seed * (owners == owner) for owner in np.unique(owners)])
        for split in splits:
            if found := self._difference(self.answer, [rule(part) for part in split]):
                raise CheckError(f"{self.title} is not linear: on a sum of {len(split)} inputs, {found}.\n{cause}")

    def check_unchecked_entries(self) -> None:
        """Fail on a derivative that would otherwise go unchecked: that of a plain function, or of an opaque object."""
        subject = self.subject
        if not isinstance(subject.rule, WrittenRule):
            return
        with blaming(self.title):
            entries, written = self.rule.unprojected(self.rule.seeds.tangents(self.seed))
        if written and written[0] is not None and not isinstance(written[0], Symbolic) and np.any(unthunk(written[0])):
            raise CheckError(
                f"{self.title} gives a derivative for the function itself, which has no fields.\n"
                "A pullback's first entry is NoTangent(); those of the arguments follow it."
            )
        for i, (x, entry) in enumerate(zip(self.pristine[1:-1], entries[1:]), 1):
            opaque = not (x is None or is_array(x) or varies(x) or struct_of(type(x)) or isinstance(x, range))  # type: ignore[arg-type]
            if opaque and not isinstance(entry, (Symbolic, type(None))) and (i,) not in subject.tree.marked:
                raise CheckError(
                    f"{self.title} gives a derivative for {subject.names[i]}, a {type(x).__name__}, which the checker "
                    "can't perturb.\nName its fields with chainrules.register_struct, or mark it with constant()."
                )

    def check_in_place_forms(self) -> None:
        rule, tree = self.rule, self.subject.tree
        parts = rule.seeds.tangents(self.seed)
        tangent = rule.run(parts)
        for leaf, path in zip(rule.targets.leaves, tree.paths):
            thunk = unforced_part(tangent, rule.call, path)
            if not isinstance(thunk, InplaceableThunk) or not isinstance(leaf.like, np.ndarray):
                continue
            who, value = f"The in-place form for {leaf.name} in {self.subject.rule}", self.answer[leaf.span]
            sizes = np.nan_to_num(np.abs(value), posinf=0)
            buffer = leaf.make_tangent(
                weights(self.settings.rng, leaf.size) * np.where(sizes, sizes, sizes.max(initial=0) or 1)
            )
            before, start, end = leaf.read(buffer), np.zeros(rule.targets.size), self.answer.copy()
            with blaming(who):
                returned = thunk.add_to(buffer)
            if returned is not buffer:
                raise CheckError(f"{who} doesn't return its buffer.\n`add_to(buffer)` adds in place, and returns it.")
            start[leaf.span], end[leaf.span] = before, leaf.read(buffer)
            if found := self._difference(end, [start, self.answer]):
                cause = (
                    "it overwrites the buffer"
                    if not self._difference(end, [self.answer])
                    else "the two formulas differ"
                )
                raise CheckError(f"{who} disagrees with its thunk: added to a buffer, {found}.\nLikely cause: {cause}.")
            self._require_arguments_unchanged(who)
            self._require_seed_unchanged(parts, self.seed)


def _leafwise_max(space: Space, sizes: np.ndarray) -> np.ndarray:
    return np.repeat([sizes[leaf.span].max(initial=0) for leaf in space.leaves], [leaf.size for leaf in space.leaves])
