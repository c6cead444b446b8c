"""Loads the loops' object code from the cache, where each kind of CPU has its own, and has it compiled if need be."""

import ctypes
import functools
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from dasktok.core.process import current_heartbeat
from dasktok.core.stored import hashed
from dasktok.errors import DasktokError
from dasktok.kernel.frame import Entry, Frame
from dasktok.tokenizers import cache

log = logging.getLogger(__name__)


class Unavailable(DasktokError):
    """The loops cannot run here. The argument says why, as a clause."""

    def __str__(self) -> str:
        return f"dasktok's compiled loops cannot run here, as {self.args[0]}."


class ObjectCode(msgspec.Struct):
    code: bytes
    entry: str
    of_errors: list[str]  # the symbols of numba and Python by which it would report an exception


Kernel = Callable[[Entry, Frame], int]  # it releases the GIL

_lock = threading.Lock()
_loaded: list[Kernel] = []


def load() -> Kernel:
    """Load the compiled loops. The first process that needs them compiles them, which takes some seconds."""
    with current_heartbeat().waiting(), _lock:
        if not is_compiled():
            message = "Compiling  dasktok's loops for this kind of CPU, which is done once and takes some seconds"
            log.info(message, extra={"verbatim": True})  # so that a build shows it too
        if not _loaded:
            _loaded.append(_linked(msgspec.msgpack.decode(object_code(), type=ObjectCode)))
        return _loaded[0]


def object_code(compile: Callable[[], bytes] | None = None) -> memoryview:
    return cache.made_once(_name(), compile or _compiled)


def if_loaded() -> Kernel | None:
    """Return the loops if they are loaded already. A reader uses this, as it has a slower way and need not wait."""
    return _loaded[0] if _loaded else None


def is_compiled() -> bool:
    return bool(_loaded) or cache.has(_name())


def _llvm() -> Any:
    if sys.byteorder != "little":
        raise Unavailable("this machine is big-endian")
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise Unavailable(f"numba is not installed (it has no wheel for some platforms): {error}") from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _cpu() -> tuple[str, str]:
    """Return the CPU's name and features, or those that numba's environment variables give."""
    llvm, name = _llvm(), os.environ.get("NUMBA_CPU_NAME")
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features)


@functools.cache
def _name() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashed((sources, _llvm().get_process_triple(), _cpu(), os.environ.get("NUMBA_BOUNDSCHECK")))


def target_machine() -> Any:
    (name, features), llvm = _cpu(), _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def _compiled() -> bytes:
    """Compile the loops in a separate process.

    numba takes hundreds of megabytes, which this process would never get back.
    """
    path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "dasktok.kernel.build"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        *_, last = f"status {done.returncode}", *done.stderr.decode(errors="replace").strip().splitlines()
        raise Unavailable(f"numba could not compile its loops ({last})")
    return done.stdout


def _linked(compiled: ObjectCode) -> Kernel:
    llvm = _llvm()
    # Only a failed check under NUMBA_BOUNDSCHECK=1 raises an exception, and it ends the process.
    abort = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value
    jit = llvm.create_lljit_compiler()
    library = llvm.JITLibraryBuilder().add_object_img(compiled.code).add_current_process().export_symbol(compiled.entry)
    for name in compiled.of_errors:
        library = library.import_symbol(name, abort)
    linked = library.link(jit, "dasktok")
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(linked[compiled.entry])

    def kernel(entry: Entry, frame: Frame, _owners: object = (jit, linked)) -> int:
        return function(entry, frame.address)

    return kernel
