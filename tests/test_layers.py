"""Imports point down the layers only, with no circles, and nothing is loaded before it is needed."""

import ast
import functools
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import chainrules

ROOT = Path(chainrules.__file__).parent
ENGINE = {"core", "tracing", "engine"}
MAY_IMPORT = {
    "core": set(),
    "rules": {"core", ""},
    "array_structs": {"core"},
    "tracing": {"core"},
    "batching": {"core", "tracing"},
    "patterns": {"core", "tracing"},
    "engine": {"core", "tracing", "batching", "patterns"},
    "foreign": ENGINE,
    "blackbox": {"core", "engine"},
    "dask_arrays": {*ENGINE, "rules"},
    "compiler": {*ENGINE, "batching", "array_structs"},
    "bridge": {*ENGINE, "batching"},
    "testing": {*ENGINE, "blackbox", "batching"},
    "scipy": {""},
    "bijectors": {""},
}
CORE_GROUPS = ["errors", "hooks", "values", "tangents", "dispatch", "authoring"]
OPTIONAL = {"scipy", "torch", "jax", "autograd", "pytensor", "dask", "numba", "llvmlite", "pytest", "pandas"}
OPTIONAL |= {"tensorflow", "mlx", "casadi"}


def module_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path): path for path in ROOT.rglob("*.py")}


def statements(node):
    """All but those that only a type checker reads."""
    yield node
    skipped = node.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" else []
    for child in ast.iter_child_nodes(node):
        if child not in skipped and not isinstance(child, ast.expr):
            yield from statements(child)


@functools.cache
def imports_of(path):
    """Each imported name, in full, also inside functions."""
    package, names = ".".join(path.relative_to(ROOT.parent).parts[:-1]), []
    for node in statements(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def modules_imported_by(path):
    return {name if name in MODULES else name.rpartition(".")[0] for name in imports_of(path)} & MODULES.keys()


def layer_of(name):
    """The subpackage that a name belongs to; "" for the public API."""
    part = [*name.split("."), ""][1]
    return part if (ROOT / part / "__init__.py").exists() else ""


def test_every_subpackage_has_a_place():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_down(layer):
    wrong = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in (ROOT / layer).rglob("*.py")
        for name in imports_of(path)
        if name.split(".")[0] == "chainrules" and layer_of(name) not in {layer, *MAY_IMPORT[layer]}
    ]
    assert not wrong


def test_there_are_no_circles():
    graph = {name: modules_imported_by(path) - {name} for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_groups_of_the_core_import_only_earlier_ones():
    def rank(module):
        group = module.split(".")[2]
        return CORE_GROUPS.index(group if group in CORE_GROUPS else "tangents")

    core = {name: path for name, path in MODULES.items() if name.startswith("chainrules.core.")}
    assert not [(a, b) for a, path in core.items() for b in modules_imported_by(path) if rank(b) > rank(a)]


def test_shipped_rules_use_only_what_any_author_can():
    names = {name for path in (ROOT / "rules").rglob("*.py") for name in imports_of(path) if layer_of(name) != "rules"}
    names = {name for name in names if name.startswith("chainrules.")}
    assert names and {name.replace("core.", "").removeprefix("chainrules.") for name in names} <= {*chainrules.__all__}


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT.parent).split()


def test_declaring_and_calling_rules_loads_the_core_alone():
    loaded = output_of(
        "import sys, numpy as np, chainrules as cr\n"
        "f, g, h = (cr.primitive(lambda x: np.sin(x)) for _ in range(3))\n"
        "cr.scalar_rule(f, lambda y, x: np.cos(x))\n"
        "cr.rrule.register(g)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), dy * np.cos(x))))\n"
        "with cr.rule_scope(): cr.linear_rule(h, lambda dy, x: dy)\n"
        "f(g(h(np.ones(2))))\n"
        "print(*sys.modules)"
    )
    assert {layer_of(name) for name in loaded if name.startswith("chainrules.")} == {"core"}
    assert not OPTIONAL & set(loaded)


@pytest.mark.parametrize(
    "first_use",
    [
        "cr.unthunk(cr.rrule(np.sin, 0.0)[1](1.0)[1])",
        "cr.frule((cr.NoTangent(), 1.0), np.sin, 0.0)[1]",
        "cr.grad(np.sin)(0.0)",
        "cr.compile(cr.grad(lambda x: np.sin(np.array([x, x]))[0]))(0.0)",
        "cr.implicit_rule(f := cr.primitive(lambda a: a), lambda y, a: y - a) or cr.grad(f)(1.0)",
    ],
)
def test_what_is_first_loaded_inside_a_scope_outlasts_it(first_use):
    code = f"import numpy as np, chainrules as cr\nwith cr.rule_scope(): print({first_use})\nprint({first_use})"
    assert output_of(code) == ["1.0", "1.0"]
