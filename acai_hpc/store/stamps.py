"""Knowing that a file is unchanged without reading it."""

import os
import time
from hashlib import sha256
from pathlib import Path

from acai_hpc.store.paths import Store

Stamp = tuple[int, int, int, int]

# Some file systems keep whole seconds, so a second write in the same tick leaves no trace.
_TICK_NS = 2_000_000_000


def stamp_of(status: os.stat_result) -> Stamp:
    # The change time catches an edit that keeps the size and puts the modification time back.
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def trust_horizon() -> int:
    """Taken before reading: a stamp may be remembered only if its first number is below this."""
    return time.time_ns() - _TICK_NS


def cache_path(store: Store, kind: str, *key: object) -> Path:
    return store.host_cache / f"{kind}-{sha256(ascii(key).encode()).hexdigest()[:16]}"
