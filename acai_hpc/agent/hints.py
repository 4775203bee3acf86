"""Explaining a failure that the private copy caused: the job looked for a path it was not given."""

import glob
import os
import re

from acai_hpc.store.run_folder import RunRecord

_COMPLAINT = re.compile(
    r"no such file|not ?found|not exist|doesn't exist|non-existent|nonexistent|not a (dir|file)"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (open|find|read|load|access)",
    re.IGNORECASE,
)
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,()\[\]]+)""")
_MODULE = re.compile(r"No module named '([\w.]+)'")


def explain_failure(record: RunRecord, log_tail: str) -> str | None:
    """Call this while the copy is still unpacked."""
    for line in reversed(log_tail.splitlines()[-60:]):
        if module := _MODULE.search(line):
            if module[1] == "acai_hpc":
                return (
                    "acai_hpc is lent to the job through PYTHONPATH, which something replaced. "
                    'Extend it instead: PYTHONPATH="src:$PYTHONPATH".'
                )
            paths = _module_files(record, module[1])
        elif _COMPLAINT.search(line):
            words = ["".join(match) for match in _WORD.findall(line)]
            paths = [*words, *line.split(": "), *(word.rstrip(".") for word in words)]
        else:
            continue
        for path in paths:
            if hint := _undeclared(record, path):
                return hint
    return None


def _module_files(record: RunRecord, module: str) -> list[str]:
    stem = module.replace(".", "/")
    return [
        os.path.join(record.output, found)
        for base in (record.directory, "src", ".")
        for ending in ("", ".py", ".*so")
        for found in glob.glob(f"{glob.escape(base)}/{stem}{ending}", root_dir=record.project)
    ]


def _undeclared(record: RunRecord, path: str) -> str | None:
    start = os.path.join(record.output, record.directory)
    inside = os.path.relpath(os.path.join(start, path), record.output)
    if inside.split("/")[0] == "..":
        if os.path.isabs(path) or not os.path.exists(os.path.join(record.project, inside)):
            return _unbound(record, path)
        return (
            f"The job looked for {path!r}, which is outside the project and so not in its copy. "
            "Use an absolute path, or link to it from the project and name that in `links`."
        )
    parts = inside.split("/")
    for length in range(1, len(parts) + 1):
        head = os.path.join(*parts[:length])
        if not os.path.exists(os.path.join(record.output, head)):
            if not os.path.exists(os.path.join(record.project, head)):
                return None
            name = os.path.relpath(head, record.directory)
            return (
                f"The job looked for {name!r}, which is in the project but not in the snapshot. "
                f'To read it, add links = ["{name}"] to the spec (or --link). '
                "To write there, have the job create it."
            )
    return None


def _unbound(record: RunRecord, path: str) -> str | None:
    is_system = path.split("/")[1:2] in (["bin"], ["usr"], ["lib"], ["etc"], [""])
    if record.image and os.path.isabs(path) and not is_system and os.path.exists(path):
        return (
            f"The job looked for {path!r}, which is on the node but not in the container. "
            "Add its folder to `binds` under [environment]."
        )
    return None
