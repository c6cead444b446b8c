"""`--transform`: imports the user's function, pickles it for the workers, fingerprints it, and reports its errors."""

import contextlib
import dis
import functools
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cloudpickle
import xxhash

from dasktok.errors import UsageError
from dasktok.options import suggestion

_CACHED: Any = type(functools.cache(len))
_sources: dict[str, list[str]] = {}  # the lines of the user's files and notebook cells, which a worker may not see
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_importing = threading.RLock()


@dataclass(frozen=True)
class Transform:
    """The pickled function. It reaches the workers through Dask, from the driver's own memory, and is never stored."""

    fingerprint: str
    pickled: bytes = field(repr=False)

    @classmethod
    def of(cls, given: str | Callable[..., Any]) -> Self:
        with imported(given) if isinstance(given, str) else contextlib.nullcontext(given) as function:
            hasher = _Fingerprinter()
            try:
                hasher.dump(function)
                return cls(hasher.digest.hexdigest(), _pickled(function, hasher.modules))
            except Exception as error:
                raise UsageError(
                    f"--transform cannot be sent to the workers: {error}. "
                    "Open files and connections inside the function."
                ) from None

    def __call__(self, row: dict[str, Any]) -> Any:
        try:
            return _loaded(self.pickled)(row)
        except ImportError as error:
            raise NotRunnable(f"On a worker, {failure_of(error)}. Install it there too.") from None
        except (NameError, AttributeError) as error:
            if hint := _typo_hint(error, row):
                raise NotRunnable(f"No row is at fault: {failure_of(error)}.{hint}") from None
            raise


class NotRunnable(UsageError):
    """The transform fails because of its own code or of the worker, so no row is to blame and none may be skipped."""


def _typo_hint(error: NameError | AttributeError, row: dict[str, Any]) -> str:
    """Advice for an error that would be the same whatever the row held. It is empty for any other error."""
    if isinstance(error, NameError):
        return "" if isinstance(error, UnboundLocalError) else " Define or import that name, or correct its spelling."
    if error.obj is row:
        return f" A row is a dict, so write row[{error.name!r}]."
    # A method of texts on a number, or on None, means that this row's value is unlike the others.
    if isinstance(error.obj, str | list | dict | types.ModuleType) and not any(
        hasattr(kind, error.name or "") for kind in (str, list, dict, int, float)
    ):
        return suggestion(error.name or "", dir(error.obj)) or " Correct the transform."
    return ""


def failure_of(error: BaseException) -> str:
    """The error, with the innermost line of the user's own code that it passed through."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(file := frame.f_code.co_filename) and not file.startswith("<frozen"):
            code = "".join(_sources.get(file, ())[line - 1 : line]).strip()
            place = f" (in {frame.f_code.co_name}, {file} line {line}{code and f': `{code[:200]}`'})"
    return f"the transform raised {type(error).__name__}: {str(error)[:200]}{place}"


def _pickled(function: Callable[..., Any], own_modules: set[str]) -> bytes:
    """Pickle the function with the user's own modules in it, as a worker may not be able to import them."""
    modules = own_modules - cloudpickle.list_registry_pickle_by_value() - {"__main__"}
    for name in modules:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        _Pickler(output := io.BytesIO()).dump(function)
        return output.getvalue()
    finally:
        for name in modules:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


class _Pickler(cloudpickle.Pickler):
    """cloudpickle drops the file name of code, and sends a function under `functools.cache` by its name alone."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            linecache.checkcache(file := value.co_filename)
            return _code, (marshal.dumps(value), [] if is_library(file) else linecache.getlines(file))
        if isinstance(value, _CACHED):
            module_file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if module_file is None or not is_library(module_file):
                return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _code(marshalled: bytes, source: list[str]) -> types.CodeType:
    code: types.CodeType = marshal.loads(marshalled)
    _sources[code.co_filename] = source
    return code


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


@functools.lru_cache(maxsize=1)
def _loaded(pickled: bytes) -> Callable[..., Any]:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise NotRunnable(
            f"A worker cannot load --transform: {type(error).__name__}: {error}. Give it the driver's packages."
        ) from None


class _Fingerprinter(cloudpickle.Pickler):
    """Hashes what a function does: its code and all that it refers to, but not where or when it was defined.

    A plain pickle names an imported function without its code, and gives a notebook's a new file name at each restart.
    """

    def __init__(self) -> None:
        self.digest = xxhash.xxh3_128()
        self.modules: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}
        super().__init__(types.SimpleNamespace(write=self.digest.update))

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):  # equal strings would otherwise pickle differently when they are one object
            return value.encode(errors="surrogatepass") + b"\0str"
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, *_imported_sources(value)]
        if not isinstance(value, types.FunctionType | types.ModuleType | type) and not hasattr(value, "cache_info"):
            return None
        name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
        path = getattr(sys.modules.get(name), "__file__", None)
        if name != "__main__" and name in sys.modules and is_library(path):
            if "<" not in getattr(value, "__qualname__", ""):  # a library's closure may wrap the user's function
                version = getattr(sys.modules.get(name.partition(".")[0]), "__version__", "")
                source = Path(path).read_bytes() if path and path.endswith(".py") and os.path.isfile(path) else b""
                return [name, getattr(value, "__qualname__", ""), str(version), xxhash.xxh3_64_digest(source)]
        elif name in sys.modules:
            self.modules.add(name)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return _parts(value)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, types.ModuleType):
        return [{name: member for name, member in vars(value).items() if not name.startswith("__")}]
    if isinstance(value, type):
        bookkeeping = ("__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl")
        return [value.__bases__, {name: member for name, member in vars(value).items() if name not in bookkeeping}]
    return [value.__wrapped__]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _imported_sources(code: types.CodeType) -> Iterator[bytes]:
    """The user's own modules that the code imports as it runs."""
    for step in dis.get_instructions(code):
        try:
            spec = importlib.util.find_spec(step.argval) if step.opname == "IMPORT_NAME" else None
        except (ImportError, ValueError):
            continue
        if spec and spec.has_location and spec.origin and not is_library(spec.origin):
            yield Path(spec.origin).read_bytes()


@contextlib.contextmanager
def imported(name: str) -> Iterator[Callable[..., Any]]:
    module, colon, path = name.rpartition(":")
    if not (module and colon and path):
        raise UsageError(f"--transform cannot be {name!r}: expected MODULE:FUNCTION, such as filters:keep_long.")
    file = Path(module).absolute() if module.endswith(".py") else None
    folder, module = Path(module).absolute().parent, Path(module).name  # a recipe names its folder so
    with _own_modules(folder):
        sys.path.insert(0, str(folder))
        try:
            importlib.invalidate_caches()
            loaded = _import_file(file) if file else importlib.import_module(module)
            function = functools.reduce(getattr, path.split("."), loaded)
        except Exception as error:
            raise UsageError(f"--transform {name} cannot be loaded: {type(error).__name__}: {error}.") from None
        finally:
            sys.path.remove(str(folder))
        if not callable(function):
            raise UsageError(f"--transform {name} is not a function.")
        yield function


def _import_file(file: Path) -> types.ModuleType:
    if _file_of(known := sys.modules.get(file.stem)) == file:
        return known  # type: ignore[return-value]
    name = f"{file.stem}_transform" if known else file.stem  # a library has that name
    spec: Any = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


@contextlib.contextmanager
def _own_modules(folder: Path) -> Iterator[None]:
    """Within the block, the folder's files replace loaded modules of the same names. Afterwards that is undone."""

    def users_files() -> dict[str, Path]:
        files = {name: _file_of(module) for name, module in sys.modules.copy().items() if name != "__main__"}
        return {
            name: file for name, file in files.items() if file and file.suffix == ".py" and not is_library(str(file))
        }

    def is_shadowed(name: str, file: Path) -> bool:
        own = folder / name.partition(".")[0]
        places = [
            place for place in (own.with_suffix(".py"), own) if place.is_file() or (place / "__init__.py").exists()
        ]
        return bool(places) and not any(map(file.is_relative_to, places))

    with _importing:
        hidden = {name: sys.modules.pop(name) for name, file in users_files().items() if is_shadowed(name, file)}
        before = set(sys.modules)
        try:
            yield
        finally:
            for name, file in users_files().items():
                if name not in before and file.is_relative_to(folder):
                    del sys.modules[name]
            sys.modules.update(hidden)


def _file_of(module: object) -> Path | None:
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    return Path(file) if isinstance(file, str) else None


def is_library(path: str | None) -> bool:
    return path is None or path.startswith((*_LIBRARIES, _OURS)) or "site-packages" in path
