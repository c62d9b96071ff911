PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS ?= sweep vmapped first device research scale kernel theory encoder words explorer latency calls

# Each worker has a core, so a library's own threads would only spin against the other worker.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
# These run a second time with XLA's optimiser on, as users have it.
OPTIMISED := tests/ranking tests/kernels tests/audit/test_agreement.py tests/audit/test_core.py

.PHONY: install demo test test-slow lint docs bench

install: $(VENV)/.base

demo: $(VENV)/.base
	$(BIN)/wring demo

test: $(VENV)/.test
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(VENV)/.test
	$(PYTEST) -m slow $(ARGS)
	XLA_FLAGS= $(PYTEST) -m 'not slow' $(OPTIMISED)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/zensical build --strict

bench: $(VENV)/.test
	status=0; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python %d.%d is too old. Name 3.11 or later: make PYTHON=python3.11" % sys.version_info[:2])'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q wring_jax
	touch $@

# Asked for by name, the installed package gives its extras without another build.
$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(VENV)/.base
	$(BIN)/pip install --quiet 'wring_jax[$*]'
	touch $@
