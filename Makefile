PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# The folder that holds cases/, data/ and reference/, for the validation and the benchmarks.
SHARED ?= ../shared
# The interpreters on which the validation installs the package.
PYTHONS ?= $(PYTHON)

.PHONY: demo test lint wheel site validate bench bench-gpu emulator

demo: $(VENV)/.ready
	$(BIN)/urfeld demo

test: $(VENV)/.ready
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile -m 'not long'

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(VENV)/.ready
	$(BIN)/python validation/install.py wheel

site: $(VENV)/.ready
	$(BIN)/mkdocs build --strict

validate: $(VENV)/.ready
	$(BIN)/pytest -q -m long
	PYTHONS="$(PYTHONS)" $(BIN)/python validation/install.py
	$(BIN)/python validation/stress.py $(SHARED)
	$(BIN)/python validation/nbody.py $(SHARED)
	$(BIN)/python validation/pulls.py
	$(BIN)/python validation/spectrum.py $(SHARED)
	$(BIN)/python validation/mocks.py $(SHARED)
	$(BIN)/python validation/hybrid.py $(SHARED)
	$(BIN)/python validation/sample.py $(SHARED)
	$(BIN)/python validation/scan.py $(SHARED)
	$(BIN)/python validation/devices.py $(SHARED)
	$(BIN)/python validation/surveys.py $(SHARED)

bench: $(VENV)/.ready
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python benchmarks/gradient.py
	$(BIN)/python benchmarks/field.py $(SHARED)
	$(BIN)/python benchmarks/spectrum.py $(SHARED)
	$(BIN)/python benchmarks/hybrid.py $(SHARED)
	$(BIN)/python benchmarks/measure.py
	$(BIN)/python benchmarks/mocks.py
	$(BIN)/python benchmarks/sample.py $(SHARED)
	$(BIN)/python benchmarks/scan.py
	$(BIN)/python benchmarks/multipoles.py $(SHARED)
	$(BIN)/python benchmarks/everything.py $(SHARED)

bench-gpu: $(VENV)/.ready
	$(BIN)/pip install -q -e '.[bench,cuda]'
	$(BIN)/python benchmarks/gpu.py

emulator: $(VENV)/.ready
	$(BIN)/urfeld train --out training --overwrite
	cp training/emulator.npz src/urfeld/spectrum/hybrid/

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@
