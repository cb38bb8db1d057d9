PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests start many processes, and without bytecode each would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

# uv is several times as fast as pip, but does not read pip's configuration, such as a mirror.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python --editable $(1) \
	|| $(BIN)/pip install --quiet --editable $(1)

.PHONY: demo test test-newest test-lowest check-install docs bench accelerator lint format install

demo: $(VENV)/core
	$(BIN)/pacjax demo

# They keep every core busy, so a second thread of BLAS would only spin.
test test-newest test-lowest: export OPENBLAS_NUM_THREADS = 1

test: install lint
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# The shared suites compile every learner many times, so by default only one of each kind runs.
LEARNERS ?= gohp-gp-svgd or maml-classifier or mlap-classifier
# With the compiler's options as users have them. `test` turns most off, which halves its time.
test-newest: $(BIN)/uv
	$(BIN)/python .ci/newest_jax.py .venv-newest
	JAX_DISABLE_MOST_OPTIMIZATIONS=0 XLA_FLAGS= \
	.venv-newest/bin/pytest tests/test_learners*.py tests/test_example.py -k "$(LEARNERS) or example"

# What reads and writes files depends most on a library's version, and compiles little.
LOWEST ?= .ci/test_lowest.py tests/test_tables.py tests/test_table_inputs.py \
	tests/test_table_files.py tests/test_plots.py tests/test_vit.py::test_weights_in_bfloat16_load \
	tests/test_bert.py::test_bad_files_are_named \
	tests/test_model_file.py::test_every_version_opens_whole_and_predicts_as_it_did \
	tests/test_checkpoints.py::test_a_checkpoint_of_every_version_resumes_and_ages_out
test-lowest: $(BIN)/uv
	$(BIN)/uv --quiet venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv --quiet pip install --python .venv-lowest --resolution lowest-direct \
		--editable ".[optuna,sklearn,text,test]"
	.venv-lowest/bin/pytest --quiet -p no:cacheprovider --disable-warnings $(LOWEST)

check-install: $(BIN)/uv
	$(BIN)/python .ci/check_install.py $(SOURCE)

docs: install
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed --out benchmarks/results/speed.json
	$(BIN)/python -m benchmarks.waits --parts commands evaluate million serving cold --out benchmarks/results/waits.json
	$(BIN)/python -m benchmarks.encoding --out benchmarks/results/encoding.json
	$(BIN)/python -m benchmarks.search --out benchmarks/results/search.json
	$(BIN)/python -m benchmarks.docs_tables

# With the Python that has your accelerator's JAX. Nothing is installed.
accelerator:
	$(PYTHON) -m benchmarks.accelerator

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml | $(BIN)/uv
	$(call install,".[dev]")
	touch $@

$(VENV)/core: pyproject.toml | $(BIN)/uv
	$(call install,.)
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
