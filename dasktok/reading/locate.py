"""From whatever the user named (a prefix, a manifest or a token file) to a dataset's files."""

from dataclasses import dataclass

from dasktok.errors import DatasetError
from dasktok.formats import FORMATS, Format
from dasktok.formats.manifest import ENDING, Manifest, beside, read_manifest
from dasktok.options import suggestion
from dasktok.stores import absolute, store_for


@dataclass(frozen=True)
class Location:
    prefix: str
    format: Format
    stems: tuple[str, ...]  # the addresses of its token files, without their endings
    manifest: Manifest | None  # files from other tools have none

    def of_column(self, column: str | None) -> "Location":
        """Only the token files of one column: the first, unless another is named."""
        outputs = self.manifest.outputs if self.manifest else ()
        columns = {beside(self.prefix, output.stem): output.column for output in outputs}
        known = list(dict.fromkeys(columns[stem] for stem in self.stems if stem in columns))
        if column is not None and column not in known:
            raise DatasetError(f"{self.prefix} has no column {column!r}; it has {known}.{suggestion(column, known)}")
        wanted = column or next(iter(known), None)
        stems = tuple(stem for stem in self.stems if columns.get(stem) == wanted)
        return Location(self.prefix, self.format, stems, self.manifest)


def locate(name: str) -> Location:
    url = absolute(name)
    prefix = url.removesuffix(ENDING)
    if manifest := read_manifest(prefix):
        if manifest.format not in FORMATS:
            raise DatasetError(
                f"{prefix}{ENDING} is of the format {manifest.format!r}, which this dasktok cannot read."
            )
        stems = tuple(beside(prefix, output.stem) for output in manifest.outputs)
        return Location(prefix, FORMATS[manifest.format], stems, manifest)
    for format in FORMATS.values():
        ending = next((ending for ending in (format.data_ending, *format.index_endings) if url.endswith(ending)), "")
        for stem in (url.removesuffix(ending), url + "_text_document"):
            if store_for(url).stat(stem + format.data_ending):
                return _with_manifest(stem, format)
    unfinished = store_for(url).list(f"{prefix}.shards/plans")
    advice = "Its run has not finished." if unfinished else "Name an output prefix, a manifest or a token file."
    raise DatasetError(f"There is no dataset at {url}. {advice}")


def _with_manifest(stem: str, format: Format) -> Location:
    """A token file's prefix is its name up to one of the underscores."""
    folder, _, name = stem.rpartition("/")
    base = name
    while base := base.rpartition("_")[0]:
        manifest = read_manifest(f"{folder}/{base}")
        if manifest and manifest.format == format.name and any(output.stem == name for output in manifest.outputs):
            return Location(f"{folder}/{base}", format, (stem,), manifest)
    return Location(stem, format, (stem,), None)
