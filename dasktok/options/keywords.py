"""The public functions' keywords, for editors. `make docs` writes this file from `groups.py`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

Name = str | os.PathLike[str]


class ClusterKeywords(TypedDict, total=False):
    cluster: Any
    jobs: int | None
    queue: str | None
    account: str | None
    cores: int | None
    memory: str | None
    walltime: str | None
    interface: str | None
    workers: int | None
    stall_timeout: float | None
    config: Name | None


class _RunKeywords(ClusterKeywords, total=False):
    output_prefix: Name | None
    tokens_per_file: float | str | None
    shuffle: bool | None
    seed: int | None
    overwrite: bool | None
    dedup: bool | None
    dedup_against: Name | Sequence[Name] | None
    near_dedup: bool | None
    minhash: str | None
    drop_ids: Name | None
    min_length: float | str | None
    max_length: float | str | None
    too_long: str | None
    pack: bool | str | None
    partition_size: int | str | None
    log_interval: float | None
    log_filter: str | None
    log_dir: Name | None
    json: bool | None
    format: str | None
    tokenizer: Any
    columns: str | Sequence[str] | None
    tokenizer_from: str | None


class MergeKeywords(_RunKeywords, total=False):
    weights: Sequence[float | str] | None
    train_tokens: float | str | None
    max_epochs: float | str | Sequence[float | str] | None
    after: Name | Sequence[Name] | None


class JobKeywords(_RunKeywords, total=False):
    dataset_config: str | None
    split: str | None
    data_files: str | Sequence[str] | None
    revision: str | None
    id_column: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    input_format: str | None
    text_unit: str | None
    encoding: str | None
    where: str | None
    transform: str | Callable[..., Any] | None
    on_bad_row: str | None
    max_bad_rows: int | str | None
    stage_dir: Name | None
    tokenizer_type: str | None
    vocab_file: Name | None
    merge_file: Name | None
    legacy_tokenizer: bool | None
    tiktoken_pattern: str | None
    tokenizer_special_tokens: str | Sequence[str] | None
    vocab_size: int | None
    tiktoken_num_special_tokens: int | None
    tokenizer_sentencepiece_legacy: bool | None
    tokenizer_sentencepiece_ignore_extra_whitespaces: bool | None
    null_tokenizer_eod_id: int | None
    trust_remote_code: bool | None
    append_eod: bool | None
    eod_token: str | None
    bos_token: str | None
    add_special_tokens: bool | None
    special_tokens_as_text: bool | None
    strip: bool | None
    split_sentences: bool | None
    sentence_splitter: str | None
    lang: str | None
    keep_newlines: bool | None
    engine: str | None
    chat: bool | None
    chat_template: Name | None
    chat_option: Mapping[str, Any] | Sequence[str] | None
    train_on: str | None
    stop_token: str | Sequence[str] | None
    chat_date: str | None
    count: float | str | None
    validation: float | str | None
    decontaminate: Name | Sequence[Name] | None
    benchmark_columns: str | Sequence[str] | None
    append: bool | None
    detach: bool | None


class BuildKeywords(ClusterKeywords, total=False):
    detach: bool | None
    partition_size: int | str | None
    log_interval: float | None
    log_filter: str | None
    log_dir: Name | None
    json: bool | None
    stage_dir: Name | None


class InspectKeywords(TypedDict, total=False):
    mount: Iterable[tuple[Any, Any]] | Mapping[Any, Any] | None
    tokenizer: str | None
    sources: bool
    find: str | None
    no_data_indices: bool
    checkpoint_num: int | None
    world_size: int | None
    global_batch_size: int | None
    micro_batch_size: int | None
    data_parallel_size: int | None
    consumed_samples: int | None
