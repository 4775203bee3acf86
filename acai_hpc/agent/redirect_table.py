"""The table that redirect.c maps into each process: a header, entries, names, then their texts."""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from acai_hpc.store.run_folder import Batch
from acai_hpc.store.source_files import SETTING_ENDINGS

_VERSION = 1
_HEADER = struct.Struct("=10I")
_ENTRY = struct.Struct("=4IqqQ")

Stamp = tuple[int, int, int]  # size, modification time and inode
EDITED: Stamp = (-1, 0, 0)  # no live file matches this one


class Kind(IntEnum):
    REGULAR = 0
    LINK = 1
    FOLDER = 2
    LINK_TO_FOLDER = 3


class Row(NamedTuple):
    path: bytes  # below the root
    target: bytes  # the file that it is, if it is reached through a link
    kind: Kind
    stamp: Stamp  # of the live file, while that has the frozen content
    is_script: bool = False


class Places(NamedTuple):
    root: str
    spelling: str  # another path to the root
    copy: str
    marks: str = ""
    rescued: str = ""


def stamp_of(status: os.stat_result) -> Stamp:
    # Not the change time: a chmod or a new hard link is no edit.
    return status.st_size, status.st_mtime_ns, status.st_ino


def encode_table(batch: Batch, places: Places, rows: Iterable[Row]) -> bytes:
    ordered = sorted(rows)
    root_names = [os.fsencode(name) for name in _names_of_root(places) | {*batch.root_names}]
    names = sorted(
        {
            *(row.path.rpartition(b"/")[2] for row in ordered),
            *(b".", b"..", *root_names),
            *(b"/=" + name for name in root_names),  # may be a link to the root
            *(b"/*." + ending for ending in SETTING_ENDINGS),  # may be frozen for a later run
        }
    )
    start = _HEADER.size + _ENTRY.size * len(ordered) + 4 * len(names)
    texts = bytearray()

    def offset(text: bytes) -> int:
        texts.extend(text + b"\0")
        return start + len(texts) - len(text) - 1

    counts = _VERSION, batch.placement, len(ordered), len(names)
    parts = [_HEADER.pack(*counts, *(offset(os.fsencode(place)) for place in places), 0)]
    for row in ordered:
        path = offset(row.path)
        target = path if row.target == row.path else offset(row.target)
        parts.append(_ENTRY.pack(path, target, row.kind, row.is_script, *row.stamp))
    parts.append(struct.pack(f"={len(names)}I", *map(offset, names)))
    return b"".join(parts) + texts


def decode_rows(table: bytes) -> list[Row]:
    def text(offset: int) -> bytes:
        return table[offset : table.index(0, offset)]

    end = _HEADER.size + _ENTRY.size * _HEADER.unpack_from(table)[2]
    return [
        Row(text(path), text(target), Kind(kind), (size, mtime_ns, inode))
        for path, target, kind, _, size, mtime_ns, inode in _ENTRY.iter_unpack(
            table[_HEADER.size : end]
        )
    ]


def _names_of_root(places: Places) -> set[str]:
    """Also the names of links to it in the home directory, as in `cd ~/current`."""
    names = {Path(places.root).name, Path(places.spelling).name}
    with suppress(OSError), os.scandir(os.path.expanduser("~")) as items:
        links = [item for item in items if item.is_symlink()]
        names |= {link.name for link in links if Path(os.readlink(link)).name in names}
    return names
