"""A program that follows the released manual keeps working."""

import re
from pathlib import Path

import pytest

from tests.test_docs import BLOCK, ROOT
from tests.test_docs import test_page as run_page

_, *PARTS = re.split(r"^## (\S+)\n", Path(__file__).with_name("manual-0.1.0.md").read_text("utf-8"), flags=re.MULTILINE)


def is_still_in_the_manual(name, text):
    """Then `test_docs.py` runs it."""
    released, page = BLOCK.findall(text), ROOT / name
    return page.exists() and BLOCK.findall(page.read_text("utf-8"))[: len(released)] == released


REWRITTEN = {name: text for name, text in zip(PARTS[::2], PARTS[1::2]) if not is_still_in_the_manual(name, text)}


@pytest.mark.parametrize("name", REWRITTEN)
def test_released_page(name, tmp_path, monkeypatch):
    page = tmp_path / Path(name).name
    page.write_text(REWRITTEN[name], "utf-8")
    run_page(page, tmp_path, monkeypatch)
