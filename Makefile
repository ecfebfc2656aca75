# Python 3.11 or later. Choose another interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install lint test demo bench check-serving

install: .venv/installed

.venv/installed: requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

demo: install
	PYTHON=$(BIN)/python sh examples/demo/run.sh

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

check-serving: install
	$(BIN)/python -m benchmarks.oldest_server bench_output/tensorflow-2.12
