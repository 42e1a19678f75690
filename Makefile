# Every target sets up its own environment in $(VENV). It needs only Python 3.11 or later.

VENV ?= .venv
BIN := $(abspath $(VENV))/bin
TESTS ?=
PYTEST_FLAGS ?=

PYTHONS := python3 $(addprefix python3.,11 12 13 14 15) \
	$(wildcard $(HOME)/.pyenv/versions/3.*/bin/python3)
PYTHON ?= $(shell for python in $(PYTHONS); do $$python -c \
	'import sys; sys.version_info >= (3, 11) and print(sys.version_info.minor, sys.executable)' \
	2>/dev/null; done | sort -n | tail -n 1 | cut -d ' ' -f 2-)

# The driver's CUDA: 12, 13, or nothing without an NVIDIA GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[2-9]\).*/\1/p')
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13))
MPI_WHEEL := $(if $(shell command -v mpiexec mpirun),,mpich)

# Without a GPU the tests still compile the kernels and read their machine code.
NVRTC ?= 13
NVRTC_12 := 'cuda-bindings==12.9.*' 'nvidia-cuda-nvrtc-cu12==12.9.*'
NVRTC_13 := 'cuda-bindings==13.0.*' 'nvidia-cuda-nvrtc==13.0.*'
COMPILER := $(if $(filter Linux,$(shell uname)),nvidia-cuda-nvdisasm $(if $(CUDA),,$(NVRTC_$(NVRTC))))

# OLDEST=1 holds each dependency at the oldest release series that pyproject.toml allows.
PINS := $(if $(OLDEST),$(shell sed -n \
	'/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)",/"\1==\2.*"/p' pyproject.toml))

# A strict editable install links each file, so it is repeated when a folder gains or loses one.
SOURCE_FOLDERS := $(shell find cli common envs examples jobs kernels mapper \
	\( -name __pycache__ -o -name .spack-env \) -prune -o -type d -print)
install = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check \
	--config-settings editable_mode=strict --editable '.[hwloc,mpi$(1)$(GPU_EXTRA:%=,%)]' $(MPI_WHEEL) $(PINS)
TOOLS := ,order,test,lint
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-quick lint clean

demo: $(VENV)/has-rankpin
	@printf '\nThis machine:\n\n'
	@"$(BIN)/rankpin" topo
	@printf '\nEight ranks on a LUMI-G node, which has eight GPUs:\n\n'
	@"$(BIN)/rankpin" plan --site lumi-g -n 8
	@printf '\nA sweep, with and without binding:\n\n'
	@rm -rf results/demo
	@"$(BIN)/rankpin" sweep examples/first.yaml --out results/demo

test: $(VENV)/has-tools
	"$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(PYTEST_FLAGS) $(TESTS)

test-quick: override PYTEST_FLAGS += -m 'not system'
test-quick: test

lint: $(VENV)/has-tools
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

clean:
	rm -rf $(VENV) build *.egg-info

# The launcher script of an older pip imports `re`, which every rank of `rankpin exec` would pay for.
$(VENV)/pyvenv.cfg:
	@test -n "$(PYTHON)" || { echo 'rankpin needs Python 3.11 or later; name one with PYTHON=' >&2; exit 2; }
	"$(PYTHON)" -m venv --upgrade-deps $(VENV) >/dev/null || { rm -f $@; exit 2; }

$(VENV)/has-rankpin: $(VENV)/pyvenv.cfg pyproject.toml $(SOURCE_FOLDERS)
	@echo 'Installing rankpin into $(VENV)'
	@$(call install)
	@touch $@

$(VENV)/has-tools: $(VENV)/pyvenv.cfg pyproject.toml $(SOURCE_FOLDERS)
	@echo 'Installing rankpin and its test tools into $(VENV)'
	@$(call install,$(TOOLS)) $(COMPILER)
	@touch $@ $(VENV)/has-rankpin
