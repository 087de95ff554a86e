# `make demo` and `make test` need only Python 3, pip and make: uv finds or fetches the Python in .python-version.
PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
READY := .venv/.ready

.PHONY: setup demo test lint bench

setup: $(READY)

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv

$(READY): pyproject.toml .python-version | $(UV)
	$(UV) sync --all-extras --compile-bytecode
	touch $@

# The path reaches the shell as a variable, so spaces and quotes in it stay text.
demo: export DEMO_DATA := $(value DATA)
demo: $(READY)
	$(BIN)/anchorbox demo $${DEMO_DATA:+"$$DEMO_DATA"}

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks
