"""From a wrong entry to its likely cause: the usual mistakes are tried on a dense block of the Jacobian around it."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from .cells import Claim, Mismatch, Sample
from .comparison import Reference
from .space import Leaf, Space

_BLOCK = 48
_BLOCK_OF_LARGE = 8
_SMALL = 2e-3
"""An error below this share of the slopes may be the function's own."""


def explain(reference: Reference, claim: Claim, wrong: Mismatch) -> str:
    """The report of a mismatch: the entry, the two numbers, and the likely cause."""
    inputs, outputs = reference.inputs, reference.outputs
    off = abs(wrong.got - wrong.expected)
    relative = f" ({100 * off / abs(wrong.expected):.3g}%)" if abs(wrong.expected) > wrong.tolerance else ""
    expected = f"{wrong.expected:.10g}, by finite differences"
    if wrong.kinked:
        expected = f"{wrong.expected:.6g} +- {wrong.tolerance:.6g}, between the two slopes of a corner"
    x = inputs.label(wrong.column)
    lines = [
        f"{claim.source} is wrong for {inputs.leaf_of(wrong.column).name}.",
        f"  entry:    d {outputs.label(wrong.row)} / d {x}, at {x} = {inputs.point[wrong.column]:.10g}",
        f"  got:      {wrong.got:.10g}",
        f"  expected: {expected}",
    ]
    if np.isfinite(off):
        lines.append(f"  off by:   {off:.3g}{relative}, where {wrong.tolerance:.2g} is allowed")
    return "\n".join([*lines, f"Likely cause: {next(Block(reference, claim, wrong).causes())}"])


def shape_cause(given: tuple[int, ...], wanted: tuple[int, ...], reverse: bool) -> str:
    """The likely cause of a tangent with the wrong shape."""
    if given[::-1] == wanted or (len(given) > 2 and (*given[:-2], given[-1], given[-2]) == wanted):
        return "a missing or extra transpose."
    if np.prod(given) == np.prod(wanted):
        return "a missing reshape, or an axis of length 1 too many or too few."
    if _broadcasts(wanted, given):
        return "a missing unbroadcast: sum over the axes that broadcasting added, with chainrules.unbroadcast(dx, x)."
    if _broadcasts(given, wanted):
        return "a missing np.broadcast_to: a tangent has the full shape of its value, even where its entries are equal."
    return "swapped arguments, or a missing transpose." if reverse else "a missing transpose, or a wrong axis."


def _above(error: float) -> str:
    """A power of ten with some room over `error`."""
    return f"{10 ** np.ceil(np.log10(4 * error)):.0e}"


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return len(small) <= len(large) and all(m in (1, n) for m, n in zip(small[::-1], large[::-1]))


def _window(leaf: Leaf, around: int, count: int) -> np.ndarray:
    """Up to `count` neighbouring coordinates, counted within the leaf. Both parts of a complex entry stay together."""
    start = max(0, min(around - around % 2 - count // 2, leaf.size - count))
    return np.arange(start, min(start + count, leaf.size))


def _unit(space: Space, coordinate: int) -> np.ndarray:
    vector = np.zeros(space.size)
    vector[coordinate] = 1
    return space.project(vector)


class Block:
    """Part of the Jacobian of one output leaf (rows) in one input leaf (columns), as claimed and as measured."""

    def __init__(self, reference: Reference, claim: Claim, wrong: Mismatch) -> None:
        self.reference, self.claim, self.wrong = reference, claim, wrong
        x = self.x = reference.inputs.leaf_of(wrong.column)
        y = self.y = reference.outputs.leaf_of(wrong.row)
        count = _BLOCK if max(x.size, y.size) <= 1000 else _BLOCK_OF_LARGE
        self.columns = _window(x, wrong.column - x.span.start, count)
        self.rows = _window(y, wrong.row - y.span.start, count)
        if x.size == y.size:  # the same entries both ways, so that the block can be compared with its transpose
            self.columns = self.rows = np.union1d(self.columns, self.rows)
        rows, columns = self.rows + y.span.start, self.columns + x.span.start
        if claim.reverse:
            self.got = np.array([claim.apply(_unit(reference.outputs, row))[columns] for row in rows])
        else:
            self.got = np.array([claim.apply(_unit(reference.inputs, column))[rows] for column in columns]).T
        self.expected, self.error = self._measure(x)

    def _measure(self, leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows + self.y.span.start
        sample = Sample(self.reference, list((self.columns + leaf.span.start)[:, None]))
        value, error = sample.slope.value, sample.slope.error
        for k in range(len(value)):
            if not error[k, rows].max() <= 1e-4 * np.abs(value[k, rows]).max():
                sample.refine(k, rows)
        weights = np.array([sample.entry(k) or 1.0 for k in range(len(value))])
        return value[:, rows].T / weights, error[:, rows].T / np.abs(weights)

    def _close(self, a: np.ndarray, b: np.ndarray, error: np.ndarray) -> np.ndarray:
        return np.abs(a - b) <= error + max(self.claim.rtol, 100 * self.claim.eps) * np.abs(b)

    def _is(self, matrix: np.ndarray) -> bool:
        """Whether `matrix`, the claim with one mistake undone, is right."""
        return bool(self._close(matrix, self.expected, self.error).all())

    def causes(self) -> Iterator[str]:
        """Each mistake that fits, the most telling first."""
        got, expected, wrong, name = self.got, self.expected, self.wrong, self.x.name
        if not np.isfinite(wrong.got):
            yield "0 * inf, 0 / 0 or an overflow in the formula. The function itself has a finite derivative here."
        if not got.any():
            yield (
                f"no derivative reaches {name}: its entry is a zero or is left out, or ignore_derivatives hides it. "
                "If it is meant to have none, mark it with constant()."
            )
        if self._is(-got):
            yield "a wrong sign."
        yield from self._conjugates()
        yield from self._swaps()
        yield from self._factors()
        yield from self._transposes()
        yield from self._symmetry()
        bad = ~self._close(got, expected, self.error)
        busy = np.abs(expected) > self.error
        yield from self._tolerance(bad)
        if not got[bad].any():
            shared = (busy.sum(axis=0) > 1)[bad.any(axis=0)].all()
            yield (
                f"an entry of {name} feeds several outputs, and only some are counted. A repeated index needs "
                "np.add.at, not assignment; a broadcast needs chainrules.unbroadcast."
                if shared and self.claim.reverse
                else "a missing term: the wrong entries are all 0."
            )
        if not busy[bad].any():
            yield "a missing mask, or a wrong index: the rule gives a derivative where the function has none."
        if np.allclose(np.sort(got, axis=None), np.sort(expected, axis=None), rtol=1e-4, atol=self.error.max()):
            yield "the right numbers in the wrong places: a wrong axis or order, or a permutation not inverted."
        wrong_columns = int(bad.any(axis=0).sum())
        if 0 < wrong_columns <= len(self.columns) / 2:
            yield (
                f"a special case, or a missing term that is small elsewhere: of {len(self.columns)} entries of {name} "
                f"examined, {wrong_columns} {'is' if wrong_columns == 1 else 'are'} wrong."
            )
        yield "a wrong formula. It is not just a sign, a factor, a transpose or a conjugate."

    def _tolerance(self, bad: np.ndarray) -> Iterator[str]:
        """A solver's error is small beside the largest slope, though not always beside the entry that it lands in."""
        off = np.append(np.abs(self.got - self.expected)[bad], abs(self.wrong.got - self.wrong.expected))
        share = np.max(off / np.abs(np.append(self.expected[bad], self.wrong.expected)))
        top = np.abs(self.expected).max()
        if share < _SMALL:
            options = f"rtol={_above(share)}"
        elif off.max() < _SMALL * top:
            options = f"rtol={_above(off.max() / top)}, atol={_above(off.max())}"
        else:
            return
        yield (
            "a solver's tolerance, a rounded constant, an approximation or a small missing term. If the function is "
            f"only that accurate, pass {options}; or tighten the solver, and see whether the error shrinks."
        )

    def _conjugates(self) -> Iterator[str]:
        # Conjugating a complex vector negates every other coordinate.
        rows = np.where(self.rows % self.y.parts, -1, 1)[:, None]
        columns = np.where(self.columns % self.x.parts, -1, 1)
        if any(self._is(self.got * signs) for signs in (rows * columns, rows, columns)):
            yield (
                "a missing or extra conjugate. A pullback multiplies by the conjugate of the derivative; "
                "a pushforward by the derivative itself."
            )
        if self._is(np.where(rows * columns < 0, self.expected, self.got)) and not self.got[rows * columns < 0].any():
            yield "an imaginary part was dropped."

    def _swaps(self) -> Iterator[str]:
        for other in self.reference.inputs.leaves:
            if other is not self.x and other.size == self.x.size and self._close(self.got, *self._measure(other)).all():
                yield f"swapped arguments: this is the derivative for {other.name}, not for {self.x.name}."

    def _factors(self) -> Iterator[str]:
        at = np.unravel_index(
            np.argmax(np.nan_to_num(np.abs(self.expected) / self.error, posinf=1e300)), self.got.shape
        )
        factor = float(self.got[at] / self.expected[at])
        several = (np.abs(self.expected) > self.error).sum() > 1
        if not (np.isfinite(factor) and factor and self._is(self.got / factor)):
            return
        simple = Fraction(factor).limit_denominator(64)
        exact = abs(float(simple) / factor - 1) < 1e-5
        if (several or exact) and abs(factor - 1) > _SMALL:
            sizes = self.x.size / self.y.size
            counted = sizes != 1 and any(abs(factor * ratio - 1) < 1e-5 for ratio in (sizes, 1 / sizes))
            yield (
                f"a constant factor: the rule gives {simple if exact else format(factor, '.7g')} times the derivative."
                + (" That is the number of entries combined: a sum and a mean may be mixed up." if counted else "")
            )

    def _symmetry(self) -> Iterator[str]:
        x = self.x
        if len(x.shape) > 1 and x.shape[-1] == x.shape[-2] and len(self.columns) == x.size == np.prod(x.shape):
            mirror = self.columns.reshape(x.shape).swapaxes(-1, -2).ravel()
            if self._close(*(m + m[:, mirror] for m in (self.got, self.expected, self.error))).all():
                yield (
                    f"the rule is right only for symmetric changes of {x.name}. If the function reads one triangle, "
                    "the derivative is 0 in the other. Or give the matrix a type whose ProjectTo keeps it symmetric."
                )

    def _transposes(self) -> Iterator[str]:
        candidates = [self.got.T] if self.x.size == self.y.size else []
        if self.x.size == self.y.size and self.x.parts == self.y.parts == 2:  # conjugated, but not transposed
            signs = np.where(self.rows % 2, -1, 1)
            candidates.append(self.got.T * np.outer(signs, signs))
        for axis, leaf, taken in ((0, self.y, self.rows), (1, self.x, self.columns)):
            if len(leaf.shape) > 1 and len(taken) == leaf.size == np.prod(leaf.shape) * leaf.parts:
                order = taken.reshape(*leaf.shape, leaf.parts).swapaxes(-2, -3).ravel()
                candidates += [self.got.take(order, axis), self.got.take(np.argsort(order), axis)]
        if any(map(self._is, candidates)):
            yield "a missing or extra transpose."
