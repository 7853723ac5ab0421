"""Functions from a flat list of arrays to another, closed under differentiation and mapping.

An engine wraps any `Operation` in the same way, and its derivative is again an `Operation`. So every order, in any
mix of modes, is right or raises; none can be silently zero. There are four kinds:

    Call          inputs                     -> results
    Recording     inputs                     -> results, the key of its residuals
    Derivative    inputs, [key], tangents    -> tangents of results (or, in reverse, cotangents of inputs)
    Mapped        any of these, for each row
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from ...core.dispatch.primitive import hidden_tracer_error
from ...core.errors import DifferentiationError, name_of, user_line
from ...core.values.aliases import Array, NDArray, Value
from ...core.values.arrays import Spec
from ...engine.singular.probe import probing
from ...tracing.draws import Draws
from ...tracing.reruns import has_zeros
from . import reruns, residuals
from .residuals import Residuals
from .shapes import conform

if TYPE_CHECKING:
    from .call import Call

Arrays = Sequence[Array]
Indices = tuple[int, ...]
Parts = dict[int, Array]
"""Tangents or cotangents by position. Those that are missing are zero."""
Flat = Callable[[Arrays], list[Array]]
FlatPullback = Callable[[Parts, Indices], list[Array]]
"""From the cotangents of some results to those of the wanted inputs, all dense."""
Bind = Callable[["Operation", Arrays], Arrays]


class Operation:
    """A call of a primitive, or one of its derivatives, as a function from a flat list of arrays to another.

    Attributes:
        arity: the number of its inputs.
        native: whether it computes on the engine's own arrays. Otherwise `evaluate` takes and gives NumPy's.
        context: what `Bridge.context` returned at the call.
        gives_residuals: whether its last result is the key of its residuals. See `recording`.
        takes_residuals: for a derivative, the position of such a key among its inputs, or None.
        pulls_to: for a pullback, the positions of the inputs whose cotangents its results are.
    """

    call: Call
    arity: int
    linear_from: int
    """It is jointly linear in the inputs from this one on."""
    kind = ""
    """What goes before the function's name to describe it, such as "pullback of "."""
    gives_residuals = False
    takes_residuals: int | None = None
    pulls_to: Indices = ()

    @property
    def native(self) -> bool:
        return self.call.native

    @property
    def context(self) -> Value:
        return self.call.context

    @property
    def identity(self) -> Hashable:
        """Equal for two operations that compute the same for the same call."""
        return self

    @property
    def is_derivative(self) -> bool:
        return self.linear_from < self.arity

    def evaluate(self, xs: Arrays) -> list[Array]:
        """The results for concrete arrays. It neither changes nor keeps those, and the results are the caller's."""
        return self.call.run(self.apply, xs)

    def evaluate_compiled(self, xs: Sequence[NDArray], specs: Sequence[Spec]) -> list[NDArray]:
        """`evaluate`, for a callback from compiled code. The results must fit the `specs`, and get their dtypes.

        Residuals then wait for one backward pass, though the engine copies their key.
        """
        call = self.call
        call.verify_unchanged()
        try:
            op, inputs = self._without_zeros(xs, len(specs)) if self.arity > self.linear_from + 1 else (self, xs)
            ys = op.evaluate(inputs)
        finally:
            if self.takes_residuals is not None:
                residuals.release(xs[self.takes_residuals])
        if self.gives_residuals:
            ys[-1] = residuals.hold(ys[-1], (*xs, *ys), call.scale)
        return conform(call.f, ys, specs)

    def _without_zeros(self, xs: Sequence[NDArray], count: int) -> tuple[Operation, Arrays]:
        """Some engines push zeros from their constants, for which a rule need have no derivative."""
        moving = tuple(i for i in range(self.linear_from, self.arity) if xs[i].any()) or (self.linear_from,)
        if self.pulls_to or len(moving) == self.arity - self.linear_from:
            return self, xs
        op = self.derivative(False, moving, tuple(range(count)), False)
        return op, [*xs[: self.linear_from], *(xs[i] for i in moving)]

    def stage(self, xs: Arrays) -> list[Array]:
        """The results of a native operation, as the engine's own code, which it can trace and compile."""
        return self.call.in_scope(self.apply, xs)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """The shapes and dtypes of the results, with None for an unknown length. It may run the body on samples."""
        raise NotImplementedError

    def note_specs(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        """Remember that such inputs gave such results, so that `specs` need not run the body."""

    def recording(self, wanted: Indices) -> Operation:
        """A form that keeps its pullback to the `wanted` inputs, so that a gradient runs the body once.

        It may have one more result, an array of integers that is the key of those residuals. They live as long as the
        very array that `evaluate` returned; without them, the backward pass runs the body again.
        """
        return self

    def push_forward(self, bind: Bind, xs: Arrays, ys: Arrays, tangents: Parts, results: Indices) -> Parts:
        """The tangents of the `results`, by position, from those of some inputs. Both are floats.

        `bind(operation, inputs)` applies an operation to the engine's values, and `ys` is what it gave for `xs`.
        """
        if not tangents or not results:
            return {}
        return self._derive(bind, False, xs, ys, tangents, results)

    def pull_back(self, bind: Bind, xs: Arrays, ys: Arrays, cotangents: Parts, wanted: Indices) -> Parts:
        """Like `push_forward`: the cotangents of the `wanted` inputs. For complex numbers it is the adjoint."""
        if not cotangents or not wanted:
            return {}
        split = self.linear_from
        if wanted[0] < split <= wanted[-1]:  # the linear inputs need only a transpose, and the others a higher order
            groups = tuple(i for i in wanted if i < split), tuple(i for i in wanted if i >= split)
            return {i: dx for group in groups for i, dx in self.pull_back(bind, xs, ys, cotangents, group).items()}
        return self._derive(bind, True, xs, ys, cotangents, wanted)

    def _derive(self, bind: Bind, reverse: bool, xs: Arrays, ys: Arrays, given: Parts, results: Indices) -> Parts:
        derived = self.derivative(reverse, tuple(given), results, self.gives_residuals)
        primals = [*xs[: self.arity], ys[-1]] if self.gives_residuals else xs
        return dict(zip(results, bind(derived, [*primals[: derived.linear_from], *given.values()])))

    def pulls_back(self, recording: Operation) -> bool:
        """Whether it is a first pullback that can use the residuals of `recording`."""
        return False

    def is_elementwise(self, inputs: Sequence[Spec]) -> bool:
        """Whether each entry of a result is known to depend only on the same entry of each input of the same shape."""
        return False

    def is_linear(self, wanted: Indices, inputs: Sequence[Spec]) -> bool:
        """Whether it is known to be linear in these inputs. Then `pull_back` is its transpose, whatever they hold."""
        return wanted[0] >= self.linear_from

    def mapped(self, size: int, batched: Sequence[bool], axis_name: Hashable = None) -> Operation:
        """This operation for each of `size` rows of the inputs that are `batched`. All results have a first axis."""
        return self.call.over_rows(self, size, batched, axis_name)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        """A form that spares the work for results that aren't used, and which of the results it gives."""
        return self, tuple(range(len(used)))

    def refusal(self, problem: str, fix: str) -> DifferentiationError:
        """An error that names the function, then the `problem`, the user's line and the `fix`."""
        return DifferentiationError(f"{name_of(self.call.f)} {problem}, at {user_line()}.\n{fix}")

    def dtype_error(self, dtype: object) -> DifferentiationError:
        """The error for an array that can't be given to NumPy."""
        return self.refusal(
            f"was given an array of dtype {dtype}, which NumPy lacks",
            "Convert it (to float32, say), or write the function for the engine's own arrays with native=True.",
        )

    def hidden_value_error(self) -> DifferentiationError:
        """The error for a body that read a tracked value which is not among its arguments."""
        return hidden_tracer_error(self.call.f)

    def apply(self, xs: Arrays) -> list[Array]:
        """The results, computed in a way that can be traced."""
        raise NotImplementedError

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_key: bool) -> Operation:
        """The pushforward from the `given` inputs to the `results`; in `reverse`, from `given` outputs to inputs."""
        return Derivative(self, reverse, given, results, with_key)

    def __repr__(self) -> str:
        return self.kind + name_of(self.call.f)


class Derivative(Operation):
    """Its inputs are those of `base`, perhaps the key of its residuals, then the `given` tangents or cotangents."""

    def __init__(self, base: Operation, reverse: bool, given: Indices, results: Indices, with_key: bool) -> None:
        self.base, self.call, self.reverse, self.given, self.results = base, base.call, reverse, given, results
        self.linear_from = base.arity + with_key
        self.arity = self.linear_from + len(given)
        self.takes_residuals = base.arity if with_key else base.takes_residuals
        self.pulls_to = results if reverse else ()
        self.kind = ("pullback of " if reverse else "pushforward of ") + base.kind

    @property
    def identity(self) -> Hashable:
        return self.base.identity, self.reverse, self.given, self.results, self.linear_from

    def _residuals(self, xs: Arrays) -> Residuals | None:
        """What the forward pass left, if this is a first derivative and they still exist."""
        at = self.takes_residuals
        return self.call.residuals_under(xs[at]) if at is not None and self.base is self.call else None

    def apply(self, xs: Arrays) -> list[Array]:
        call, primals, parts = self.call, xs[: self.base.arity], dict(zip(self.given, xs[self.linear_from :]))
        left = None if probing.get() else self._residuals(xs)  # a probe runs at other points
        draws = Draws([call.f]) if left and has_zeros(primals) else None
        if self.reverse:
            ys, pullback = call.reverse(self.base, primals, self.results)
        else:
            ys, found = call.forward(self.base, primals, parts, self.results)
        if left:
            used = self.given if self.reverse else self.results
            same = call.reproduces([left.digests[k] for k in used], [ys[k] for k in used])
            if not same or (draws and draws.moved()):
                raise reruns.changed_result(call.f, "for a derivative")
        return pullback(parts, self.results) if self.reverse else found

    def evaluate(self, xs: Arrays) -> list[Array]:
        call, results = self.call, self.results
        left = self._residuals(xs) if self.reverse else None
        if left and (pullback := left.pullback) and (results == left.wanted or {*results} <= {*left.wanted}):
            dxs = call.pull(pullback, self.given, xs[self.linear_from :], results)
        else:
            call.verify()
            dxs = call.run(self.apply, xs)
        for k, i in enumerate(() if call.native else self.pulls_to):
            if dxs[k].dtype != xs[i].dtype:  # the rule was given a Python float, which has no precision of its own
                dxs[k] = dxs[k].astype(xs[i].dtype)
        return dxs

    def is_elementwise(self, inputs: Sequence[Spec]) -> bool:
        return self.base.is_elementwise(inputs[: self.base.arity])

    def pulls_back(self, recording: Operation) -> bool:
        return self.reverse and self.base is recording.call

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        spaces = inputs if self.reverse else self.base.specs(inputs[: self.base.arity])
        return [spaces[i] for i in self.results]

    def derivative(self, reverse: bool, given: Indices, results: Indices, with_key: bool) -> Operation:
        inputs, outputs = (results, given) if reverse else (given, results)
        if min(inputs) < self.linear_from:
            return Derivative(self, reverse, given, results, False)
        # A linear map is its own derivative, and its transpose is the other direction, which may have its own rule.
        sides = tuple(self.given[i - self.linear_from] for i in inputs), tuple(self.results[k] for k in outputs)
        given, results = sides[::-1] if reverse else sides
        return Derivative(self.base, self.reverse != reverse, given, results, self.linear_from > self.base.arity)

    def pruned(self, used: Sequence[bool]) -> tuple[Operation, Indices]:
        if all(used):
            return super().pruned(used)
        kept = tuple(k for k, is_used in enumerate(used) if is_used)
        return self.derivative(False, tuple(range(self.linear_from, self.arity)), kept, False), kept
