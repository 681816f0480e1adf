# Each target sets up what it needs in .venv. With an NVIDIA driver that includes the GPU build.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# 13, 12 or off: the caller's choice, or else the newest CUDA that the driver runs.
ifndef JAXSOLVE_CUDA
JAXSOLVE_CUDA := $(shell $(PYTHON) tools/cuda_choice.py)
endif
EXTRAS_off := test
EXTRAS_12 := test,cudss12
EXTRAS_13 := test,cudss
INSTALLED := $(VENV)/installed-cuda-$(JAXSOLVE_CUDA)
BUILD_INPUTS := pyproject.toml CMakeLists.txt jaxsolve/_core/kernel_limits.h \
	$(wildcard tools/*.py) $(shell find csrc -type f)
CXX_SOURCES = $(shell find csrc jaxsolve tests -name '*.h' -o -name '*.cc' -o -name '*.cu')

WHEEL_TOOLS := $(abspath build/wheel/tools)
IN_WHEEL_TOOLS := micromamba run --prefix $(WHEEL_TOOLS)
# The code for 8.6 is that for 8.9 too.
WHEEL_ARCHITECTURES := 80-real;86-real;90a-real;100-real;120-real;80-virtual

IN_PARALLEL := --numprocesses auto --maxprocesses 9 --dist worksteal
EMULATED_TESTS := tests/dense tests/contracts tests/dropin

.PHONY: demo test emulated exhaustive stress sanitize lint benchmark check-cuda-build wheel

demo: $(INSTALLED)
	$(BIN)/python examples/quickstart.py

test: $(INSTALLED)
	$(BIN)/pytest $(IN_PARALLEL)

emulated: $(INSTALLED)
	JAX_PLATFORMS=cpu $(BIN)/pytest $(IN_PARALLEL) --emulate $(EMULATED_TESTS) \
		--ignore tests/contracts/test_export.py --ignore tests/contracts/test_cuda_lowering.py

exhaustive: $(INSTALLED)
	$(BIN)/pytest $(IN_PARALLEL) --exhaustive

stress: $(INSTALLED)
	$(BIN)/pip install --quiet cupy-cuda$(JAXSOLVE_CUDA)x
	XLA_FLAGS= $(BIN)/pytest $(IN_PARALLEL) --exhaustive
	$(BIN)/pytest --stress --numprocesses auto --maxprocesses 16 tests/stress/test_random_cases.py
	$(BIN)/pytest --stress tests/sparse/test_cudss_memory.py tests/stress/test_stress.py
	$(BIN)/pytest --stress tests/stress/test_large_dense.py
	$(BIN)/pytest --stress tests/stress/test_large_exact_and_sparse.py
	$(BIN)/pytest --stress tests/sparse/test_compiled_programs.py

sanitize: $(INSTALLED)
	$(BIN)/python tests/sanitize.py

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/dense.py
	$(BIN)/python benchmarks/sweep.py --table build/sweep.csv --plot build/sweep.png
	$(BIN)/python benchmarks/eigh.py
	for dtype in float32 float64 complex64 complex128; do \
		$(BIN)/python benchmarks/factors.py --dtype $$dtype || exit; done
	$(BIN)/python benchmarks/svd.py
	$(BIN)/python benchmarks/dropin.py programs
	$(BIN)/pip install --quiet tinygp numpyro
	$(BIN)/python benchmarks/dropin.py libraries
	$(BIN)/python benchmarks/dropin.py sweep
	$(BIN)/python benchmarks/exact.py
	$(BIN)/python benchmarks/sparse.py
	$(BIN)/python benchmarks/grids.py
	$(BIN)/python benchmarks/stiff.py
	$(BIN)/python benchmarks/scaling.py

lint: $(VENV)/linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

# Needs no GPU: builds from NVIDIA's wheels, imports the result, and tests the CUDA lowering.
# No kernel runs, so they are hardly optimised.
check-cuda-build:
	$(PYTHON) -m venv build/cuda-venv
	JAXSOLVE_CUDA=13 JAXSOLVE_CUDA_ARCH=90a-real NVCC_APPEND_FLAGS=--Ofast-compile=max \
		build/cuda-venv/bin/pip install --quiet '.[sparse]' pytest pytest-xdist \
		'cuda-toolkit[cublas,cusolver,cusparse,nvjitlink]==13.0.2' nvidia-cudss-cu13==0.7.1.6
	build/cuda-venv/bin/pytest --require-extension $(IN_PARALLEL) \
		tests/contracts/test_cuda_lowering.py tests/integration/test_extension.py

# Needs micromamba. CUDA 12's compiler is used, since its code runs on the drivers of both CUDAs.
wheel: $(WHEEL_TOOLS)/bin/auditwheel
	rm -rf build/wheel/plain
	JAXSOLVE_CUDA=12 JAXSOLVE_CUDA_TOOLKIT=$(WHEEL_TOOLS) \
		JAXSOLVE_CUDA_ARCH='$(WHEEL_ARCHITECTURES)' $(IN_WHEEL_TOOLS) \
		python -m build --wheel --no-isolation --outdir build/wheel/plain -C build-dir=build/wheel/cmake \
		-C cmake.define.JAXSOLVE_PORTABLE=ON
	$(IN_WHEEL_TOOLS) auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
		--wheel-dir dist build/wheel/plain/*.whl

$(WHEEL_TOOLS)/bin/auditwheel: tools/wheel_environment.yml
	micromamba create --yes --quiet --prefix $(WHEEL_TOOLS) --file $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): $(BUILD_INPUTS) | $(BIN)/python
	rm -f $(VENV)/installed-cuda-*
	JAXSOLVE_CUDA=$(JAXSOLVE_CUDA) $(BIN)/pip install --quiet --editable '.[$(EXTRAS_$(JAXSOLVE_CUDA))]'
	touch $@

$(VENV)/linters: tools/linters.txt | $(INSTALLED)
	$(BIN)/pip install --quiet --requirement tools/linters.txt
	touch $@
