# Each target makes the virtual environment that it needs. All that it takes is make and Python 3.11 or later.

PYTHON ?= python3
PYTEST_FLAGS ?=
# More than there are cores, since a test of real processes spends much of its time waiting.
WORKERS ?= $(shell echo $$((2 * $$(nproc) + 1)))
TESTS := tests
CUTS ?= 1000000
SEED ?= 100000
JOBS ?= $(shell nproc)
DEV := .venv
DEMO := .venv-demo
PYTEST = $(DEV)/bin/python -m pytest -n $(WORKERS) --maxprocesses 12 --dist worksteal $(PYTEST_FLAGS)

# The tests start Python hundreds of times. Without cached bytecode, each start compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test check demo lint soak million-cuts bench real-cuts fuzz

test: $(DEV)/installed
	$(PYTEST) $(TESTS)

check soak: WORKERS = auto

check: lint
	$(PYTEST) tests/domain tests/projections tests/reconciler --ignore tests/reconciler/ports

demo: $(DEMO)/installed
	@set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	export RECONVENE_HOME="$$home" PATH="$(abspath $(DEMO))/bin:$$PATH"; unset RECONVENE_STORE; \
	echo '$$ reconvene up examples/web/stack.yaml --once'; \
	reconvene up examples/web/stack.yaml --once; \
	upgrade='replay --stack examples/web/stack.yaml --from-fleet --var version=1.11 --min-up site=2 --cuts 400'; \
	echo; echo "\$$ reconvene $$upgrade"; \
	reconvene $$upgrade

lint: $(DEV)/installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy --strict
	$(DEV)/bin/lint-imports

soak: $(DEV)/installed
	RECONVENE_SOAK=1 $(PYTEST) --timeout 0 tests/replay tests/edits tests/incidents tests/recipes \
		tests/system/rollouts tests/system/quorum tests/system/storage/test_replication.py \
		tests/system/crashes/test_random_kills.py tests/projections/views/test_preview.py \
		tests/api/test_events.py tests/reconciler/test_execs.py

million-cuts: $(DEV)/installed
	$(DEV)/bin/python -m tests.cuts --cuts $(CUTS) --seed $(SEED) --jobs $(JOBS)

real-cuts: CUTS = 1000
real-cuts: $(DEV)/installed
	$(DEV)/bin/python -m tests.real_cuts --cuts $(CUTS) --seed $(SEED)

fuzz: SECONDS = 300
fuzz: $(DEV)/installed
	$(DEV)/bin/python -m tests.fuzz --seconds $(SECONDS) --seed $(SEED)

bench: $(DEV)/installed
	$(DEV)/bin/python -m bench $(BENCH_FLAGS)

$(DEV)/installed: EXTRAS := [dev]
$(DEV)/installed $(DEMO)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Reconvene needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	@touch $@
