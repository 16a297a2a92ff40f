PYTHON ?= python3
WORKERS ?= 4
BIN := $(CURDIR)/.venv/bin
# Tests and benchmarks start Python thousands of times, and a user's Python keeps its bytecode.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal
WITH_TESTBED := TESTBED_REQUIRED=1 scripts/with-testbed slurm slurm24 sge htcondor k8s sshd tools programs nfs --

.PHONY: demo test test-full lint check-install benchmark chaos

demo: .venv/with-core
	mkdir -p build/demo
	cd build/demo && GRIDFLOW_CLUSTER_QUEUE_MANAGER=local $(BIN)/python ../../examples/pipeline.py

test: .venv/with-tests
ifeq ($(TESTBED),1)
	$(WITH_TESTBED) $(PYTEST) -m "not full"
else
	$(PYTEST) -m "not slow and not full"
endif

test-full: .venv/with-tests
ifeq ($(TESTBED),1)
	$(WITH_TESTBED) $(PYTEST)
else
	$(PYTEST)
endif

lint: .venv/with-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/with-tests
	PATH=$(BIN):$$PATH scripts/check-install $(PYTHON) $(OTHER_PYTHONS)

benchmark: .venv/with-tests
	PATH=$(BIN):$$PATH scripts/with-testbed slurm sge programs -- scripts/benchmark $(ARGS)

chaos: .venv/with-tests
	PATH=$(BIN):$$PATH scripts/with-testbed slurm sge -- scripts/chaos $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/with-core: setup.cfg | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-tests: setup.cfg | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[test,web,kubernetes]'
	touch $@ .venv/with-core
