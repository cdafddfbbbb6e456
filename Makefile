PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests need all of these, and training needs none.
EXTRAS ?= dev,timm,text,stats,dicom,export,joblib,slurm,tensorboard

.DEFAULT_GOAL := help
.PHONY: help run test quick lowest lint sweep mechanisms bench interfaces gpu-check reproduce

help: ## list these targets
	@grep -E '^[a-z-]+:.*## ' Makefile | awk -F ':.*## ' '{printf "make %-11s %s\n", $$1, $$2}'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

INSTALLED := $(VENV)/installed-$(EXTRAS)

run: $(VENV)/installed ## train; pass overrides as ARGS="dataset=fashion_mnist"
	$(BIN)/dptrain $(ARGS)

# The tests start many processes, and where Python writes no bytecode each would compile the package again.
test: $(INSTALLED) ## run the tests
	$(BIN)/python -m compileall -q dptrain
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal $(ARGS)

quick: $(INSTALLED) ## run the quick subset of the tests
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m quick $(ARGS)

lowest: $(VENV)/installed-lowest ## run the tests with the lowest versions that pyproject.toml allows
	$(BIN)/python scripts/lowest_versions.py --quiet --numprocesses 2 --dist worksteal $(ARGS)

lint: $(INSTALLED) ## ruff on all code, and mypy on the source
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

sweep: $(INSTALLED) ## a small sweep of clipping against compression
	$(BIN)/dptrain -m clip=global,per_layer compress.percentile=0.1,1 $(ARGS)

mechanisms: $(INSTALLED) ## accuracy and step time of every mechanism on Fashion-MNIST
	$(BIN)/python scripts/mechanisms.py $(ARGS)

bench: $(VENV)/installed-bench ## step time and memory against plain PyTorch and Opacus
	$(BIN)/python scripts/bench.py $(ARGS)

interfaces: $(INSTALLED) $(VENV)/installed-bench,compare ## every interface beside its peer; ARGS="--size usual" is quicker
	$(BIN)/python scripts/bench_interfaces.py $(ARGS)

gpu-check: $(INSTALLED) $(VENV)/installed-bench ## a benchmark and the CUDA tests, on a GPU
	@$(BIN)/python scripts/gpu_check.py $(ARGS)

reproduce: $(INSTALLED) ## rerun the CPU recipes; ARGS="--data FOLDER" for local copies
	$(BIN)/python scripts/reproduce.py $(ARGS)
