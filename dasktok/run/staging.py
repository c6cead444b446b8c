"""`dasktok stage`: fetch what a job would need the network for."""

import contextlib
import fcntl
import logging
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from dasktok.core.markup import Shown
from dasktok.core.stored import Unreadable, decode, encode
from dasktok.core.units import counted, readable_size
from dasktok.display.tracker import Tracker
from dasktok.errors import InputError, StoreError, TokenizerError, UsageError
from dasktok.options import Job, TextOptions
from dasktok.sources import staged
from dasktok.sources.eval_sets import resolve_benchmark
from dasktok.sources.files import InputFile, Source
from dasktok.sources.resolution import check_version, is_remote, resolve_original
from dasktok.sources.staged import Copy, StageRecord
from dasktok.stores import Missing, ThreadPool, redacted, store_for
from dasktok.tokenizers import load_tokenizer
from dasktok.tokenizers.pretrained import downloaded_files

log = logging.getLogger(__name__)

THREADS = 8


@dataclass(frozen=True)
class Staged(Shown):
    stage_dir: str
    inputs: list[str]  # the remote ones
    tokenizer: str | None  # if it is from the hub
    files: int
    bytes: int
    bytes_downloaded: int  # by this call

    def __str__(self) -> str:
        if not self.files:
            return "Nothing to stage: the input and the tokenizer are on this machine already."
        what = ", ".join([*self.inputs, *([self.tokenizer] if self.tokenizer else [])])
        return (
            f"Staged {what} in {self.stage_dir}: {counted(self.files, 'file')}, {readable_size(self.bytes)}.\n"
            "The same command without `stage` now reads this copy."
        )


def stage_job(job: Job, tracker: Tracker) -> Staged:
    """Download the job's remote inputs and its tokenizer. The job must have its format's defaults filled in."""
    folder = staged.folder_of(job.input.stage_dir)
    if "://" in folder:
        raise UsageError("--stage-dir must be a folder on a disk that the workers see, not an address.")
    text, tokenizer = job.text, _tokenizer_files(job.text)
    sources = {
        (job.input, given): resolve_original(job.input, given, job.output.prefix)
        for given in filter(is_remote, job.input.paths)
    }
    for given in filter(is_remote, job.selection.decontaminate):
        options, source = resolve_benchmark(given, folder, lambda own: resolve_original(own, own.paths[0], ""))
        sources[options, options.paths[0]] = source
    wanted = {_path_of(file): file for source in sources.values() for file in source.files} | tokenizer
    downloaded = 0
    if wanted:
        with _writing_in(folder):
            copies, downloaded = _fetch_all(wanted, folder, tracker)
            for (options, given), source in sources.items():
                own = tuple(copies[_path_of(file)] for file in source.files)
                _save(staged.input_record(options, given), StageRecord(own, _without_secrets(source)))
            if tokenizer:
                _require_same_tokenizer(text, f"{folder}/{os.path.dirname(next(iter(tokenizer)))}")
                _save(
                    staged.tokenizer_record(folder, text.tokenizer),
                    StageRecord(tuple(copies[path] for path in tokenizer)),
                )
    size = sum(file.size for file in wanted.values())
    inputs = [redacted(given) for _, given in sources]
    return Staged(folder, inputs, text.tokenizer if tokenizer else None, len(wanted), size, downloaded)


def _tokenizer_files(text: TextOptions) -> dict[str, InputFile]:
    """List the files of a hub tokenizer. Only loading it shows which files of its repository it needs."""
    load_tokenizer(text)
    if not text.tokenizer or text.vocab_file or os.path.exists(text.tokenizer):
        return {}
    snapshot, paths = downloaded_files(text.tokenizer)
    place = staged.tokenizer_place(text.tokenizer, snapshot.name)
    entries = {path.relative_to(snapshot): store_for(str(path)).stat(str(path)) for path in paths}
    return {f"{place}/{name}": InputFile.of(entry) for name, entry in entries.items() if entry}


def _require_same_tokenizer(text: TextOptions, place: str) -> None:
    if load_tokenizer(text, copy=place).recipe != load_tokenizer(text).recipe:
        raise TokenizerError(
            f"A copy of {text.tokenizer} does not load as the original does. Give --tokenizer a folder."
        )


def _path_of(file: InputFile) -> str:
    return f"files/{staged.key(file.url, file.size, file.version)}"


def _without_secrets(source: Source) -> Source:
    files = tuple(file.replace(url=file.name) for file in source.files)
    return replace(source, files=files, left_out=tuple(map(redacted, source.left_out)))


def _save(url: str, value: object) -> None:
    store_for(url).write(url, [encode(value)])


@contextlib.contextmanager
def _writing_in(folder: str) -> Iterator[None]:
    try:
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another `dasktok stage` that is writing in %s", folder)
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # some cluster file systems have no locks
                pass
            yield
    except OSError as error:
        raise StoreError(
            f"Cannot write in {folder}: {error.strerror}. Mend that, or give another --stage-dir."
        ) from None


def _fetch_all(wanted: Mapping[str, InputFile], folder: str, tracker: Tracker) -> tuple[dict[str, Copy], int]:
    """Download what is missing. Returns the copy of each file, and how many bytes had to be fetched."""
    tracker.begin("check", sum(file.size for file in wanted.values()))
    copies, lacking = {}, {}
    for path, file in wanted.items():
        if copy := _earlier_copy(folder, path, file):
            copies[path] = copy
        else:
            lacking[path] = file.size - _resumable_bytes(Path(folder, f"{path}.partial"), file)
        tracker.advance(file.size)
    needed, free = sum(lacking.values()), shutil.disk_usage(folder).free
    if needed > free:
        raise StoreError(
            f"Staging needs {readable_size(needed)} more, and {folder} has {readable_size(free)} free. "
            "Make room, give another --stage-dir, or take less with --split or --data-files."
        )
    log.info("Download   %s (%s) to %s", counted(len(lacking), "file"), readable_size(needed), folder)
    tracker.begin("download", needed)
    stopped, pool = threading.Event(), ThreadPool(THREADS)
    try:
        futures = [pool.submit(_fetch, wanted[path], folder, path, tracker, stopped) for path in lacking]
        copies |= {copy.path: copy for future in as_completed(futures) if (copy := future.result())}
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    return copies, needed


def _earlier_copy(folder: str, path: str, file: InputFile) -> Copy | None:
    url = f"{folder}/{path}.crc"
    with contextlib.suppress(Missing, Unreadable):
        copy = decode(store_for(url).read(url), Copy, url)
        # With no version, nothing tells whether the original is still the same.
        if file.version and (version := copy.intact_version(folder, read_all=True)) is not None:
            return replace(copy, version=version)
    return None


def _resumable_bytes(partial: Path, file: InputFile) -> int:
    if partial.exists() and (not file.version or partial.stat().st_size > file.size):
        partial.unlink()
    return partial.stat().st_size if partial.exists() else 0


def _fetch(file: InputFile, folder: str, path: str, tracker: Tracker, stopped: threading.Event) -> Copy | None:
    url, partial = f"{folder}/{path}", Path(folder, f"{path}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("ab") as output:
        for data in store_for(file.url).stream(file.url, output.tell(), file.size):
            output.write(data)
            tracker.advance(len(data))
            if stopped.is_set():
                return None
        output.flush()
        os.fsync(output.fileno())
    check_version(file)
    crc, size = store_for(url).checksum(str(partial))
    if size != file.size:
        partial.unlink()
        raise InputError(f"{file.name} gave {size:,} of its {file.size:,} bytes. Run `dasktok stage` again.")
    partial.replace(url)
    entry = store_for(url).stat(url)
    _save(f"{url}.crc", copy := Copy(path, size, crc, entry.version if entry else ""))
    return copy
