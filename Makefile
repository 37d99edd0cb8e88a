PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/product
	$(BIN)/python examples/demo.py

test: $(VENV)/tools
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each of these files marks what the environment holds. Dependency groups need pip 25.1.
$(VENV)/product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/tools: $(VENV)/product
	$(BIN)/python -m pip install --quiet --editable ".[dask]" --group dev
	touch $@
