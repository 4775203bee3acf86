""".gitignore's rules, where there is no repository to ask."""

import os
from collections.abc import Callable
from contextlib import suppress


class IgnoreFiles:
    def __init__(self, base: bytes) -> None:
        self._base = base
        self._checks: dict[bytes, Callable[[str], bool | None] | None] = {}

    def __call__(self, paths: list[bytes]) -> set[bytes]:
        return {path for path in paths if self._is_ignored(path)}

    def _is_ignored(self, path: bytes) -> bool:
        folder = path
        while folder:
            parent, slash, _ = folder.rstrip(b"/").rpartition(b"/")
            folder = parent + slash
            if folder not in self._checks:
                self._checks[folder] = self._read(folder)
            check = self._checks[folder]
            if check and (verdict := check(os.fsdecode(path[len(folder) :]))) is not None:
                return verdict
        return False

    def _read(self, folder: bytes) -> Callable[[str], bool | None] | None:
        name = self._base + folder + b".gitignore"
        with suppress(OSError), open(name, encoding="utf-8-sig", errors="surrogateescape") as file:
            from pathspec import GitIgnoreSpec

            spec = GitIgnoreSpec([])
            for line in file:
                with suppress(ValueError):  # git passes over a bad pattern too
                    spec += GitIgnoreSpec.from_lines([line.rstrip("\n")])
            return lambda path: spec.check_file(path).include
        return None
