PYTHON ?= python3
BIN := .venv/bin
# `make test-gpu GPU_PYTHON=python3` uses an existing environment and installs nothing.
GPU_PYTHON ?= $(BIN)/python

# Stops make with a one-line message unless the interpreter $(1) is Python 3.15 or later.
require_python = $(if $(shell $(1) -c 'import sys; print("ok" * (sys.version_info >= (3, 15)))' 2>/dev/null),,\
	$(error frame-ecology needs Python 3.15 or later, but "$(1) -V" gives "$(shell $(1) -V 2>&1 | head -n 1)"; $(2)))

define install_package
	$(call require_python,$(BIN)/python,delete .venv and run make again)
	@echo "Installing torch, numba and the other dependencies into .venv. On Linux the first install"
	@echo "downloads about 3 GB, mostly the CUDA build of torch, and takes about 7 GB of disk space."
	$(BIN)/pip install -e '$(1)'
endef

.PHONY: run test test-long test-gpu test-slurm

run: .venv/installed
	$(BIN)/frame-ecology run +experiment=e3

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2

test-long: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m long

test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/installed-dev)
	$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")'
	$(GPU_PYTHON) -m pytest -q -n 2 -m 'not slurm'
	mkdir -p outputs
	$(GPU_PYTHON) -m frame_ecology bench gpu kernels rollouts host device=cuda >outputs/speed-gpu.md
	tee docs/speed-gpu.md <outputs/speed-gpu.md

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: .venv/installed-dev
	tests/scripts/with_slurm.sh $(BIN)/pytest -q -m slurm tests/scripts/test_slurm.py

$(BIN)/pip:
	$(call require_python,$(PYTHON),install it and run make again with PYTHON=python3.15)
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(call install_package,.)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(call install_package,.[dev])
	touch $@ .venv/installed
