"""Packs: many small objects, compressed, in one file, so that a snapshot takes few inodes.

A pack is a header, one zstd frame per object, an index of (SHA-256, length) in the same order,
and the number of objects. Its name is the start of the index's hash.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import BinaryIO

import zstandard

from acai_hpc.store import content, files
from acai_hpc.store.errors import AcaiError, DamagedError, NewerFormatError
from acai_hpc.store.paths import Store, make_private_folder

SUFFIX = ".pack"
_MAGIC = b"acaipack"
_HEADER = struct.Struct("<8sI")
_INDEX_ROW = struct.Struct("<32sI")
_COUNT = struct.Struct("<I")
_HINT = struct.Struct("<8s10s")  # the start of an object's hash, and the pack that holds it
_LARGEST_OBJECT = 1 << 28


def _name_for(index: bytes) -> str:
    return sha256(index).hexdigest()[:20] + SUFFIX


def read_index(store: Store, name: str) -> dict[bytes, tuple[int, int]]:
    """Each object's offset and length."""
    with content.open_content(store, name) as file:
        size = os.fstat(file.fileno()).st_size
        if size < _HEADER.size + _COUNT.size:
            raise content.reject(store, name)
        magic, version = _HEADER.unpack(file.read(_HEADER.size))
        if magic == _MAGIC and version > files.FORMAT:
            raise NewerFormatError(file.name, version)
        file.seek(size - _COUNT.size)
        length = min(_COUNT.unpack(file.read())[0] * _INDEX_ROW.size, size - _COUNT.size)
        file.seek(size - _COUNT.size - length)
        index = file.read(length)
    if (magic, version) != (_MAGIC, files.FORMAT) or _name_for(index) != name:
        raise content.reject(store, name)
    places, offset = {}, _HEADER.size
    for digest, length in _INDEX_ROW.iter_unpack(index):
        places[digest] = offset, length
        offset += length
    return places


class PackReader:
    """Reads objects from a set of packs, checking each against its hash."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        self.store = store
        self.places = {
            digest: (name, *place)
            for name in names
            if name.endswith(SUFFIX)
            for digest, place in read_index(store, name).items()
        }

    def read(self, digests: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Each distinct object with its hash, in the order in which they lie on disk."""
        by_pack: dict[str, list[tuple[int, int, bytes]]] = {}
        for digest in set(digests):
            if digest not in self.places:
                raise DamagedError(f"Object {digest.hex()[:12]} is in none of the run's packs.")
            name, offset, length = self.places[digest]
            by_pack.setdefault(name, []).append((offset, length, digest))
        decompressor = zstandard.ZstdDecompressor()
        for name, wanted in by_pack.items():
            with content.open_content(self.store, name) as file:
                for offset, length, digest in sorted(wanted):
                    file.seek(offset)
                    data = _expand(decompressor, file.read(length))
                    if data is None or sha256(data).digest() != digest:
                        raise content.reject(self.store, name)
                    yield digest, data

    def check(self, digests: Iterable[bytes]) -> None:
        for _ in self.read(digests):
            pass


def _expand(decompressor: zstandard.ZstdDecompressor, frame: bytes) -> bytes | None:
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(frame) <= _LARGEST_OBJECT:
            return decompressor.decompress(frame)
    return None


class PackWriter:
    """Gives every object a home: a pack that already has it, or one new pack."""

    def __init__(self, deposit: content.Deposit, known: dict[bytes, str]) -> None:
        self.deposit = deposit
        self.known = known
        self._catalogue = Catalogue(deposit.store)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._new: dict[bytes, int] = {}
        self._file: BinaryIO | None = None

    def add(self, data: bytes) -> bytes:
        digest = sha256(data).digest()
        if not self.deposit.staging or digest in self.known or digest in self._new:
            return digest
        if name := self._catalogue.find(digest):
            self.known[digest] = name
            return digest
        if not self._file:
            self._file = open(self.deposit.staging / "pack", "wb")  # noqa: SIM115
            self._file.write(_HEADER.pack(_MAGIC, files.FORMAT))
        self._new[digest] = self._file.write(self._compressor.compress(data))
        return digest

    def finish(self) -> None:
        if not (self._file and self.deposit.staging):
            return
        index = b"".join(_INDEX_ROW.pack(*row) for row in self._new.items())
        self._file.write(index + _COUNT.pack(len(self._new)))
        self._file.close()
        name = _name_for(index)
        self.deposit.adopt(self.deposit.staging / "pack", name)
        self.known.update(dict.fromkeys(self._new, name))
        self._catalogue.append(name, self._new)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # the failure that brought us here is the one to report
                self._file.close()


class Catalogue:
    """Hints on which pack holds an object. Each is checked first, so a torn one is harmless."""

    _SEARCHES_BEFORE_INDEXING = 50

    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = store.cache / "catalogue"
        self._rows: bytes | None = None
        self._table: dict[bytes, bytes] | None = None
        self._searches = 0
        self._readers: dict[str, PackReader | None] = {}

    def find(self, digest: bytes) -> str | None:
        hint = self._hint(digest[:8])
        if not hint:
            return None
        name = hint.hex() + SUFFIX
        try:
            if name not in self._readers:
                present = (self.store.content / name).exists()
                self._readers[name] = PackReader(self.store, [name]) if present else None
            reader = self._readers[name]
            return name if reader and list(reader.read([digest])) else None
        except AcaiError:
            self._readers[name] = None
            return None

    def _hint(self, key: bytes) -> bytes | None:
        if self._rows is None:
            self._rows = self.path.read_bytes() if self.path.exists() else b""
        self._searches += 1
        if self._searches <= self._SEARCHES_BEFORE_INDEXING:
            at = self._rows.rfind(key)
            return self._rows[at + len(key) : at + _HINT.size] if at >= 0 else None
        if self._table is None:
            whole = len(self._rows) - len(self._rows) % _HINT.size
            self._table = dict(_HINT.iter_unpack(self._rows[:whole]))
        return self._table.get(key)

    def append(self, name: str, digests: Iterable[bytes]) -> None:
        with suppress(OSError):
            make_private_folder(self.path.parent)
            with open(self.path, "ab", opener=files.private_opener) as file:
                file.write(bytes(-file.tell() % _HINT.size) + _hints(name, digests))

    def rebuild(self, names: Iterable[str]) -> None:
        rows = []
        for name in names:
            with suppress(AcaiError):
                rows.append(_hints(name, read_index(self.store, name)))
        with suppress(OSError):
            make_private_folder(self.path.parent)
            files.publish(self.path, b"".join(rows))


def _hints(name: str, digests: Iterable[bytes]) -> bytes:
    pack = bytes.fromhex(name.removesuffix(SUFFIX))
    return b"".join(_HINT.pack(digest[:8], pack) for digest in digests)
