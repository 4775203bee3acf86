"""Reading from git. Nothing here writes to the user's repository."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from acai_hpc.store.errors import AcaiError

# Set inside a hook, these would point every call at the hook's repository and index.
_OF_ONE_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|.*_PATHSPECS)")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git") and shutil.which("git") is not None


def start(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    environment = {k: v for k, v in os.environ.items() if not _OF_ONE_REPOSITORY.fullmatch(k)}
    return subprocess.Popen(
        ["git", "--no-optional-locks", "-C", str(folder), *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(
    process: subprocess.Popen[bytes], stdin: bytes = b"", accept: Sequence[int] = (0,)
) -> bytes:
    stdout, stderr = process.communicate(stdin)
    if process.returncode not in accept:
        said = without_credentials(" ".join(stderr.decode(errors="replace").split()))
        raise AcaiError(f"git failed: {said[:400]}", "Mend that, then try again.")
    return stdout


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def ignored(root: Path, paths: list[bytes]) -> set[bytes]:
    # The ./ keeps a name that starts with a colon from being read as a pathspec.
    process = start(root, "check-ignore", "--no-index", "--stdin", "-z")
    listed = b"".join(b"./" + path.rstrip(b"/") + b"\0" for path in paths)
    found = {path[2:] for path in finish(process, listed, accept=(0, 1)).split(b"\0")}
    return {path for path in paths if path.rstrip(b"/") in found}


def commit_of(folder: Path, version: str = "HEAD") -> subprocess.Popen[bytes]:
    return start(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{version}^{{commit}}")


def read_commit(process: subprocess.Popen[bytes]) -> str | None:
    return finish(process, accept=(0, 1)).decode().strip() or None


def check_out(repository: str, version: str | None, target: Path) -> None:
    """Clone into a scratch folder, with submodules, and check out one version."""
    is_local = os.path.isdir(repository)
    kind = "--shared" if is_local else "--filter=blob:none"
    finish(start(target, "clone", "-q", "--no-checkout", kind, "--", repository, "."))
    version = version or "HEAD"
    source = Path(repository) if is_local else target
    found = (read_commit(commit_of(source, name)) for name in (version, f"origin/{version}"))
    if not (commit := next(filter(None, found), None)):
        raise AcaiError(
            f"{without_credentials(repository)} has no commit, tag or branch {version!r}.",
            "Correct `code_version`, or push it there first.",
        )
    finish(start(target, "checkout", "-q", "--detach", commit))
    if (target / ".gitmodules").exists():
        # A remote repository must not be able to name this machine's files as a submodule.
        trust = ["-c", "protocol.file.allow=always"] if is_local else []
        finish(start(target, *trust, "submodule", "-q", "update", "--init", "--recursive"))
