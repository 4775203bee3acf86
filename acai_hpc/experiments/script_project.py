"""The project that a batch script belongs to, and which of its files are frozen."""

import os
from pathlib import Path

from acai_hpc.experiments import git, rules
from acai_hpc.experiments.project import project_root
from acai_hpc.experiments.script_request import Request
from acai_hpc.experiments.selection import Selection
from acai_hpc.store.errors import AcaiError, UsageError, cause_of
from acai_hpc.store.job_outputs import lookalike_outputs, marks_folder
from acai_hpc.store.paths import Store


def select_project(store: Store, request: Request, workdir: Path) -> tuple[Selection, str | None]:
    """The project is the first repository around the job's folder, ours or the script's.

    With a reason, nothing can be frozen and the selection is empty.
    """
    roots, reason = [], None
    script_folder = [Path(request.path).resolve().parent] if os.path.isfile(request.path) else []
    try:
        for folder in dict.fromkeys([workdir, Path.cwd(), *script_folder]):
            try:
                roots += [project_root(folder)] if folder.is_dir() else []
            except UsageError:
                reason = f"{folder} is a home or shared folder, not a project"
            if roots and git.is_repository(roots[-1]):
                roots = roots[-1:]
                break
        if roots:
            live = [str(store.root), *filter(None, os.environ.get("ACAI_LIVE", "").split(":"))]
            excluded = [os.path.relpath(path, roots[0]) for path in live]
            return _gather(store, roots[0], excluded), None
    except AcaiError as error:
        reason = cause_of(error)
    return Selection(Path.cwd()), reason


def _gather(store: Store, root: Path, excluded: list[str]) -> Selection:
    untracked = set()

    def takes(path: bytes, status: os.stat_result) -> bool:
        untracked.add(path)
        return rules.is_code_or_setting(path, status)

    selection = Selection(root, excluded, takes).gather()
    # Read afterwards, since jobs may be writing now, and each notes a file before it makes it.
    for path, written in lookalike_outputs(marks_folder(store, str(root))).items():
        status = selection.files.get(path)
        if status and path in untracked and status.st_mtime < written + 2:  # and not edited since
            del selection.files[path]
    return selection
