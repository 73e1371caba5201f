PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint format

demo: .venv/.installed .venv/.kernel
	$(BIN)/gym-exec train --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: .venv/.installed-dev .venv/.kernel
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed

# numba's cache misses edits to the files that a compiled function calls into.
.venv/.kernel: $(wildcard gym_exec/execution/*.py) | $(BIN)/python
	find gym_exec -name '*.nb[ic]' -delete
	touch $@
