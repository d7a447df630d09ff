PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The demo installs only what it runs. The tests and linters need the `dev` extra too.
INSTALLED := .venv/.installed
DEV := .venv/.installed-dev
PIP := .venv/bin/pip install --constraint constraints.txt --editable

.PHONY: demo check-demo test test-slow test-gpu test-release test-all lint bench

demo: $(INSTALLED)
	dvc repro
	amdprog risk data/simulated/example.vol

check-demo: $(DEV)
	pytest -m demo tests/test_demo.py

test: $(DEV)
	pytest -n auto --dist loadfile -m "not slow and not demo and not release"

test-slow: $(DEV)
	pytest -n auto --dist loadfile -m "slow and not release"

test-release: $(DEV)
	pytest -n auto --dist loadfile -m release

test-gpu: $(DEV)
	pytest -n auto --maxprocesses 8 -m gpu tests/test_gpu.py

test-all: test test-slow

bench: $(DEV)
	python -m benchmarks.speed

lint: $(DEV)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(PIP) .
	touch $@

$(DEV): $(INSTALLED)
	$(PIP) ".[dev]"
	touch $@
