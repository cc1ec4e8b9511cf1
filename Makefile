PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Slicer has its own Python, and the slicer-core wheel that stands in for it has none newer than 3.13.
SLICER_PYTHON ?= 3.12
SLICER_VENV := $(VENV)-slicer
INSTALL := $(BIN)/uv pip install -q
PYTEST := -m pytest -n auto --maxprocesses 4 --cov --cov-report=

.PHONY: demo lint pytest docs test benchmark models dynamic-models

demo: $(VENV)/.product
	$(BIN)/upper-airway-seg demo -o out/demo

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint docs pytest

pytest: $(VENV)/.dev $(SLICER_VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)
	OMP_NUM_THREADS=1 $(SLICER_VENV)/bin/python $(PYTEST) --cov-append -m slicer
	$(BIN)/coverage report

docs: $(VENV)/.dev
	$(BIN)/zensical build --strict --clean

benchmark: $(VENV)/.dev $(SLICER_VENV)/.dev
	$(BIN)/python Testing/benchmarks/shell.py $(SCAN)
	$(BIN)/python Testing/benchmarks/stages.py $(SCAN)
	$(SLICER_VENV)/bin/python Testing/benchmarks/in_slicer.py $(SCAN)
	$(BIN)/python Testing/benchmarks/report.py $(SCAN)

# SCANS is a directory with the files of Training/sources.csv. Run it again to resume.
models: work/cases/cases.csv
	$(BIN)/upper-airway-seg train $< --label-map standard --recipe default -o work/models $(OPTIONS)

work/cases/cases.csv: $(wildcard Training/labels/* Training/outlines/train/*) | $(VENV)/.dev
	$(BIN)/python Training/assemble.py "$(SCANS)" -o work/cases

dynamic-models: $(VENV)/.dev
	$(BIN)/python Training/train_dynamic.py "$(SCANS)" -o work/models $(OPTIONS)

# On Linux, PyPI's torch brings gigabytes of CUDA, so ask PyTorch's own index for the CPU build.
install = UV_HTTP_RETRIES=0 $(INSTALL) -p $(1) -e $(2) --torch-backend cpu || $(INSTALL) -p $(1) -e $(2)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv

$(VENV)/.product: pyproject.toml | $(BIN)/uv
	$(call install,$(VENV),.)
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(call install,$(VENV),".[dev]" -e ".[docs]")
	touch $@

# uv takes that Python from the PATH or from pyenv, or else downloads it.
$(SLICER_VENV)/.dev: pyproject.toml | $(BIN)/uv
	PYENV_VERSION=$(SLICER_PYTHON) $(BIN)/uv venv -q --allow-existing -p $(SLICER_PYTHON) $(SLICER_VENV)
	$(call install,$(SLICER_VENV),".[slicer]")
	touch $@
