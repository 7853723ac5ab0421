"""`einsum`, in all its spellings.

It is defined in three steps: take the diagonals of repeated labels, sum the axes that only one operand has, and
`contract` the rest. The cotangent of an operand of `contract` is again such a contraction.
"""

from __future__ import annotations

import functools
import math
import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import (
    AbstractZero,
    NoRuleError,
    NoTangent,
    Pullback,
    Thunk,
    ZeroTangent,
    as_array,
    composite_rule,
    frule,
    linear_rule,
    primitive,
    rrule,
)
from .aliases import Array, DType, Function, Tangents
from .overriding import overridable
from .precision import safe_terms, widened
from .products import as_operand, conj, contract_strongly
from .selecting import diagonal_transpose

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's integer labels

# Below this many terms, planning a contraction takes longer than NumPy's plain loop.
_WORTH_PLANNING = 100_000

Shapes = tuple[tuple[int, ...], ...]


def _comparable(shapes: Shapes) -> Any:
    """The shapes, with infinity for each length that is not known yet. That is NaN, which differs from itself."""
    return [[n if n == n else math.inf for n in shape] for shape in shapes]


def _sizes(inputs: Sequence[str], shapes: Shapes) -> dict[str, int]:
    """The length of each label, after broadcasting."""
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, _comparable(shapes)):
        for label, n in zip(labels, shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                raise ValueError(f"einsum's operands of shapes {shapes} could not be broadcast together")
    return sizes


@functools.lru_cache(maxsize=1024)
def _is_heavy(subscripts: str, shapes: Shapes) -> bool:
    """Whether each entry is used so often that matrix products beat one loop over all terms."""
    inputs, output = subscripts.split("->")
    sizes = _sizes(inputs.split(","), shapes)
    largest = max(math.prod(sizes[label] for label in labels) for labels in (*inputs.split(","), output))
    return math.prod(sizes.values()) > max(_WORTH_PLANNING, 4 * largest)


def _terms(subscripts: str, shapes: Shapes) -> int:
    """How many products make one entry of the result."""
    inputs, output = subscripts.split("->")
    return math.prod(n for label, n in _sizes(inputs.split(","), shapes).items() if label not in output)


@primitive
def contract(subscripts: str, *operands: Array) -> Array:
    """`einsum` for subscripts in which every label occurs in two or more terms, once in each, and isn't broadcast."""
    return np.einsum(subscripts, *operands, optimize=_is_heavy(subscripts, tuple(map(np.shape, operands))))


@primitive
@overridable
def strong_contract(subscripts: str, *operands: Array) -> Array:
    """`contract`, where an entry of exactly 0 contributes 0, even if it meets infinity or NaN."""
    dtype, contraction = np.result_type(*operands), functools.partial(contract.body, subscripts)
    if safe_terms(dtype) < math.inf and (terms := _terms(subscripts, tuple(map(np.shape, operands)))) > safe_terms(
        dtype
    ):
        return contract_strongly(contraction, [widened(x, terms) for x in operands]).astype(dtype)
    return contract_strongly(contraction, operands)


@functools.lru_cache(maxsize=1024)
def _transposed(subscripts: str, i: int) -> str:
    """The contraction in which operand `i` and the output have changed places."""
    inputs, output = subscripts.split("->")
    labels = inputs.split(",")
    return ",".join([*labels[:i], output, *labels[i + 1 :]]) + "->" + labels[i]


@frule.register(contract)
@frule.register(strong_contract)
def contract_frule(tangents: Tangents, f: Function, subscripts: str, *operands: Array) -> tuple[Array, Array]:
    terms = [
        strong_contract(subscripts, *operands[:i], dx, *operands[i + 1 :])
        for i, dx in enumerate(tangents[2:])
        if not isinstance(dx, AbstractZero)
    ]
    return f(subscripts, *operands), sum(terms, ZeroTangent())


@rrule.register(contract)
@rrule.register(strong_contract)
def contract_rrule(f: Function, subscripts: str, *operands: Array) -> tuple[Array, Pullback]:
    def cotangent(i: int, dy: Array) -> Array:
        before, after = map(conj, operands[:i]), map(conj, operands[i + 1 :])
        return strong_contract(_transposed(subscripts, i), *before, dy, *after)

    def contract_pullback(dy: Array) -> Tangents:
        return NoTangent(), NoTangent(), *(Thunk(functools.partial(cotangent, i, dy)) for i in range(len(operands)))

    return f(subscripts, *operands), contract_pullback


def _as_letters(sublist: Sequence[Any]) -> str:
    """A list of integer labels as letters."""
    if not all(label is ... or 0 <= operator.index(label) < len(_LETTERS) for label in sublist):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    return "".join("..." if label is ... else _LETTERS[label] for label in sublist)


@functools.lru_cache(maxsize=1024)
def _parsed(subscripts: str, shapes: Shapes) -> tuple[tuple[str, ...], str]:
    """A letter for each axis of each operand, and of the output."""
    np.einsum(subscripts, *(np.ones((1,) * len(shape)) for shape in shapes))  # NumPy rejects bad subscripts
    text, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = text.split(",")
    widths = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    stack = "".join(letter for letter in _LETTERS if letter not in text)[: max(widths)]
    if len(stack) < max(widths):
        raise NoRuleError(f"the derivative of einsum is limited to {len(_LETTERS)} distinct axes")
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if text.count(letter) == 1)
    inputs = tuple(term.replace("...", stack[len(stack) - width :]) for term, width in zip(terms, widths))
    return inputs, output.replace("...", stack)


@primitive
def writable_diagonal(x: Array, i: int, j: int) -> Array:
    """`np.diagonal`, as the view that `einsum` gives: one that can be written to."""
    diagonal = np.diagonal(x, 0, i, j)
    if isinstance(x, np.ndarray) and x.flags.writeable:
        diagonal.setflags(write=True)
    return diagonal


linear_rule(writable_diagonal, lambda dy, x, i, j: diagonal_transpose(dy, x, 0, i, j))


def _diagonals(labels: str, x: Array) -> tuple[str, Array]:
    """`x` with no label repeated."""
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        i, j = labels.index(label), labels.rindex(label)
        if x.shape[i] != x.shape[j]:
            raise ValueError(f"einsum can't take a diagonal of axes of lengths {x.shape[i]} and {x.shape[j]}")
        labels, x = labels[:i] + labels[i + 1 : j] + labels[j + 1 :] + label, writable_diagonal(x, i, j)
    return labels, x


@functools.lru_cache(maxsize=1024)
def _lone_axes(inputs: tuple[str, ...], output: str, shapes: Shapes) -> tuple[list[tuple[int, ...]], str]:
    """Each operand's axes that meet no other (they are broadcast, or only summed), and the subscripts without them."""
    sizes, shapes = _sizes(inputs, shapes), _comparable(shapes)
    full = ["".join(c for c, n in zip(labels, shape) if n == sizes[c]) for labels, shape in zip(inputs, shapes)]
    everywhere = "".join(full) + output
    kept = ["".join(c for c in labels if everywhere.count(c) > 1) for labels in full]
    lone = [tuple(i for i, c in enumerate(labels) if c not in keep) for labels, keep in zip(inputs, kept)]
    return lone, ",".join(kept) + "->" + output


def _contracted(inputs: Sequence[str], output: str, operands: Sequence[Array]) -> Array:
    lone, subscripts = _lone_axes(tuple(inputs), output, tuple(x.shape for x in operands))
    if any(lone):
        dtype = np.result_type(*(x.dtype for x in operands))
        operands = [np.sum(x, axis=axes, dtype=dtype) if axes else x for x, axes in zip(operands, lone)]
    if len(operands) > 1:
        return contract(subscripts, *operands)
    return np.transpose(operands[0], [subscripts.index(c) for c in output]) if output else operands[0][()]


def _in_steps(inputs: list[str], output: str, operands: list[Array], optimize: Any) -> Array:
    """Contract a few operands at a time, so that the pullback reuses the partial results."""
    outlines = [np.broadcast_to(0.0, x.shape) for x in operands]
    _, *path = np.einsum_path(",".join(inputs) + "->" + output, *outlines, optimize=optimize)[0]
    for step in path:
        labels, group = zip(*((inputs.pop(i), operands.pop(i)) for i in sorted(step, reverse=True)))
        needed = "".join(inputs) + output
        result = "".join(c for c in dict.fromkeys("".join(labels)) if c in needed) if inputs else output
        inputs.append(result)
        operands.append(_contracted(labels, result, group))
    return operands[0]


@composite_rule(np.einsum, view=True)
def einsum(*args: Any, optimize: Any = False, dtype: DType = None, order: Any = "K", casting: Any = "safe") -> Array:
    if isinstance(args[0], str):
        subscripts, given = args[0], args[1:]
    else:
        given = args[:-1:2]
        subscripts = ",".join(map(_as_letters, args[1::2])) + ("->" + _as_letters(args[-1]) if len(args) % 2 else "")
    operands = [as_operand(as_array(x)) for x in given]
    written, output = _parsed(subscripts, tuple(x.shape for x in operands))
    is_view = len(operands) == 1 and set(written[0]) == set(output)  # NumPy then heeds neither dtype nor order
    if (dtype is not None or casting != "safe") and not is_view:
        dtype = np.result_type(*(x.dtype for x in operands)) if dtype is None else dtype
        if not all(np.can_cast(x.dtype, dtype, casting) for x in operands):
            raise TypeError(f"einsum can't cast its operands to {np.dtype(dtype)} according to the rule {casting!r}")
        operands = [x.astype(dtype) for x in operands]
    inputs, operands = map(list, zip(*map(_diagonals, written, operands)))
    if len(operands) > 2 and (
        optimize or _is_heavy(",".join(inputs) + "->" + output, tuple(x.shape for x in operands))
    ):
        y = _in_steps(inputs, output, operands, optimize or "greedy")
    else:
        y = _contracted(inputs, output, operands)
    return np.copy(y, order) if order != "K" and output and not is_view else y
