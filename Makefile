PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

.PHONY: demo check test lint site benchmark benchmark-all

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

# Benchmarks run one after another. STEADFIT_DATA must name the reference data.
MEASURE := $(BIN)/python benchmarks
RESULTS := build/benchmarks
KEPT_BACK := applications bike computers diabetes lectures sacramento txhousing wine

# The README's figures, and those of speed.
benchmark: $(VENV)/peers
	rm -rf $(RESULTS) && mkdir -p $(RESULTS)
	$(MEASURE)/waiting.py
	$(MEASURE)/formula.py nist
	$(MEASURE)/formula.py million
	$(MEASURE)/default_errors.py coverage
	$(MEASURE)/groups.py speed
	$(MEASURE)/systems_published.py race
	$(MEASURE)/tables.py read
	$(MEASURE)/mixture.py misses
	$(MEASURE)/mixture_speed.py build step
	$(MEASURE)/mixture_labelled.py $(RESULTS)/labelled
	$(MEASURE)/discover.py steadfit --rows $(RESULTS)/laws.jsonl
	$(MEASURE)/discover.py pyoperon --rows $(RESULTS)/laws.jsonl
	$(MEASURE)/discover.py report --rows $(RESULTS)/laws.jsonl
	$(MEASURE)/cascade.py numbers --cv 5
	$(MEASURE)/cascade_forecasts.py --tables kept-back

# Every figure in docs/benchmarks.
benchmark-all: benchmark
	$(MEASURE)/formula.py linear
	$(MEASURE)/formula.py generated
	$(MEASURE)/formula.py coverage
	$(MEASURE)/default_errors.py coverage --trials 1000 --rows 12
	$(MEASURE)/default_errors.py coverage --trials 1000 --rows 20
	$(MEASURE)/default_errors.py growth
	$(MEASURE)/formula_families.py conditions
	$(MEASURE)/formula_families.py groups --seconds 1.2
	$(MEASURE)/groups.py shared
	$(MEASURE)/groups_coverage.py inverse ratio shared_ratio area f_test voigt
	$(MEASURE)/noise_peers.py censored correlated orthogonal mixed speed
	$(MEASURE)/studies.py
	$(MEASURE)/posterior.py
	$(MEASURE)/noise_coverage.py censored errors_in_x correlated population
	$(MEASURE)/noise_coverage.py counts combined --trials 400
	$(MEASURE)/noise_coverage.py automatic --seed 200
	$(MEASURE)/systems.py cops
	$(MEASURE)/systems.py search
	$(MEASURE)/systems.py coverage --draws 400
	$(MEASURE)/systems.py speed
	$(MEASURE)/systems.py growth
	$(MEASURE)/systems_inputs.py
	$(MEASURE)/systems_published.py fit
	$(MEASURE)/systems_published.py solve
	$(MEASURE)/discover_checks.py noise nist peaks units
	$(MEASURE)/mixture.py auto real alarms rules small
	$(MEASURE)/mixture_speed.py overlap exchange whole rest compile
	$(MEASURE)/mixture_shapes.py
	$(MEASURE)/cascade.py classes --cv 5
	$(MEASURE)/cascade.py $(KEPT_BACK) --models CatBoost good best compact --rows 1000 --cv 5
	$(MEASURE)/cascade_claims.py dependent --effort fast --rows 2000
	$(MEASURE)/cascade_claims.py plain --effort fast --rows 3000
	$(MEASURE)/cascade_text.py
	$(MEASURE)/cascade_forecasts.py --tables tuning
	$(MEASURE)/cascade_forecasts.py --speed
	$(MEASURE)/cascade_speed.py
	$(MEASURE)/cascade_paper.py
	$(MEASURE)/cascade_laws.py
	$(MEASURE)/combine.py flags
	$(MEASURE)/combine.py pattern
	$(MEASURE)/combine.py compare
	$(MEASURE)/sweep.py $(RESULTS)/sweep.jsonl
	$(MEASURE)/tables.py write
	$(MEASURE)/scale.py memory
	$(MEASURE)/scale.py streaming
	$(MEASURE)/scale.py workers
	$(MEASURE)/scale.py scheduling
	$(MEASURE)/app.py

# Each of these files marks what the environment holds. Dependency groups need pip 25.1.
$(VENV)/product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/tools: $(VENV)/product
	$(BIN)/python -m pip install --quiet --editable ".[app,dask,onnx]" --group dev
	touch $@

$(VENV)/peers: $(VENV)/tools
	$(BIN)/python -m pip install --quiet --group benchmark
	touch $@
