# Each target sets up what it needs. All that must be there is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PYTEST := $(BIN)/pytest -q --numprocesses auto --dist loadgroup

.PHONY: help demo check test bench lint system-packages pins
.DELETE_ON_ERROR:

help:
	@echo "make demo    kill the master of a loaded pair, and account for every message"
	@echo "make check   lint, types, the import contract and the unit tests"
	@echo "make test    all of that and every other test; installs scripts/debian-packages.txt"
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

test: lint system-packages
	$(PYTEST) --durations 10

bench: .venv/dev.stamp system-packages
	$(BIN)/python -m bench $(if $(QUICK),--quick) $(ONLY)

system-packages:
	scripts/install-debian-packages

pins: .venv/dev.stamp
	$(PIP) list --format freeze --exclude-editable --exclude pip --exclude setuptools >constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"batonmq needs Python 3.11 or later; name one, as in: make demo PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/runtime.stamp
