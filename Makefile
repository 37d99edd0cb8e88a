PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

.PHONY: demo check test lint site benchmark

demo: $(VENV)/product
	$(BIN)/python examples/demo.py

check: lint
	$(PYTEST) -m "not slow"

test: $(VENV)/tools
	$(PYTEST)

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(VENV)/tools
	$(BIN)/mkdocs build --strict --quiet

# The headline figures, one after another. STEADFIT_DATA must name the reference data.
benchmark: $(VENV)/tools
	$(BIN)/python -m pip install --quiet --group benchmark
	$(BIN)/python benchmarks/waiting.py
	$(BIN)/python benchmarks/formula.py nist
	$(BIN)/python benchmarks/formula.py million
	$(BIN)/python benchmarks/groups.py speed
	$(BIN)/python benchmarks/cascade.py numbers classes
	$(BIN)/python benchmarks/cascade_speed.py predict
	$(BIN)/python benchmarks/mixture.py misses
	$(BIN)/python benchmarks/mixture_speed.py build step
	$(BIN)/python benchmarks/tables.py read

# Each of these files marks what the environment holds. Dependency groups need pip 25.1.
$(VENV)/product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/tools: $(VENV)/product
	$(BIN)/python -m pip install --quiet --editable ".[app,dask,onnx]" --group dev
	touch $@
