# Each target makes the virtual environment that it needs. All that it takes is make and Python 3.11 or later.

PYTHON ?= python3
PYTEST_FLAGS ?= -n auto --maxprocesses 8
TESTS := tests
DEV := .venv
DEMO := .venv-demo

.PHONY: test check demo lint soak bench

test: $(DEV)/installed
	$(DEV)/bin/python -m pytest $(PYTEST_FLAGS) $(TESTS)

check: lint
	$(DEV)/bin/python -m pytest $(PYTEST_FLAGS) tests/domain tests/projections tests/reconciler \
		--ignore tests/reconciler/ports

demo: $(DEMO)/installed
	@set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	export RECONVENE_HOME="$$home" PATH="$(abspath $(DEMO))/bin:$$PATH"; unset RECONVENE_STORE; \
	echo '$$ reconvene up examples/web/stack.yaml --once'; \
	reconvene up examples/web/stack.yaml --once; \
	echo; echo '$$ reconvene replay'; \
	reconvene replay

lint: $(DEV)/installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy --strict
	$(DEV)/bin/lint-imports

soak: $(DEV)/installed
	RECONVENE_SOAK=1 $(DEV)/bin/python -m pytest $(PYTEST_FLAGS) --timeout 0 tests/replay tests/edits tests/incidents \
		tests/system/rollouts tests/system/quorum tests/system/storage/test_replication.py \
		tests/system/crashes/test_random_kills.py

bench: $(DEV)/installed
	$(DEV)/bin/python -m bench $(BENCH_FLAGS)

$(DEV)/installed: EXTRAS := [dev]
$(DEV)/installed $(DEMO)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Reconvene needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	@touch $@
