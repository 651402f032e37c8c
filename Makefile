# Each target sets up what it needs. Nothing is installed outside this folder.
PYTHON ?= python3
VENV ?= .venv
LOCK ?= requirements.lock
JOBS ?= 2
export ORT_DISABLE_TELEMETRY = 1

# Runs a command in the environment, with a Java that Spark can use.
RUN := scripts/in-env $(VENV)
INSTALL := $(VENV)/bin/python -m pip install --quiet --no-deps --no-compile
COMPILE := uv pip compile pyproject.toml --quiet --universal --python-version 3.10 \
	--no-header --no-annotate

.PHONY: help setup demo test test-clusters test-models test-platforms test-newest test-oldest lint bench jupyter lock

help: ## List the targets.
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

setup: $(VENV)/.installed ## Make the environment in .venv, with Java if there is none.
	@$(RUN) true

demo: setup ## Score handwritten digits on Spark.
	$(RUN) bigops demo

test: setup ## Run the tests. ARGS="tests/ops -x" goes to pytest.
	$(RUN) pytest -q -n $(JOBS) --dist loadgroup $(or $(ARGS),--ignore tests/deployment)

test-clusters: ## Run the tests that start a cluster or a Connect server, and kill its parts.
	$(MAKE) test JOBS=0 ARGS="tests/deployment $(ARGS)"

test-models: setup $(VENV)/.extra-models ## Run the tests that need PyTorch or download a model.
	$(RUN) pytest -q tests/models $(ARGS)

test-platforms: .venv-platforms/.platforms .venv-client/.client ## Run the tests on Delta, Iceberg, S3, Kafka, Connect and MLflow. Needs Maven and micromamba.
	BIGOPS_CLIENT_PYTHON=$(CURDIR)/.venv-client/bin/python \
		scripts/in-env .venv-platforms pytest -q tests/platforms $(ARGS)

test-newest: ## Run the tabular importers' tests on the newest libraries. Needs Python 3.12 or later.
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Name a later Python: PYTHON=python3.12")'
	$(MAKE) test VENV=.venv-newest \
		ARGS="tests/interop/sklearn tests/interop/boosters tests/interop/sparkml $(ARGS)"

test-oldest: ## Run a few tests of each file on the oldest supported libraries. Needs Python 3.10 or 3.11.
	BIGOPS_EXAMPLES=4 $(MAKE) test VENV=.venv-oldest LOCK=requirements-oldest.lock JOBS=0 \
		ARGS="-p tests.sampling $(ARGS)"

lint: $(VENV)/.installed ## Check style, types and layers.
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: setup $(VENV)/.extra-bench ## Time bigops beside its peers.
	$(RUN) python benchmarks/suite.py $(ARGS)

jupyter: setup $(VENV)/.extra-jupyter ## Open the notebooks in JupyterLab.
	$(RUN) jupyter lab notebooks $(ARGS)

lock: ## Bring the lock files in line with pyproject.toml. Needs uv.
	$(COMPILE) --extra dev -o requirements.lock
	$(COMPILE) --group oldest --resolution lowest-direct -o requirements-oldest.lock

$(VENV)/.installed: $(LOCK) pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and \
		"bigops needs Python 3.10 or later. Name one: make PYTHON=python3.12")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV). The first time takes a few minutes, most of them for PySpark."
	$(INSTALL) -r $(LOCK) -e .
	@touch $@

$(VENV)/.extra-%: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet -c $(LOCK) -e ".[$*]"
	@touch $@

.venv-platforms/.platforms: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile -e ".[platforms]"
	@touch $@

# A client of Spark Connect, with no Java and no Py4J.
.venv-client/.client: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile -e . "pyspark-client==4.1.*"
	@touch $@
