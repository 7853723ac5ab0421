"""A copy of a function's code in which each call, operator and attribute first consults a module of hooks.

The copy is compiled from the function's source, and only if that source compiles to the very code that is running.
It keeps the file's name and line numbers, and runs with the function's own globals and closure.
"""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import os
import threading
import warnings
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from ...core.values.aliases import Value

_PLACEHOLDER = "<chainrules.adapt hooks>"
_STEMS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.MatMult: "matmul", ast.Mod: "mod", ast.FloorDiv: "floordiv"},
}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_CACHE_LIMIT = 4096
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
# By id, because equal code objects may come from different files. Holding the original keeps its id its own.
_cache: dict[int, tuple[CodeType, CodeType | None]] = {}


def _hook(name: str, at: ast.AST, *args: Value) -> Any:
    """The expression `hooks.name(*args)`. A constant holds the module's place, so that no variable is needed."""
    given: list[Any] = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in args]
    return ast.copy_location(ast.Call(ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load()), given, []), at)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*_SCOPES, ast.comprehension)):
            yield from _in_scope(child)


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.locals: set[str] = set()

    def _scope(self, node: Any) -> Any:
        outer, self.locals = self.locals, set()
        if not isinstance(node, ast.ClassDef):
            inside = list(_in_scope(node))
            self.locals = {x.id for x in inside if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
            self.locals |= {x.arg for x in inside if isinstance(x, ast.arg)}
            self.locals -= {name for x in inside if isinstance(x, (ast.Global, ast.Nonlocal)) for name in x.names}
        annotation, node.returns = getattr(node, "returns", None), None
        self.generic_visit(node)
        node.returns = annotation
        self.locals = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _scope

    def _unchanged(self, node: Any) -> Any:
        return node

    visit_arg = visit_MatchValue = visit_MatchClass = visit_MatchMapping = _unchanged

    def visit_Match(self, node: ast.Match) -> Any:
        """A pattern can't hold a call, so a guard before it puts `hooks.pattern(cls)` into a variable for it."""
        self.generic_visit(node)
        cases = []
        for case in node.cases:
            for part in [x for x in ast.walk(case.pattern) if isinstance(x, ast.MatchClass)]:
                name = f"<class at {part.lineno}:{part.col_offset}>"
                store = ast.NamedExpr(ast.Name(name, ast.Store()), _hook("pattern", part, part.cls))
                never = ast.Compare(store, [ast.Is()], [ast.Constant(...)])
                cases.append(ast.match_case(ast.MatchAs(), never, [ast.Pass()]))
                part.cls = ast.Name(name, ast.Load())
            cases.append(case)
        node.cases = cases
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.func = _hook("callee", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        mangled = node.attr.startswith("__") and not node.attr.endswith("__")
        is_hooked = isinstance(node.ctx, ast.Load) and not mangled
        return _hook("attribute", node, node.value, node.attr) if is_hooked else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Del):
            node.value = _hook("operand", node.value, node.value)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub) and not _is_literal(node):
            node.operand = _hook("operand", node.operand, node.operand)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if type(node.op) not in _STEMS or (_is_literal(node.left) and _is_literal(node.right)):
            return node
        return _hook("binary", node, _STEMS[type(node.op)], node.left, node.right)

    def _claims(self, node: ast.stmt, targets: list[Any]) -> list[ast.stmt]:
        """`a = own(a); a = claim([a])` for each local variable whose array the statement writes to."""
        names = []
        for target in targets:
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Name) and target.id in self.locals:
                names.append(target.id)
        statements = []
        for name in names:
            statements.append(_assign(node, name, _hook("own", node, ast.Name(name, ast.Load()))))
            box = ast.List([ast.Name(name, ast.Load())], ast.Load())
            statements.append(_assign(node, name, _hook("claim", node, box)))
        return statements

    def visit_Assign(self, node: ast.Assign) -> Any:
        targets = [x for target in node.targets for x in getattr(target, "elts", [target])]
        binds = any(isinstance(x, ast.Name) for x in targets) or ast.NamedExpr in map(type, ast.walk(node))
        claims = [] if binds else self._claims(node, [x for x in targets if isinstance(x, ast.Subscript)])
        return [*claims, self.generic_visit(node)]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        claims, target = self._claims(node, [node.target]), node.target
        self.generic_visit(node)
        if not isinstance(target, ast.Name) or type(node.op) not in _STEMS:
            return [*claims, node]
        update = _hook("in_place", node, _STEMS[type(node.op)], ast.Name(target.id, ast.Load()), node.value)
        return [*claims, _assign(node, target.id, update)]


def _assign(at: ast.AST, name: str, value: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _inner(code: CodeType) -> list[CodeType]:
    return [x for x in code.co_consts if isinstance(x, CodeType)]


def _linked(code: CodeType, hooks: ModuleType) -> CodeType:
    """`code`, with the module `hooks` in the placeholder's place."""

    def link(x: Value) -> Any:
        return _linked(x, hooks) if isinstance(x, CodeType) else hooks if type(x) is str and x == _PLACEHOLDER else x

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


def _paired(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    """Each function nested in `old`, with its counterpart in `new`."""
    olds, news = _inner(old), _inner(new)
    if [(x.co_name, x.co_freevars) for x in olds] == [(x.co_name, x.co_freevars) for x in news]:
        for pair in zip(olds, news):
            yield pair
            yield from _paired(*pair)


class _Source:
    """One file. Each top-level statement is rewritten when a function in it is first needed."""

    def __init__(self, filename: str, text: str) -> None:
        tree = ast.parse(text)
        self.filename, self.statements = filename, tree.body
        found = (x for x in _in_scope(tree) if isinstance(x, (ast.Import, ast.ImportFrom)))
        self.imports: list[Any] = [x for x in found if getattr(x, "module", None) != "__future__"]
        self.pairs: list[tuple[CodeType, CodeType]] = []

    def _compile(self, statements: list[ast.stmt], flags: int) -> CodeType:
        return compile(ast.Module(statements, []), self.filename, "exec", flags, dont_inherit=True)

    def rewritten(self, code: CodeType) -> CodeType | None:
        flags = code.co_flags & __future__.annotations.compiler_flag
        for statement in [x for x in self.statements if _spans(x, code.co_firstlineno)]:
            self.statements.remove(statement)
            # Python compiles `np.sin(x)` differently if it has seen `np` imported, and a notebook's cell may not have.
            originals = [self._compile([*imports, statement], flags) for imports in (self.imports, [])]
            changed: Any = _Rewriter().visit(ast.Module([statement], []))
            new = self._compile(ast.fix_missing_locations(changed).body, flags)
            self.pairs += [pair for old in originals for pair in _paired(old, new)]
        return next((new for old, new in self.pairs if old == code), None)


def _spans(statement: Any, line: int) -> bool:
    return min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ()))) <= line <= statement.end_lineno


_source = functools.lru_cache(maxsize=64)(_Source)


def is_rewritten(code: CodeType, hooks: ModuleType) -> bool:
    return any(x is hooks or (isinstance(x, CodeType) and is_rewritten(x, hooks)) for x in code.co_consts)


def rewritten(code: CodeType, module_globals: dict[str, Any], hooks: ModuleType) -> CodeType | None:
    """`code` with calls to `hooks`. None if its source can't be found, or is not what it was compiled from."""
    entry = _cache.get(id(code))
    if entry is None:
        new = code if is_rewritten(code, hooks) else _from_source(code, module_globals, hooks)
        if new is None:  # the lines that Python remembers may be from before the module was reloaded
            linecache.checkcache(code.co_filename)
            new = _from_source(code, module_globals, hooks)
        if len(_cache) > _CACHE_LIMIT:
            _cache.clear()
        entry = _cache[id(code)] = code, new
    return entry[1]


def _from_source(code: CodeType, module_globals: dict[str, Any], hooks: ModuleType) -> CodeType | None:
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    try:
        with _lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user has seen this source's SyntaxWarnings
            new = _source(code.co_filename, text).rewritten(code) if text else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    return new and _linked(new, hooks)
