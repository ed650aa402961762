PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint benchmarks

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[c3d,test,dev]"
	touch $@

demo: setup
	$(BIN)/implicitmotion demo

test: setup
	$(BIN)/pytest --quiet --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: setup
	$(BIN)/python -m benchmarks
