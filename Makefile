PYTHON ?= python3
BIN := .venv/bin
# For torch's much smaller CPU build: make train TORCH_INDEX=https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=

.PHONY: train test lint test-all bench

train: .venv/ready
	$(BIN)/python train.py $(ARGS)

test: .venv/ready-dev
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Also needs Chromium, Slurm and root.
test-all: test
	$(BIN)/pytest -q -m "slow or browser or slurm"

bench: .venv/ready-bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@test -L epl2rl/memory || { echo "This clone has no symbolic links; use: pip install ."; exit 1; }
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install -q -c constraints.txt --index-url $(TORCH_INDEX) --no-deps torch)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/ready-%: .venv/ready
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
