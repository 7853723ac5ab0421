PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# This release has a small CPU build. To test another: make test TORCH=torch==X.Y.Z
TORCH ?= torch==2.13.0
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

.PHONY: demo test lint docs bench clean

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: .venv/.all
	$(BIN)/python -m compileall -q chainrules
	$(ONE_THREAD) $(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

bench: .venv/.all
	$(BIN)/python -m compileall -q chainrules
	$(ONE_THREAD) $(BIN)/python benchmarks/speed.py $(ARGS)

clean:
	rm -rf .venv site dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	touch $@

# Byte-compiling is most of the install, and pip does it on one core. As in pip, a file that fails is no error.
.venv/.all: .venv/.core
	$(PIP) --no-compile "$(TORCH)" -e ".[dev]"
	$(BIN)/python -W ignore -m compileall -qq -j0 -x /tests/ .venv/lib || true
	touch $@

.venv/.docs: .venv/.core
	$(PIP) -e ".[docs,scipy]"
	touch $@
