PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

# uv leaves compiling to the first import, and without the result every process would start several times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench oracles servers

demo: .venv/installed
	$(BIN)/python -m dasktok --input examples/sample.jsonl --tokenizer openai-community/gpt2 \
		--append-eod --output-prefix demo/sample
	$(BIN)/python -c 'import dasktok; print(dasktok.open("demo/sample").text(0))'

test: .venv/installed
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

oracles: .venv-oracles/installed

servers: .venv-servers/bin/minio

.venv/installed: setup.cfg pyproject.toml | .venv/bin/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

# The trainers' packages pin versions that dasktok should not be held to, so they live apart.
# pip installs torch, because it honours a machine's settings for a CPU build and uv does not.
.venv-oracles/installed: | .venv-oracles/bin/uv
	.venv-oracles/bin/python -m pip install --quiet $(TORCH)
	.venv-oracles/bin/uv pip install --quiet --python .venv-oracles/bin/python $(TORCH) numpy transformers datasets \
		megatron-core==0.16.1 datatrove==0.10.1 ai2-olmo-core==3.0.0 omegaconf orjson regex
	# It pins an old numpy and an old ai2-olmo-core, and its data code needs neither.
	.venv-oracles/bin/uv pip install --quiet --python .venv-oracles/bin/python --no-deps ai2-olmo==0.6.0
	touch $@

# Unlike the emulators from PyPI, MinIO checks credentials.
.venv-servers/bin/minio:
	@command -v micromamba >/dev/null || { echo "micromamba is missing, and MinIO is installed with it." >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-servers" --channel conda-forge minio-server

%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet uv
