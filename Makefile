# Each target sets up what it needs. All that must be there is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PYTEST := $(BIN)/pytest -q --numprocesses auto --dist loadgroup
# Tests of real processes spend half their time waiting, so two share each core.
WAITING_WORKERS = $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 8))')
COMPILED := PYTHONPATH=$(CURDIR)/.cache/compiled
HOT_UNIT_TESTS := tests/unit/test_*_wire.py tests/unit/test_openwire_codec.py

.PHONY: help demo check test source-tests soak fuzz bench lint compiled system-packages pins
.DELETE_ON_ERROR:

help:
	@echo "make demo    kill the master of a loaded pair, and account for every message"
	@echo "make check   lint, types, the import contract and the unit tests"
	@echo "make test    all of that and every other test; installs scripts/debian-packages.txt"
	@echo "make soak    SEEDS=10000 simulations, then MINUTES=30 of real faults; SEED=n repeats those"
	@echo "make fuzz    fuzz every parser for SECONDS=60 each; ONLY='name ...' picks"
	@echo "make bench   measure beside ActiveMQ; ONLY='name ...' picks, QUICK=1 shortens"
	@echo "make pins    rewrite constraints.txt from what .venv holds"

demo: .venv/runtime.stamp
	@$(BIN)/batonmq demo

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST) tests/unit

# Tests in one process run the source, and real brokers the compiled build that users get.
test:
	$(MAKE) --jobs 2 compiled source-tests
	$(COMPILED) $(PYTEST) --numprocesses $(WAITING_WORKERS) --durations 10 \
		tests/system tests/compat $(HOT_UNIT_TESTS)

source-tests: lint system-packages
	$(PYTEST) tests/unit tests/sim tests/contract

soak: .venv/dev.stamp system-packages compiled
	$(BIN)/python -m tests.soak.seeds $(SEEDS)
	$(COMPILED) $(BIN)/python -m tests.soak $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED))

fuzz: .venv/fuzz.stamp
	$(BIN)/python -m tests.fuzz $(if $(SECONDS),--seconds $(SECONDS)) $(ONLY)

bench: .venv/dev.stamp system-packages compiled
	$(COMPILED) $(BIN)/python -m bench $(if $(QUICK),--quick) $(ONLY)

compiled: .venv/dev.stamp system-packages
	$(BIN)/python -m tests.support.builds

system-packages:
	scripts/install-debian-packages

pins: .venv/dev.stamp .venv/fuzz.stamp
	$(PIP) list --format freeze --exclude-editable --exclude pip --exclude setuptools >constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"batonmq needs Python 3.11 or later; name one, as in: make demo PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --quiet --constraint constraints.txt --editable '.[spark]'
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/runtime.stamp

.venv/fuzz.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --quiet --constraint constraints.txt --editable '.[fuzz]'
	@touch $@
