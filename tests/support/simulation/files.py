"""Sparse GGUF files, of models and of adapters, whose first number says which version they are."""

import os
import zlib
from functools import cache

import gguf
import numpy as np

from tests.support.scripted import habitual_logits

WIDTH = 32
_SHAPE = {
    "block_count": 1,
    "context_length": 2048,
    "embedding_length": WIDTH,
    "feed_forward_length": WIDTH,
    "attention.head_count": 1,
    "attention.head_count_kv": 1,
}


class VersionedFile:
    def __init__(self, path, version, rank=None):
        """With a rank, it is an adapter."""
        self.path, self.version, self._changes = path, version, 0
        writer, query = gguf.GGUFWriter(path, "llama"), "blk.0.attn_q.weight"
        if rank:
            writer.add_string("adapter.type", "lora")
            shapes = {f"{query}.lora_a": (rank, WIDTH), f"{query}.lora_b": (WIDTH, rank)}
        else:
            for key, value in _SHAPE.items():
                writer.add_uint32(f"llama.{key}", value)
            shapes = {"token_embd.weight": (128, WIDTH), query: (WIDTH, WIDTH)}
        for name, (rows, columns) in shapes.items():
            writer.add_tensor_info(name, (rows, columns), np.dtype("float32"), 4 * rows * columns)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        header = path.read_bytes()
        self._header = header + bytes(-len(header) % 32)
        self._size = len(self._header) + sum(4 * rows * each for rows, each in shapes.values())
        self.overwrite(version)

    def replace(self, version):
        """As `mv` does."""
        before = self.path.stat().st_ctime_ns
        (new := self.path.with_suffix(".new")).touch()
        self._write(new, version)
        new.rename(self.path)
        self._date(before)

    def overwrite(self, version):
        before = self.path.stat().st_ctime_ns
        self._write(self.path, version)
        self._date(before)

    def truncate(self):
        """As `cp` begins."""
        before = self.path.stat().st_ctime_ns
        os.truncate(self.path, 0)
        self._date(before)

    def _write(self, path, version):
        self.version = version
        with path.open("r+b") as file:
            file.write(self._header + version.to_bytes(4))
            file.truncate(self._size)

    def _date(self, before):
        """Simulated seconds can pass within one tick of the file system's clock."""
        self._changes += 1
        os.utime(self.path, (self._changes, self._changes))
        while self.path.stat().st_ctime_ns == before:
            os.utime(self.path, (self._changes, self._changes))


def version_in(file, tensor):
    """None if the file has been cut short."""
    data = os.pread(file.fileno(), 4, tensor.offset)
    return int.from_bytes(data) if data else None


def marked(tokens, weights, adapters):
    """Tokens as a model holds them, which tells the versions that computed them."""
    mark = zlib.crc32(repr((weights, sorted(adapters))).encode()) % 2**23
    return [token + 128 * mark for token in tokens]


@cache
def cold_reply(prompt, length, weights, adapters):
    tokens = list(prompt.encode())
    for _ in range(length):
        tokens.append(int(habitual_logits(marked(tokens, weights, adapters), 128).argmax()))
    return bytes(tokens[len(prompt) :]).decode()
