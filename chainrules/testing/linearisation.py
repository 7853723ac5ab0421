"""A call of a rule, in either direction, seen as a linear map from seeds to tangents."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence

import numpy as np

from ..core.authoring.calling import RestatedCall, complete, frule, rrule
from ..core.authoring.written import WrittenRule
from ..core.dispatch.rule import FORWARD, REVERSE, LeftOut
from ..core.errors import RuleError, name_of
from ..core.tangent import fields_given, structural
from ..core.thunks import unthunk
from ..core.values.aliases import AnyTangent, Array, Function, Keywords, Value
from ..core.values.arrays import example_of, is_array, shape_of
from ..core.values.structs import struct_of
from ..core.values.trees import Path, show_path
from ..core.zeros import NO_TANGENT, Symbolic
from .diagnosis import shape_cause
from .program import Program
from .reporting import CheckError, blaming
from .tree import Tree, constant, copy_of_leaf


class RuleCall:
    """A call whose rule is to be checked. Its `tree` holds `(f, *args, kwargs)`."""

    def __init__(self, reverse: bool, f: Function, args: Sequence[Value], kwargs: Keywords) -> None:
        self.reverse = reverse
        self._given = (f, *args, constant(kwargs))
        self.names = ["f", *(f"args[{i}]" for i in range(len(args)))]
        self.freeze(())
        f = self.tree.value[0]
        if not callable(f):
            raise TypeError(
                f"the first argument is the function whose rule is to be checked, not a {type(f).__name__}."
            )
        self.function = name_of(f)
        with blaming(f"Looking up the rule for {self.function}"):
            call = self.restated(self.tree.value)
        if call.match is None:
            kinds = ", ".join(type(x).__name__ for x in self.tree.value[1:-1])
            raise CheckError(
                f"There is no rule for {self.function}({kinds}).\nRegister one, and import its module; "
                "or check the derivative of the function's body, with test_grads."
            )
        self.rule = call.match.rule
        self.title = f"The {'pullback' if reverse else 'pushforward'} of {self.rule}"
        names = call.match.layout.names[: call.count + call.bound][:: -1 if call.swapped else 1]
        for i, name in enumerate(names, not call.bound):
            if not name.startswith("#"):
                self.names[i] = name
        self.freeze(())

    def freeze(self, paths: Collection[Path]) -> None:
        """Take the leaves at these paths as constants."""
        self.tree = Tree(self._given, self._name, paths)

    def _name(self, path: Path) -> str:
        if path[0] == len(self.names):
            return f"fkwargs{show_path(path[1:])}"
        return self.names[path[0]] + show_path(path[2:] if path[:2] == (0, "__self__") else path[1:])

    def restated(self, call: Value) -> RestatedCall:
        """`(f, *args, kwargs)` as the core sees it, with the rule that it matches."""
        return RestatedCall(REVERSE if self.reverse else FORWARD, call[0], tuple(call[1:-1]), call[-1])

    def evaluate(self, *leaves: Array) -> Value:
        f, *args, kwargs = self.tree.assemble(leaves)
        return f(*args, **kwargs)


class Linearisation:
    """The rule of `subject`, called as a consumer would call it, on a private copy of the arguments.

    It maps `seeds` to `targets`: cotangents of the result to those of the arguments, or tangents the other way.
    """

    def __init__(self, subject: RuleCall, program: Program, leaves: Sequence[Array] | None = None) -> None:
        self.subject, self.program = subject, program
        inputs = program.inputs
        self._leaves = inputs.values(inputs.point) if leaves is None else leaves
        self.call = self._fresh_call()
        sides = ((program.result, program.outputs), (subject.tree, inputs))
        (self._seeded, self.seeds), (self._reached, self.targets) = sides if subject.reverse else sides[::-1]
        self.y: Value = None
        if subject.reverse:
            f, *args, kwargs = self.call
            with blaming(_capital(str(subject.rule))):
                self.y, self._pullback = rrule(f, *args, **kwargs)

    def _fresh_call(self) -> Value:
        """`(f, *args, kwargs)`, with arrays that the body may overwrite."""
        return self.subject.tree.assemble([copy_of_leaf(x) for x in self._leaves])

    def run(self, parts: Sequence[AnyTangent]) -> AnyTangent:
        """The tangent that a seed with these leaves leads to. Its thunks are not forced."""
        seed = self._seeded.tangent(parts)
        with blaming(self.subject.title, lambda error: self._advice(error, parts)):
            if self.subject.reverse:
                return structural((*self._pullback(seed), NO_TANGENT))
            f, *args, kwargs = self.call = self._fresh_call()
            self.y, dy = frule(tuple(seed)[:-1], f, *args, **kwargs)
            return dy

    def force(self, tangent: AnyTangent, parts: Sequence[AnyTangent]) -> list[AnyTangent]:
        """The leaves of what `run(parts)` returned."""
        with blaming(self.subject.title, lambda error: self._advice(error, parts)):
            return self._reached.parts_of_tangent(tangent)

    def leaves(self, parts: Sequence[AnyTangent]) -> list[AnyTangent]:
        return self.force(self.run(parts), parts)

    def read(self, leaves: Sequence[Array]) -> np.ndarray:
        for leaf, part in zip(self.targets.leaves, leaves):
            if isinstance(part, LeftOut):
                raise CheckError(
                    f"{self.subject.title} gives no entry for {leaf.name}.\nAdd one; or, if it has no derivative, "
                    "mark the argument with constant()."
                )
        with blaming(self.subject.title):
            return self.targets.read(leaves)

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        return self.read(self.leaves(self.seeds.tangents(vector)))

    def unprojected(self, parts: Sequence[AnyTangent]) -> tuple[AnyTangent, AnyTangent]:
        """The tangent before the core projects it, and exactly what the author's pullback returned, if there is one."""
        call = self.subject.restated(self._fresh_call())
        match, seed, seen = call.match, self._seeded.tangent(parts), [None]
        assert match is not None
        rule = match.rule
        if not self.subject.reverse:
            tangents = call.from_consumer(tuple(seed)[:-1])
            return rule.forward(match, None, tangents, call.f, call.args, call.kwargs)[1], None
        if isinstance(rule, WrittenRule) and rule.directions == (REVERSE,) and rule.style != "call":
            written, rule = rule.implementation, copy.copy(rule)

            def recording(*args: Value, **kwargs: Value) -> Value:
                y, pullback = written(*args, **kwargs)

                def recorded(dy: AnyTangent) -> AnyTangent:
                    seen[0] = pullback(dy)
                    return seen[0]

                return y, recorded

            rule.implementation = recording
        y, pullback = rule.reverse(match, None, call.f, call.args, call.kwargs)
        entries = list(pullback(complete(y, seed)))[: call.count + call.bound]
        return (*call.to_consumer(entries), NO_TANGENT), seen[0]

    def _advice(self, error: Exception, parts: Sequence[AnyTangent]) -> str:
        if isinstance(error, RuleError):
            return self._misshapen(parts)
        unused = [leaf.name for leaf, part in zip(self.seeds.leaves, parts) if isinstance(part, Symbolic)]
        if not unused:
            return ""
        return (
            f"Likely cause: the tangent of {', '.join(unused)} was ZeroTangent(), as it is when that part is unused. "
            "Test for it with isinstance(t, chainrules.AbstractZero), or make it dense with chainrules.materialize."
        )

    def _misshapen(self, parts: Sequence[AnyTangent]) -> str:
        try:
            tangent, _ = self.unprojected(parts)
            found = [unthunk(unforced_part(tangent, self._reached.value, path)) for path in self._reached.paths]
        except Exception:  # malformed in some other way, which the core's message tells
            return ""
        for leaf, part in zip(self.targets.leaves, found):
            if is_array(part) and shape_of(example_of(part)) != leaf.shape:
                cause = shape_cause(shape_of(example_of(part)), leaf.shape, self.subject.reverse)
                return f"Likely cause, for {leaf.name}: {cause}"
        return ""


def unforced_part(tangent: AnyTangent, x: Value, path: Path) -> AnyTangent:
    """The part of a tangent of `x`, projected or not, that belongs to the leaf at `path`."""
    for key in path:
        tangent = unthunk(tangent)
        if isinstance(tangent, Symbolic):
            break
        fields = struct_of(type(x)).fields(x)  # type: ignore[arg-type, union-attr]
        tangent, x = fields_given(tangent, x, fields).get(key, NO_TANGENT), fields[key]
    return tangent


def _capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
