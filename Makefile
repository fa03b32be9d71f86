PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable
export ORT_DISABLE_TELEMETRY := 1
# The tests start perfgate hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint schema

demo: .venv/demo-ready
	$(BIN)/perfgate demo

# A third worker uses the time that tests spend waiting. An idle OpenBLAS pool would spin in every process.
test: .venv/dev-ready
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

schema: .venv/dev-ready
	$(BIN)/python -c "from perfgate.config.schema import schema_text; print(schema_text(), end='')" > configs/perfgate.schema.json

.venv/uv-ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/demo-ready: .venv/uv-ready pyproject.toml
	$(INSTALL) ".[onnx]"
	touch $@

.venv/dev-ready: .venv/uv-ready pyproject.toml
	$(INSTALL) ".[onnx,litert,dev]"
	touch $@
