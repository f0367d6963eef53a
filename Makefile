PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# dvc.yaml runs `python`, which must be the environment's.
export PATH := $(BIN):$(PATH)

CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) micromamba)
CONDA_CREATE = "$(CONDA)" create --quiet --yes --override-channels --channel conda-forge --prefix
PYTEST = OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest
OWN_TARGET_MARKERS = spice or tutorial or fault_injection

.PHONY: repro test test-slow test-walks test-spice test-detectron2 trials gpu lint

repro: .venv/installed
	"$(BIN)/python" -m stages.check
	"$(BIN)/dvc" repro
	@echo && cat data/summary.txt && echo && echo "The report is data/report.html."

# The fast tests: none needs a real dvc run, downloaded weights or minutes of training.
test: .venv/installed
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadfile \
		-m "not (slow or weights or $(OWN_TARGET_MARKERS))"

test-slow: .venv/installed
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist worksteal \
		-m "(slow or weights) and not ($(OWN_TARGET_MARKERS))"

# The whole demo, and the commands of docs/tutorials.md.
test-walks: .venv/installed
	$(PYTEST) --numprocesses 2 --dist loadgroup -m tutorial

# SPICE takes minutes, and needs an old Java.
test-spice: .venv/installed .conda/java/installed
	DUALCAP_JAVA="$(CURDIR)/.conda/java/bin/java" PATH="$(PATH):$(CURDIR)/.conda/java/bin" \
		"$(BIN)/python" -m pytest -m spice

# detectron2 has no wheel, so its tests run in an environment from conda-forge.
test-detectron2: .conda/detectron2/installed
	.conda/detectron2/bin/python -c "import detectron2"
	.conda/detectron2/bin/python -m pytest tests/pipeline/extractors/test_detectron2.py

# Fault injection: signals, and edits in random order. About half an hour.
trials: .venv/installed
	$(PYTEST) --numprocesses 2 -m fault_injection

# The CUDA tests and the benchmarks. Set PYTHON to an interpreter that has torch.
gpu:
	$(PYTHON) -m pytest -m gpu tests/pipeline/preflight/test_device.py \
		tests/pipeline/training/test_compilation.py tests/pipeline/training/test_gradients.py \
		tests/pipeline/training/test_trainer.py tests/pipeline/clip/test_embeddings.py
	$(PYTHON) -m benchmarks

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

.venv/installed: pyproject.toml constraints.txt
	test -x "$(BIN)/pip" || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

.conda/detectron2/installed: pyproject.toml
	$(CONDA_CREATE) "$(CURDIR)/$(@D)" python=3.12 "detectron2=0.6=cpu*" pytorch-cpu torchvision pip
	$(@D)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@

.conda/java/installed:
	$(CONDA_CREATE) "$(CURDIR)/$(@D)" openjdk=8 maven
	touch $@
