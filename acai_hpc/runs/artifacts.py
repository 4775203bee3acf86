"""The files that a job made."""

import os
from collections import deque
from contextlib import suppress

from msgspec import Struct

from acai_hpc.agent.worktree import DRAFT, is_cache
from acai_hpc.store.run_folder import RunRecord

MOST_LISTED = 1000


class Artifact(Struct, frozen=True):
    path: str  # relative to the run's output folder
    size: int


def list_artifacts(record: RunRecord, has_code: bool) -> tuple[list[Artifact], bool]:
    """The first thousand, nearest the top first, and whether there are more."""
    base = os.fsencode(record.output) + b"/"
    links = {base + os.fsencode(name) for name in record.links}
    found: list[Artifact] = []
    waiting = deque([os.fsencode(record.own_folder)])
    while waiting and len(found) <= MOST_LISTED:
        with suppress(OSError), os.scandir(waiting.popleft()) as items:
            for item in items:
                if item.is_dir(follow_symlinks=False):
                    if item.name not in (b".cache", DRAFT.encode()) and not is_cache(item):
                        waiting.append(item.path)
                    continue
                with suppress(FileNotFoundError):
                    status = item.stat(follow_symlinks=False)
                    is_code = status.st_mtime == record.code_mtime or item.path in links
                    if not (has_code and is_code):
                        path = os.path.relpath(item.path, base).decode(errors="replace")
                        found.append(Artifact(path, status.st_size))
                if len(found) > MOST_LISTED:
                    break
    listed = sorted(found[:MOST_LISTED], key=lambda artifact: artifact.path)
    return listed, len(found) > MOST_LISTED
