PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint format bench digits

demo: .venv/base.stamp
	$(BIN)/flowmatch demo

# One thread per worker: the tests' networks are too small to gain from more.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow"

test-slow: .venv/dev.stamp
	$(BIN)/pytest -q -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev.stamp
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

MNIST ?= mnist

ROW ?= commands

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ROW)

digits: .venv/base.stamp
	$(BIN)/flowmatch train $(MNIST) --out runs/digits --steps 7000 --parameters 740k
	$(BIN)/flowmatch tune runs/digits --steps 8 --minutes 2 --overwrite --out src/flowmatch/bundled/digits.safetensors

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[app,cluster,fid,pretrained,tensorboard,dev]"
	touch $@
