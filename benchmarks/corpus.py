"""Real text from Debian's archive, none of it repeated: repeats would flatter an engine's word cache."""

import gzip
import html
import io
import json
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

Texts = Callable[[Path], Iterator[str]]


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def _dictionary(files: Path) -> Iterator[str]:
    return (_decoded(gzip.decompress(file.read_bytes())) for file in files.rglob("*.dict.dz"))


def _manual(files: Path) -> Iterator[str]:
    return (_decoded(file.read_bytes()) for file in sorted(files.rglob("*.rst.txt")))


def _web_pages(files: Path) -> Iterator[str]:
    for file in sorted(files.rglob("*.html")):
        lines = html.unescape(re.sub("<.*?>", "", _decoded(file.read_bytes()), flags=re.DOTALL)).splitlines()
        yield "\n".join(filter(None, map(str.strip, lines)))


def _kernel(files: Path) -> Iterator[str]:
    with tarfile.open(next(files.rglob("linux-source-*.tar.xz")), "r|*") as archive:
        for entry in archive:
            # asic_reg holds hundreds of MB of machine-written register lists.
            if entry.isreg() and re.search(r"\.[ch]$", entry.name) and "asic_reg" not in entry.name:
                yield _decoded(archive.extractfile(entry).read())  # type: ignore[union-attr]


# Patterns of package names, which carry a version that differs between releases.
PROSE: dict[str, Texts] = {
    "dict-gcide": _dictionary,
    "debian-handbook": _web_pages,
    r"python3\.[0-9]+-doc": _manual,
    r"linux-doc-[0-9.]+": _manual,
}
CODE: dict[str, Texts] = {r"linux-source-[0-9.]+": _kernel}
# For each language, the packages of its translated manuals, each with the folder that holds its pages.
TRANSLATIONS = {
    "Russian": {"debian-handbook": "ru-RU", "libreoffice-help-ru": "ru", "gimp-help-ru": "ru"},
    "Chinese": {"debian-handbook": "zh-CN", "libreoffice-help-zh-cn": "zh-CN", "gimp-help-zh-cn": "zh_CN"},
}


def translated_manuals(folder: Path, language: str) -> Path:
    """Write a file of the pages that are mostly in that language, unless it is there."""
    if not (path := folder / f"{language.lower()}.jsonl").exists():
        chance, pages = random.Random(1), list[str]()
        for package, subfolder in TRANSLATIONS[language].items():
            with tempfile.TemporaryDirectory() as scratch:
                for own in sorted(_unpack(package, Path(scratch)).rglob(subfolder)):
                    pages += (page for text in _web_pages(own) for page in _pages(text, chance))
        translated = (page for page in pages if 2 * len(page.encode("ascii", "ignore")) < len(page.encode()))
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps({"text": page}, ensure_ascii=False) + "\n" for page in translated), "utf-8")
    return path


def build_corpus(folder: Path) -> Path:
    """Write prose.jsonl (about 110 MB) and mixed.jsonl (that and C code, about 1 GB), unless they are there."""
    if (folder / "mixed.jsonl").exists():
        return folder
    if not shutil.which("apt-get"):
        sys.exit("Building the corpus needs apt-get. Pass --corpus a folder with prose.jsonl and mixed.jsonl.")
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(1)
    rows: list[str] = []
    for name, packages in (("prose", PROSE), ("mixed", CODE)):
        for pattern, read in packages.items():
            with tempfile.TemporaryDirectory() as scratch:
                for text in read(_unpack(pattern, Path(scratch))):
                    rows += (json.dumps({"text": page}, ensure_ascii=False) for page in _pages(text, chance))
        chance.shuffle(rows)
        unfinished = folder / f"{name}.partial"
        with unfinished.open("w", encoding="utf-8") as file:
            file.writelines(f"{row}\n" for row in rows)
        unfinished.replace(folder / f"{name}.jsonl")
    return folder


def _unpack(pattern: str, scratch: Path) -> Path:
    found = subprocess.check_output(["apt-cache", "search", "--names-only", f"^{pattern}$"], text=True).split()
    if not found:
        sys.exit(f"apt knows no package like {pattern}. Run apt-get update, or pass --corpus.")
    print(f"Fetching {found[0]}", file=sys.stderr)
    subprocess.check_call(["apt-get", "-qq", "download", found[0]], cwd=scratch)
    subprocess.check_call(["dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch / "files"])
    return scratch / "files"


def _pages(text: str, chance: random.Random) -> Iterator[str]:
    """Whole lines, in documents whose sizes spread like those of a web crawl."""
    stream = io.StringIO(text)
    while page := stream.read(round(3000 * chance.lognormvariate(0, 1))) + stream.readline():
        if not page.isspace():
            yield page
