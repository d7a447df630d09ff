PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALLED := .venv/.installed

.PHONY: demo check-demo test test-slow test-gpu test-release test-all lint bench

demo: $(INSTALLED)
	dvc repro
	amdprog risk data/simulated/example.vol

check-demo: $(INSTALLED)
	pytest -m demo tests/test_demo.py

test: $(INSTALLED)
	pytest -n auto --dist loadfile -m "not slow and not demo and not release"

test-slow: $(INSTALLED)
	pytest -n auto --dist loadfile -m "slow and not release"

test-release: $(INSTALLED)
	pytest -n auto --dist loadfile -m release

test-gpu: $(INSTALLED)
	pytest -n auto --maxprocesses 8 -m gpu tests/test_gpu.py

test-all: test test-slow

bench: $(INSTALLED)
	python -m benchmarks.speed

lint: $(INSTALLED)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
