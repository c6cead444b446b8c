"""Compiles the loops for this CPU, and writes their object code to standard output. It runs as a process of its own."""

import sys

import llvmlite.binding as llvm
import msgspec
import numba
from numba import types

from dasktok.kernel.encoding import encode_texts, find_unstable, insert, learn
from dasktok.kernel.frame import Entry
from dasktok.kernel.json_lines import scan_lines
from dasktok.kernel.loading import ObjectCode, target_machine
from dasktok.kernel.machine import OPTIONS, frame_at
from dasktok.kernel.tables import fill_merges, fill_trie
from dasktok.kernel.words import find_runs, hash_words, minhash

SCAN_LINES, ENCODE, LEARN, INSERT, FIND_UNSTABLE, FILL_TRIE, FILL_MERGES, HASH_WORDS, FIND_RUNS, _ = map(int, Entry)


def call(entry: int, address: int) -> int:
    frame = frame_at(address)
    if entry == SCAN_LINES:
        return scan_lines(frame)
    if entry == ENCODE:
        return encode_texts(frame)
    if entry == LEARN:
        return learn(frame)
    if entry == INSERT:
        return insert(frame)
    if entry == FIND_UNSTABLE:
        return find_unstable(frame)
    if entry == FILL_TRIE:
        return fill_trie(frame)
    if entry == FILL_MERGES:
        return fill_merges(frame)
    if entry == HASH_WORDS:
        return hash_words(frame)
    return find_runs(frame) if entry == FIND_RUNS else minhash(frame)


def object_code() -> ObjectCode:
    function = numba.cfunc(types.int64(types.int64, types.int64), **OPTIONS)(call)
    module = llvm.parse_assembly(function.inspect_llvm())
    declared = [each.name for each in (*module.functions, *module.global_variables) if each.is_declaration]
    of_errors = [name for name in declared if not name.startswith(("llvm.", "mem"))]
    return ObjectCode(target_machine().emit_object(module), function.native_name, of_errors)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.msgpack.encode(object_code()))
