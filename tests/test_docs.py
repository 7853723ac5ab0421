"""Every Python block of the manual runs, a page at a time, and so does every example in a docstring."""

import doctest
import importlib
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import chainrules
from chainrules.core.hooks import known_packages

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXTRAS = {"scipy", "distributed", "llvmlite", "pandas", "xarray", "mygrad", *known_packages()}
AS_A_SCRIPT = {"__name__": "__main__"}
WITH_EXAMPLES = [path for path in sorted((ROOT / "chainrules").rglob("*.py")) if ">>>" in path.read_text("utf-8")]


def skip_if_an_extra_is_missing(error):
    if {error.name, getattr(error.__cause__, "name", None)} & EXTRAS:
        pytest.skip(str(error))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name)
def test_page(page, tmp_path, monkeypatch):
    text, module = page.read_text("utf-8"), types.ModuleType("manual_page")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with chainrules.rule_scope():
        for block in BLOCK.finditer(text):
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            try:
                exec(compile(source, str(page), "exec"), vars(module))
            except ImportError as error:
                skip_if_an_extra_is_missing(error)
                raise


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.name)
def test_docstring_examples(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        skip_if_an_extra_is_missing(error)
        raise
    public = {name: getattr(chainrules, name) for name in chainrules.__all__ if name != "compile"}
    with chainrules.rule_scope():
        result = doctest.testmod(
            module, globs={**public, "np": np, "chainrules": chainrules, **vars(module), **AS_A_SCRIPT}
        )
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
