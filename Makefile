PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Named after the interpreter, so that asking for another one builds the environment afresh.
INSTALLED := .venv/installed-$(notdir $(PYTHON))

.PHONY: setup demo test lint docs benchmarks

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -e $@ || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[c3d,onnx,test,dev,docs]"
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

docs: setup
	$(BIN)/mkdocs build --strict

benchmarks: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks
