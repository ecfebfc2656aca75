# Python 3.11.4 or later. Choose another interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: install install-gpu install-tpu lint test test-fast test-tf2.20 generated docs demo bench check-serving

install: .venv/installed

# pip would compile on one core, and the packages' own tests too. The examples import the checkout.
.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	-$(BIN)/python -m compileall -qq -j0 -x /tests/ .venv/lib official_bert
	touch $@

install-gpu: install
	$(BIN)/python -m pip install --quiet --requirement requirements.txt --editable ".[gpu]"

# An environment of its own, because it has an older TensorFlow. tensorflow and tensorflow-tpu
# write the same files, so the one that can drive a TPU is written again, last.
install-tpu:
	$(PYTHON) -m venv .venv-tpu
	.venv-tpu/bin/pip install --quiet --editable ".[tpu]"
	.venv-tpu/bin/pip install --quiet --force-reinstall --no-deps "tensorflow-tpu==2.20.*"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/$(PYTEST)

test-fast: install
	$(BIN)/$(PYTEST) -m "not slow"

# The suite on the oldest TensorFlow that is supported, which is the newest for TPUs.
test-tf2.20:
	$(PYTHON) -m venv .venv-tf2.20
	sed -E 's/^(tensorboard|tensorflow|tensorflow-text|tf-keras)==.*/\1==2.20.*/' requirements.txt \
		> .venv-tf2.20/requirements.txt
	.venv-tf2.20/bin/pip install --quiet --requirement .venv-tf2.20/requirements.txt --editable .
	.venv-tf2.20/bin/$(PYTEST)

# The files that are written from the code. A test fails while one is out of date.
generated: install
	$(BIN)/python -m tests.stub
	$(BIN)/python -m docs.generate

docs: install
	$(BIN)/mkdocs build

demo: install
	PYTHON=$(BIN)/python sh examples/demo/run.sh

bench: install
	$(BIN)/python -m benchmarks speed $(ARGS)

check-serving: install
	$(BIN)/python -m benchmarks oldest_server bench_output/tensorflow-2.12
