# OpenCC has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install quickstart test gpu-test lint

install: $(VENV)/installed

# On Linux, torch brings 5 GB of CUDA, which uv unpacks in a fraction of pip's time.
$(VENV)/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(VENV) --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/hf-runmt quickstart

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

gpu-test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 tests/test_gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
