"""The Python and packages that a run without an image relied on."""

from contextlib import suppress
from pathlib import Path

from acai_hpc.store import files
from acai_hpc.store.errors import DamagedError
from acai_hpc.store.quantities import first_few
from acai_hpc.store.run_folder import RunFolder


class Inventory(files.Record, frozen=True, kw_only=True):
    prefix: str
    python: str
    packages: dict[str, str]


def inventories_in(folder: RunFolder) -> dict[Path, Inventory]:
    """What each Python of the job wrote about itself, oldest first."""
    found = {}
    for path in sorted(folder.files_named("python-"), key=lambda path: path.stat().st_mtime_ns):
        with suppress(DamagedError):
            found[path] = files.decode(path.read_bytes(), Inventory, path)
    return found


def describe_change(then: Inventory, now: Inventory) -> str | None:
    before = {"Python": then.python, **then.packages}
    after = {"Python": now.python, **now.packages}
    changes = [
        f"{name} {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]
    if not changes:
        return None
    return f"The environment differs from the recorded one: {first_few(changes, 200)}."
