PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
# Between them, these use every dependency.
LOWEST_TESTS ?= tests/test_internals.py tests/core/test_units.py tests/cli/test_tokenize.py tests/tokenizers/test_loading.py \
	tests/tokenizers/test_files.py \
	tests/engines/test_other_families.py tests/engines/test_sentences.py tests/sources/readers/test_every_kind.py \
	tests/sources/test_huggingface.py tests/sources/test_huggingface_slices.py tests/stores/test_buckets.py tests/stores/test_web.py \
	tests/formats/test_olmo_and_datatrove.py tests/display/test_page.py

# uv leaves compiling to the first import, and without the result every process would start several times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lowest lint docs bench oracles servers

demo: .venv/installed
	$(BIN)/python -m dasktok --input examples/sample.jsonl --tokenizer openai-community/gpt2 \
		--append-eod --output-prefix demo/sample
	$(BIN)/python -c 'import dasktok; print(dasktok.open("demo/sample").text(0))'

# More processes than two cores, as many tests only wait for a queue, a time-out or a browser.
test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(PYTEST_FLAGS)

lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m pytest $(LOWEST_TESTS) $(PYTEST_FLAGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Run this after any change to an option or a flag.
docs: .venv/installed
	$(BIN)/python -m tools.keywords > dasktok/options/keywords.py
	$(BIN)/python -m tools.reference > docs/reference.md

bench: .venv/installed .venv-oracles/makers/installed .venv-oracles/loaders/installed
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

oracles: .venv-oracles/installed $(foreach name,makers megatron loaders trainers,.venv-oracles/$(name)/installed)

servers: .venv-servers/bin/minio

.venv/installed: setup.cfg pyproject.toml | .venv/bin/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

# The lowest versions that setup.cfg allows, with the test tools at their newest.
.venv-lowest/installed: setup.cfg pyproject.toml | .venv/bin/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
		--output-file .venv-lowest/pins.txt setup.cfg
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --constraint .venv-lowest/pins.txt --editable '.[dev]'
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

# The makers' wheels hold their real vocabularies.
.venv-oracles/makers/installed: | .venv-oracles/bin/uv
	.venv-oracles/bin/uv pip install --quiet --python .venv-oracles/bin/python --no-deps --target $(@D) \
		llama-models==0.3.0 dashscope==2.0.2 mistral-common==1.13.1 ai2-olmo==0.6.0
	touch $@

# Readers of the other formats. They declare far more than reading needs.
.venv-oracles/loaders/installed: | .venv-oracles/installed
	.venv-oracles/bin/uv pip install --quiet --python .venv-oracles/bin/python --no-deps --target $(@D) \
		trl==1.20.0 accelerate psutil litdata==0.2.78 lightning-utilities tifffile pillow \
		mosaicml-streaming==0.13.0 brotli python-snappy cramjam zstd catalogue
	touch $@

# Whole trainers, of which the tests import only the modules that read data.
.venv-oracles/trainers/installed: | .venv-oracles/bin/uv
	.venv-oracles/bin/uv pip install --quiet --python .venv-oracles/bin/python --python-version 3.12 --no-deps \
		--target $(@D) megatron-bridge==0.8.0 litgpt==0.5.13
	touch $@

# The newest Megatron needs Python 3.12. No wheel of it has the old tokenizers, but Megatron Bridge's does.
.venv-oracles/megatron/installed: | .venv-oracles/bin/uv
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" --channel conda-forge python=3.12
	.venv-oracles/bin/uv pip install --quiet --python $(@D)/bin/python sentencepiece tiktoken transformers jinja2 six
	.venv-oracles/bin/uv pip install --quiet --python $(@D)/bin/python --no-deps \
		megatron-core==0.21.0 megatron-bridge==0.3.1
	touch $@

# Unlike the emulators from PyPI, MinIO checks credentials.
.venv-servers/bin/minio:
	@command -v micromamba >/dev/null || { echo "micromamba is missing, and MinIO is installed with it." >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-servers" --channel conda-forge minio-server

%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet uv
