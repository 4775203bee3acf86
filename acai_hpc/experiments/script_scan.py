"""What the text of a batch script tells: what its job needs, and where the redirect is blind."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from acai_hpc.experiments.selection import Selection
from acai_hpc.store.run_folder import Need

SRUN_STARTS_A_FILE = "srun itself starts a file of the project, which must still exist"
_MOST_SCRIPTS = 20
_CONTAINER = r"\b(apptainer|singularity)\b"
_NO_MOUNTS = rf"{_CONTAINER}.*\s(build|--writable|-w)\s|(APPTAINER|SINGULARITY)_MOUNT="
_NEEDS = {
    Need.OWN_PATH: r"\bscontrol\b[\s\S]*Command|\bsqueue\b.*(%\.?\d*o|[Cc]ommand)",
    Need.NO_MOUNTS: _NO_MOUNTS,
    Need.CLEAN_CONTAINER: r"--cleanenv|--containall|--compat|_(CLEANENV|CONTAINALL|COMPAT)="
    rf"|{_CONTAINER}.*\s-[a-zA-Z]*[eC][a-zA-Z]*\s",
    Need.NO_EVAL: r"--no-eval|--compat|_(NO_EVAL|COMPAT)=",
}
_BYPASSES = {
    "`env -i` drops the redirect": r"\benv\s+(-\w*i|--ignore-environment|-\s)",
    "LD_PRELOAD is replaced": r"LD_PRELOAD=(?!\S*\$\{?LD_PRELOAD)|(unset|-u)\s.*\bLD_PRELOAD",
    "`srun --export` without ALL drops the redirect": r"\bsrun\b.*--export[= ](?!\S*(ALL|all)\b)",
    SRUN_STARTS_A_FILE: r"\bsrun\b(\s+-\S+(\s+\d+)?)*\s+\./",
    "a container sees the project at another path": rf"{_CONTAINER}.*\s(-B|--bind)[ =]?\S*"
    r"(PWD|pwd\)|SLURM_SUBMIT_DIR|(?<![^\s=,\"])\.)[}\"]*:/",
    "a container that is built, writable or has its own mount list gets no redirect": _NO_MOUNTS,
    "another container runtime, ssh or sudo drops the redirect": r"--container-image"
    r"|(^|[\s;&|(])(docker|podman|enroot|shifter|ssh|sudo)\s",
    "a job that it submits with plain sbatch is neither frozen nor tracked": r"(?<!acai )"
    r"(?<![\w.-])sbatch(\s|$)",
}
_OF_THE_SYSTEM = (
    r"HOME|USER|LOGNAME|SHELL|(OLD)?PWD|\w*PATH|LANG|TERM|TMPDIR|HOSTNAME|_|S(LURM|BATCH).*"
)


def commands_of(script: bytes, selection: Selection | None) -> str:
    """The script and the project's shell scripts that it names, without comments."""
    texts = [script.decode(errors="replace")]
    named = {os.fsencode(name) for name in re.findall(r"[\w.-]+\.(?:sh|bash|zsh)\b", texts[0])}
    if selection and named:
        paths = [path for path in selection.files if path.rpartition(b"/")[2] in named]
        for path in paths[:_MOST_SCRIPTS]:
            file = Path(selection.root, os.fsdecode(path))
            texts += [file.read_text(errors="replace")] if file.is_file() else []
    return re.sub(r"(^|\s)#.*", r"\1", "\n".join(texts)).replace("\\\n", " ")


def needs_of(commands: str) -> list[Need]:
    if not re.search("scontrol|squeue|apptainer|singularity", commands, re.IGNORECASE):
        return []
    return [need for need, pattern in _NEEDS.items() if re.search(pattern, commands)]


def bypasses_in(commands: str) -> list[str]:
    return [words for words, pattern in _BYPASSES.items() if re.search(pattern, commands)]


def variables_read(commands: str, environment: Mapping[str, str]) -> list[str]:
    """Those that it takes from the submitting shell, as in `LR=0.1 sbatch job.sh`."""
    names = {name for name in re.findall(r"\$\{?(\w+)", commands) if name in environment}
    return sorted(name for name in names if not re.fullmatch(_OF_THE_SYSTEM, name))
