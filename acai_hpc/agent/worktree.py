"""The job's private copy of the code.

It is unpacked into the run's output folder, and what the job left untouched is removed when it
ends. What remains are the artifacts: never copied, and at the paths that the job saw.
"""

import os
import shutil
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from acai_hpc.store import content, trees
from acai_hpc.store.packs import PackReader
from acai_hpc.store.paths import Store, make_private_folder
from acai_hpc.store.run_folder import RunRecord

DRAFT = ".unpacking"


def is_cache(folder: os.DirEntry[bytes]) -> bool:
    """Bytecode, or a hidden folder that declares itself a cache, as uv's and pytest's do."""
    return folder.name == b"__pycache__" or (
        folder.name.startswith(b".") and os.path.exists(folder.path + b"/CACHEDIR.TAG")
    )


def _move_missing(source: Path, target: Path) -> None:
    if not os.path.lexists(target):
        source.rename(target)
    elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for name in os.listdir(source):
            _move_missing(source / name, target / name)


class WorkTree:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self.record = record
        self.root = Path(record.output)
        self._draft = record.own_folder / DRAFT
        self._base = os.fsencode(self.root) + b"/"
        self._reader = PackReader(store, record.packs)
        self._entries = trees.read_tree(self._reader, record.code)

    def unpack(self) -> None:
        """The copy appears whole or not at all. What an earlier attempt wrote is kept."""
        shutil.rmtree(self._draft, ignore_errors=True)
        make_private_folder(self._draft)
        trees.unpack(self._reader, self._entries, self._draft, self.record.code_mtime)
        (self._draft / self.record.directory).mkdir(parents=True, exist_ok=True)
        for name, live in self.record.links.items():
            link = self._draft / name
            link.parent.mkdir(parents=True, exist_ok=True)
            # Relative, so that a copy of the link dangles, and emptying the copy deletes no data.
            link.symlink_to(os.path.relpath(live, (self.root / name).parent))
        _move_missing(self._draft, self.root)
        shutil.rmtree(self._draft, ignore_errors=True)

    def tidy(self) -> None:
        """Remove the code, the links and the caches. Safe to repeat, from any machine."""
        shutil.rmtree(self._draft, ignore_errors=True)
        frozen = {entry.path: entry for entry in self._entries}
        links = {os.fsencode(name) for name in self.record.links}
        holders = [*links, os.fsencode(self.record.directory) + b"/"]
        more = [trees.Entry(path, stat.S_IFLNK, 0, b"") for path in holders]
        self._tidy_folder(b"", frozen, links, set(trees.folders_of(self._entries + more)))

    def _tidy_folder(
        self, prefix: bytes, frozen: dict[bytes, trees.Entry], links: set[bytes], ours: set[bytes]
    ) -> None:
        # Only folders that came with the code are entered: the job's own may hold millions.
        try:
            found = list(os.scandir(self._base + prefix))
        except OSError:
            return
        for item in found:
            path = prefix + item.name
            with suppress(OSError):
                if not item.is_dir(follow_symlinks=False):
                    is_link = path in links and item.is_symlink()
                    if is_link or (path in frozen and self._is_untouched(item, frozen[path])):
                        os.unlink(item.path)
                elif path in ours:
                    self._tidy_folder(path + b"/", frozen, links, ours)
                    os.rmdir(item.path)
                elif is_cache(item):
                    shutil.rmtree(item.path)

    def _is_untouched(self, item: os.DirEntry[bytes], entry: trees.Entry) -> bool:
        # A file that the job wrote again with the same bytes is a result too, hence the time.
        status = item.stat(follow_symlinks=False)
        if status.st_mtime != self.record.code_mtime or status.st_size != entry.size:
            return False
        if item.is_symlink():
            return sha256(os.readlink(item.path)).digest() == entry.digest
        return content.digest_of(item.path) == entry.digest
