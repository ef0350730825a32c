PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet

.PHONY: quickstart test test-slow test-quick test-originals test-tutorials lint docs

quickstart: $(VENV)/installed
	$(BIN)/python -m widecaps_jax.main --config=configs/quickstart.py

# Many tests start the program, which would compile its source each time if no bytecode were kept.
# On Linux, tracing and compiling are faster with a heap in huge pages.
HEAP = glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.tcache_count=1000
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q widecaps_jax
	GLIBC_TUNABLES=$(HEAP):glibc.malloc.mmap_threshold=33554432 $(BIN)/python -m pytest \
		-n 2 --dist worksteal -m 'not slow'

# Runs that are killed again and again, go on for thousands of steps, or have a paper's full size.
test-slow: $(VENV)/installed-dev
	$(BIN)/python -m pytest -m slow

# What another compiler, Python or JAX is likeliest to break.
test-quick: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/releases tests/ops \
		tests/models/test_layers.py tests/training/test_weights_file.py tests/data/test_formats.py \
		tests/analysis/test_using.py -k 'not every_router'

# The README, the first steps and the notebook, at their full size.
test-tutorials: $(VENV)/installed-dev
	$(BIN)/python -m pytest tests/tutorials.py

# Downloads the pretrained backbones, and compares them with PyTorch's.
test-originals: $(VENV)/installed-dev
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[originals]'
	$(BIN)/python -m pytest tests/models/originals.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mkdocstrings lays signatures out with the ruff that it finds on the PATH.
docs: $(VENV)/installed-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: setup.cfg | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/installed

$(VENV)/installed-docs: setup.cfg | $(BIN)/python
	$(INSTALL) --editable '.[docs]'
	touch $@ $(VENV)/installed
