"""Imports point down the layers only, and importing the package loads nothing optional."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import chainrules

ROOT = Path(chainrules.__file__).parent
MAY_IMPORT = {
    "core": set(),
    "rules": {"core"},
    "engine": {"core"},
    "compiler": {"core", "engine"},
    "bridge": {"core", "engine"},
    "testing": {"core", "engine"},
    "scipy": {""},
    "bijectors": {""},
}
OPTIONAL = {"scipy", "torch", "jax", "autograd", "pytensor", "dask", "numba", "llvmlite", "pytest", "pandas"}


def imports_of(path):
    """Each imported name, in full."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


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


def test_shipped_rules_use_only_what_any_author_can():
    names = {name for path in (ROOT / "rules").rglob("*.py") for name in imports_of(path) if layer_of(name) == "core"}
    names = {name.removeprefix("chainrules.core.") for name in names if name.startswith("chainrules.")}
    assert names and names <= set(chainrules.__all__)


def test_importing_loads_no_optional_package():
    code = f"import sys, chainrules; print(sorted({OPTIONAL!r} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT.parent).strip() == "[]"
