# Python 3.11.4 or later. Choose another interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: install lint test test-fast demo bench check-serving

install: .venv/installed

# pip would compile on one core, and the packages' own tests too. The examples import the checkout.
.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	-$(BIN)/python -m compileall -qq -j0 -x /tests/ .venv/lib official_bert
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST)

test-fast: install
	$(PYTEST) -m "not slow"

demo: install
	PYTHON=$(BIN)/python sh examples/demo/run.sh

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

check-serving: install
	$(BIN)/python -m benchmarks.oldest_server bench_output/tensorflow-2.12
