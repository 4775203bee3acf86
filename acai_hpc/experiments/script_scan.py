"""What the text of a batch script tells: what its job needs, and where the redirect is blind."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from acai_hpc.experiments.selection import Selection
from acai_hpc.store.run_folder import Need

SRUN_STARTS_A_FILE = "srun itself starts a file of the project, which must still exist"
_MOST_SCRIPTS = 20
_MOST_PATHS = 50
_ASKS_OWN_PATH = r"\bscontrol\b[\s\S]*Command|\bsqueue\b.*(%\.?\d*o|[Cc]ommand)"
_BYPASSES = {
    "`env -i` drops the redirect": r"\benv\s+(-\w*i|--ignore-environment|-\s)",
    "LD_PRELOAD is replaced": r"LD_PRELOAD=(?!\S*\$\{?LD_PRELOAD)|(unset|-u)\s.*\bLD_PRELOAD",
    "`srun --export` without ALL drops the redirect": r"\bsrun\b.*--export[= ](?!\S*(ALL|all)\b)",
    "another container runtime, ssh or sudo drops the redirect": r"--container-image"
    r"|(^|[\s;&|(])(docker|podman|enroot|shifter|ssh|sudo)\s",
}
_OF_THE_SYSTEM = (
    r"HOME|USER|LOGNAME|SHELL|(OLD)?PWD|\w*PATH|LANG|TERM|TMPDIR|HOSTNAME|_|S(LURM|BATCH).*"
)


def commands_of(script: bytes, selection: Selection) -> str:
    """The script and the project's shell scripts that it names, without comments."""
    texts = [script.decode(errors="replace")]
    named = {os.fsencode(name) for name in re.findall(r"[\w.-]+\.(?:sh|bash|zsh)\b", texts[0])}
    if named:
        paths = [path for path in selection.files if path.rpartition(b"/")[2] in named]
        for path in paths[:_MOST_SCRIPTS]:
            file = Path(selection.root, os.fsdecode(path))
            texts += [file.read_text(errors="replace")] if file.is_file() else []
    return re.sub(r"(^|\s)#.*", r"\1", "\n".join(texts)).replace("\\\n", " ")


def needs_of(commands: str) -> list[Need]:
    return [Need.OWN_PATH] if re.search(_ASKS_OWN_PATH, commands) else []


def bypasses_in(commands: str, selection: Selection) -> list[str]:
    found = [words for words, pattern in _BYPASSES.items() if re.search(pattern, commands)]
    started = re.findall(r"\bsrun(?:\s+-\S+(?:\s+\d+)?)*\s+(?:\S*/)?([\w.-]+)", commands)
    names = {os.fsencode(name) for name in started}
    if names and any(path.rpartition(b"/")[2] in names for path in selection.files):
        found.append(SRUN_STARTS_A_FILE)
    return found


def links_to_root(commands: str, root: Path) -> list[str]:
    """The names of symbolic links to the project in the full paths that the script spells out."""
    paths = set(re.findall(r"(?<![\w/.}])~?/[\w./-]+", os.path.expandvars(commands))[:_MOST_PATHS])
    folders = {f for path in paths for f in Path(os.path.expanduser(path), "_").parents}
    links = (folder for folder in folders if os.path.islink(folder))
    return sorted({link.name for link in links if os.path.realpath(link) == str(root)})


def variables_read(commands: str, environment: Mapping[str, str]) -> list[str]:
    """Those that it takes from the submitting shell, as in `LR=0.1 sbatch job.sh`."""
    names = {name for name in re.findall(r"\$\{?(\w+)", commands) if name in environment}
    return sorted(name for name in names if not re.fullmatch(_OF_THE_SYSTEM, name))
