"""The outermost trace. It runs each call on the real values, and notes it in a graph.

Differentiation nests inside it, so the formulas of rules reach it as ordinary NumPy calls.
"""

from __future__ import annotations

import operator
from typing import Any, NoReturn

import numpy as np

from ..core.arrays import PYTHON_DTYPES, dtype_of, is_array
from ..core.errors import name_of, user_line
from ..core.interception import ATOMS, traced_in
from ..core.lookup import find
from ..core.overrides import ignore_derivatives
from ..core.parameters import Arguments, Keywords, by_position, parameters_of
from ..core.primitive import Primitive
from ..core.rule import REVERSE
from ..core.scalar import ScalarRule
from ..core.spelling import Function
from ..core.strong_zero import strong_multiply
from ..core.trees import leaves, map_leaves
from ..engine.inputs import private_copy
from ..engine.trace import Trace
from ..engine.traced_array import TracedArray, View
from .calls import Call, Template, after_write, is_numeric
from .graph import CALL, CONSTANT, GUARD, PART, Graph, Node, same_bits
from .indexing import basic_index, indexed, updated
from .operations import elementwise_name, folded, mapped, shipped_name, understand
from .refusal import TooLongError, Unrecordable
from .state import is_immutable
from .values import CLASSES, DISGUISED_CLASSES, Recorded, RecordedArray, node_of
from .watching import Watch

ndarray, float64 = np.ndarray, np.float64

_FACTS = {np.shape, np.ndim, np.size, np.result_type, np.common_type, np.can_cast, np.iscomplexobj, np.isrealobj}
_FACTS |= {np.einsum_path, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, "reading_order"}
_BLANKS = {np.zeros_like, np.ones_like, np.empty_like}
_WRITERS = {operator.setitem, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal, np.copyto}
_LAYOUT_READERS = {np.may_share_memory, np.shares_memory}
_TYPE_TESTS = {"isinstance", "type", "hasattr", "getattr"}


class Recorder(Trace):
    direction = ""

    def __init__(self, disguise: bool) -> None:
        super().__init__()
        self.graph = Graph()
        self.classes: Any = DISGUISED_CLASSES if disguise else CLASSES
        self.flaw: str | None = None
        """Why the graph must not be replayed, even if this run's result is right."""
        self.failure: Exception | None = None
        """Why this run's result can't be trusted. The function may have caught the exception."""
        self.last_guard: str | None = None
        self._aliases: list[tuple[TracedArray, int, Any, Any]] = []
        self._watches: list[Watch] = []
        self._inlining = False

    def wrap(self, value: Any, link: Any) -> Any:
        cls = type(value)
        if link is not None and link.op is CONSTANT:
            link = None
        if cls is ndarray:
            x = self.classes["array"](self, value, link)
            x.shape, x.dtype = value.shape, value.dtype
        else:
            dtype = PYTHON_DTYPES[cls] if cls in PYTHON_DTYPES else value.dtype
            x = self.classes[dtype.kind](self, value, link)
            x.shape, x.dtype = (), dtype
        return x

    def lift(self, x: Any) -> Any:
        return self.wrap(private_copy(x), None) if is_numeric(x) else x

    def abandon(self, reason: str) -> NoReturn:
        self.failure = Unrecordable(f"{reason}, at {user_line()}")
        raise self.failure

    def require_ours(self, x: Any) -> None:
        if any(not isinstance(value, Recorded) or value.trace is not self for value in traced_in((x,))):
            self.abandon("it mixes its arguments with values that another engine is tracing")

    def pin(self, x: Recorded) -> Any:
        value, link = x.held()
        if link is not None and self.live:
            if self._inlining:
                raise Unrecordable
            self._add(GUARD, None, (link,), private_copy(value), None, GUARD)
            self.last_guard = user_line()
        return value

    def _add(self, *description: Any) -> Node:
        try:
            return self.graph.add(*description)
        except TooLongError as error:
            self.failure = error
            raise

    def note_alias(self, x: RecordedArray, alias: Any = None) -> None:
        """In a plain run `x` shares its memory with the caller's array, or with `alias`. So neither may change."""
        root = x.root
        self._aliases.append((root, root.memory.writes if root.memory else 0, alias, private_copy(alias)))

    def check_aliases(self) -> None:
        for root, writes, alias, copy in self._aliases:
            if (root.memory.writes if root.memory else 0) != writes or (
                alias is not None and not same_bits(alias, copy)
            ):
                shared = "an argument" if alias is None else "an array that it has passed to np.asarray"
                raise Unrecordable(f"it writes to {shared}. Write to a copy")
        if not all(watch.holds() for watch in self._watches):
            self.flaw = "it changes an object after passing it to a primitive"

    def _run(self, f: Function, *args: Any) -> Any:
        try:
            return f(*args)
        except Exception as error:  # the function may catch it, and go a way that depends on these values
            self.flaw = f"it catches {type(error).__name__} from {user_line()}"
            raise

    def unary(self, f: Function, x: Any) -> Any:
        return self._elementwise(f, (x,))

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        return self._elementwise(f, (left, right))

    def _elementwise(self, f: Function, args: Arguments) -> Any:
        name = elementwise_name(f)
        if name is None or not self.live:
            return None
        values, varies = [], False
        for x in args:
            cls = type(x)
            if cls is float or cls is int:
                values.append(x)
            elif issubclass(cls, Recorded) and x.trace is self:
                if self.written and issubclass(cls, TracedArray):
                    x.refresh()
                values.append(x.value)
                varies = varies or x.link is not None
            elif is_numeric(x):
                values.append(x)
            else:
                return None
        body = strong_multiply.body if f is strong_multiply else f
        y = self._run(body, *values) if varies else self._run(folded, body, values)
        if type(y) is not float64 and not is_numeric(y):
            return None
        if not varies:
            return self.wrap(y, None)
        graph = self.graph
        result = self.wrap(y, mapped(graph, f, name, tuple([node_of(graph, x) for x in args]), y))
        if type(y) in PYTHON_DTYPES and (name is np.power or (name in _DIVISIONS and isinstance(args[1], Recorded))):
            self._guard_python_arithmetic(name, args, result)
        return result

    def _guard_python_arithmetic(self, name: Function, args: Arguments, result: Any) -> None:
        """Where NumPy's numbers give infinity or NaN, Python's raise an error or turn complex."""
        if not np.isfinite(result):
            self.flaw = f"its arithmetic on Python floats is not finite at {user_line()}"
        if name is np.power and type(args[1]) is not int and dtype_of(args[0]).kind != "c":
            bool(args[0] < 0)

    def linear(self, f: Function, x: TracedArray, option: Any) -> Any:
        index = basic_index(option) if f is operator.getitem and self.live else None
        if index is None:
            return None
        x.refresh()
        y = self._run(f, x.value, option)
        result = self.wrap(y, x.link and indexed(self.graph, x.link, index, y))
        if type(y) is ndarray:
            self.note_view(result, x, f, (option,), {})
        return result

    def write(self, root: TracedArray, index: Any, value: Any, link: Any) -> Any:
        if link is None and root.link is None:
            return None
        graph, basic = self.graph, basic_index(index)
        before = root.value
        if root.link is None:  # the entries that were replaced don't matter, and most constants to write to are zeros
            before = after_write(operator.setitem, before, index, 0)
        if basic is None or not is_numeric(value):
            source = value if link is None else self.wrap(value, link)
            return self._call(after_write, (operator.setitem, self.wrap(before, root.link), index, source), {}).link
        node = updated(graph, root.link or graph.constant(before), basic, link or graph.constant(value), before)
        return None if node.op is CONSTANT else node

    def apply(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        if not self.live:  # a value that the function has stored somewhere goes on acting as the plain one
            template = Template(args, kwargs)
            return template.call(f, [x.held()[0] if isinstance(x, Recorded) else x for x in template.operands])
        if kwargs:
            args, kwargs = by_position(f, args, {} if _names_own_dtype(f, args, kwargs) else kwargs)
        if not kwargs and (f is not np.where or len(args) == 3) and (result := self._elementwise(f, args)) is not None:
            return result
        if f is ignore_derivatives:
            return args[0]
        if shipped_name(f) == "_checkpointed":  # a replay keeps no tape, so only its body matters
            return f.body(*args)  # type: ignore[attr-defined]
        if f in _WRITERS or (isinstance(getattr(f, "__self__", None), np.ufunc) and f.__name__ == "at"):
            return self._write_by(f, args, kwargs)
        if f in _LAYOUT_READERS or (f in (np.ravel, np.reshape) and _reads_layout(args, kwargs)):
            self.abandon(f"it calls {name_of(f)} in a way that depends on where an array lies in memory")
        if shipped_name(f) and not kwargs and (result := self._inline(f, args)) is not None:
            return result
        return self._call(f, args, kwargs)

    def _write_by(self, f: Function, args: Arguments, kwargs: Keywords) -> None:
        target = args[0] if args else None
        new = self._call(after_write, (f, *args), kwargs)
        if not isinstance(target, Recorded):
            new = new.pinned()
        target[...] = new  # type: ignore[index]

    def _inline(self, f: Any, args: Arguments) -> Any:
        """Record the body of one of our own elementwise primitives, if it is one formula for all values."""
        match, code = find(REVERSE, f, args, {}), getattr(f.body, "__code__", None)
        if not (match and type(match.rule) is ScalarRule and code and _TYPE_TESTS.isdisjoint(code.co_names)):
            return None
        before = len(self.graph.nodes), self._inlining, self.flaw, self.failure
        self._inlining = True
        try:
            y = f.body(*map(private_copy, args))
        except TooLongError:
            raise
        except Exception:
            self.graph.forget_since(before[0])
            y = None
        _, self._inlining, self.flaw, self.failure = before
        return y

    def _call(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        template, graph = Template(args, kwargs), self.graph
        operands, template.operands = template.operands, []
        ours = [x for x in operands if isinstance(x, Recorded)]
        for x in ours:
            if isinstance(x, TracedArray):
                x.refresh()
        if any(x.trace is not self and x.trace.live for x in ours) or traced_in(template.others):
            self.abandon("it mixes its arguments with values that another engine is tracing")
        values = [x.value if isinstance(x, Recorded) else x for x in operands]
        nodes = None
        if (shipped_name(f) or f) in _FACTS:
            return template.call(getattr(f, "body", f), values)
        if f in _BLANKS and len(ours) == 1 and ours[0] is args[0]:
            y = template.call(f, values)
            return self.wrap(y, None) if is_numeric(y) else y

        foreign = isinstance(f, Primitive) and not shipped_name(f)
        body = f.body if isinstance(f, Primitive) else f
        count, watched = len(graph.nodes), foreign or _may_overwrite(f, args, kwargs)
        given = [private_copy(x) for x in values] if watched else values
        y = self._run(template.call, body, given)
        if watched and not all(map(same_bits, given, values)):
            self.abandon(f"{name_of(f)} overwrites its argument")
        if len(graph.nodes) != count or traced_in((y,)):
            self.abandon(f"{name_of(f)} uses values that it isn't given as arguments")

        node, varies = None, foreign or any(x.link is not None and x.trace is self for x in ours)
        if varies and (node := understand(graph, f, args, kwargs, y)) is None:
            nodes = tuple(
                [node_of(graph, x if getattr(x, "trace", None) is self else v) for x, v in zip(operands, values)]
            )
            private = tuple(foreign and isinstance(x, TracedArray) for x in operands) if watched else ()
            result = self._opaque(Call(body, template, [], private), nodes, y, foreign)
        else:
            result = (
                self.wrap(y, node) if is_numeric(y) else map_leaves(lambda path, leaf: self._constant_leaf(leaf), y)
            )
        self._note_views(result, y, f, args, kwargs, operands, given)
        return result

    def _constant_leaf(self, leaf: Any) -> Any:
        return self.wrap(leaf, None) if type(leaf) is ndarray and is_numeric(leaf) else leaf

    def _opaque(self, call: Call, operands: tuple[Node, ...], y: Any, foreign: bool) -> Any:
        if not all(map(is_immutable, call.template.others)):
            self._watches.append(Watch(call.template.others, everything=True))
        found = leaves(y)
        for path, leaf in found:
            if not is_numeric(leaf) and (type(leaf) not in ATOMS or not (path or foreign)):
                self.abandon(f"{name_of(call.f)} returns a {type(leaf).__name__}, which is not a number or an array")
            call.expected.append((path, Node(PART, None, (), None, leaf) if is_numeric(leaf) else leaf))
        own = private_copy if foreign else lambda leaf: leaf  # a user's function may use its buffer again
        if is_numeric(y):
            return self.wrap(own(y), self._add(CALL, call.run, operands, None, y))
        whole, places = self._add(CALL, call.run, operands, None, []), {path: i for i, (path, _) in enumerate(found)}

        def part(path: Any, leaf: Any) -> Any:
            if not is_numeric(leaf):
                return leaf
            return self.wrap(own(leaf), self._add(PART, operator.itemgetter(places[path]), (whole,), None, leaf))

        return map_leaves(part, y)

    def _note_views(
        self, result: Any, y: Any, f: Function, args: Arguments, kwargs: Keywords, operands: Any, given: Any
    ) -> None:
        """A result that shares memory with an operand must see later writes. If it can't, a write is an error."""
        pairs = zip(leaves(result), leaves(y)) if type(y) is not ndarray else [((0, result), (0, y))]
        for (_, view), (_, value) in pairs:
            for x, memory in zip(operands, given) if isinstance(view, TracedArray) else ():
                if type(memory) is ndarray and (
                    value is memory or (value.base is not None and np.may_share_memory(value, memory))
                ):
                    if not isinstance(x, TracedArray):
                        self.note_alias(view)  # type: ignore[arg-type]
                    elif view is result and x is args[0] and len(operands) == 1 and not isinstance(f, Primitive):
                        view.view_of = View(x, f, args[1:], kwargs, view.dtype == x.dtype)
                    else:
                        view.view_of = View(x, f, None, {}, False)


_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def _names_own_dtype(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    """Whether the only keyword of a ufunc is the float dtype that it would compute in anyway."""
    if kwargs.keys() != {"dtype"} or kwargs["dtype"] is None or not elementwise_name(f) or not all(map(is_array, args)):
        return False
    return np.result_type(*args) == kwargs["dtype"] and np.dtype(kwargs["dtype"]).char in "fd"


def _reads_layout(args: Arguments, kwargs: Keywords) -> bool:
    return any(type(x) is str and x in "AaKk" for x in (*args, *kwargs.values()))


def _may_overwrite(f: Function, args: Arguments, kwargs: Keywords) -> bool:
    """np.median and np.nan_to_num, for example, can be told to work in their argument's memory."""
    names = (*parameters_of(f).positional[: len(args)], *kwargs)
    return "overwrite_input" in names or (f is np.nan_to_num and "copy" in names)
