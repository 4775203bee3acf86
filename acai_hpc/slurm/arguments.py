"""Reading sbatch's command line and directives, only far enough to find the script and a few
values. Whether they are right is for sbatch to judge."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from msgspec import Struct

from acai_hpc.slurm import commands

# Of Slurm 22.05 to 26.05. An option whose value is optional takes it only after `=`.
_WITHOUT_VALUE = (
    "consolidate-segments contiguous exclusive external get-user-env help hold ignore-pbs nice "
    "no-kill no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot "
    "requeue resv-ports spread-job spread-segments stepmgr test-only usage use-min-nodes verbose "
    "version wait"
)
_WITH_VALUE = (
    "account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment "
    "constraint container container-id context core-spec cores-per-socket cpu-freq cpus-per-gpu "
    "cpus-per-task deadline delay-boot dependency distribution error exclude export export-file "
    "extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task "
    "gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user "
    "mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus network nodefile nodelist "
    "nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres "
    "open-mode output partition power prefer priority profile qos reservation resources runtime "
    "segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core time "
    "time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap"
)
_LONG = dict.fromkeys(_WITHOUT_VALUE.split(), False) | dict.fromkeys(_WITH_VALUE.split(), True)
_SHORT_WITH_VALUE = "ABCDFGJLMNSabcdeimnopqtwx"
_SHORT = {
    **{"a": "array", "b": "begin", "d": "dependency", "D": "chdir", "h": "help", "H": "hold"},
    **{"J": "job-name", "M": "clusters", "Q": "quiet", "V": "version", "W": "wait"},
}


class Option(Struct, frozen=True):
    names: list[str]  # several for `-HQ`
    value: str | None
    words: list[str]


class CommandLine(Struct, frozen=True):
    options: list[Option]  # with the `:` between the parts of a heterogeneous job
    script: str | None
    arguments: list[str]

    def has(self, *names: str) -> bool:
        return any(name in option.names for option in self.options for name in names)

    def value(self, name: str) -> str | None:
        values = [option.value for option in self.options if option.names[-1] == name]
        return values[-1] if values else None

    def words_without(self, *names: str) -> list[str]:
        kept = [option for option in self.options if not set(option.names) <= set(names)]
        return [word for option in kept for word in option.words]


@cache
def installed_options() -> dict[str, bool]:
    """Those of this sbatch, a site's plugins' included, and whether each takes a value."""
    text = ""
    with suppress(commands.SlurmError):
        text = commands.run(["sbatch", "--help"], os.environ, commands.QUERY_TIMEOUT_S).stdout
    found = re.findall(r"^\s+(?:-\w,? +)?--([\w-]+)(=?)", text, re.MULTILINE)
    return {name: bool(equals) for name, equals in found}


def parse_command_line(
    words: Sequence[str], installed: Callable[[], dict[str, bool]] = installed_options
) -> CommandLine:
    options, rest = [], list(words)
    while rest and (rest[0] == ":" or (rest[0].startswith("-") and rest[0] != "-")):
        word = rest.pop(0)
        if word == "--":
            break
        names, value, takes_value = [word], None, False
        if word.startswith("--"):
            given, equals, attached = word[2:].partition("=")
            name, takes_value = _long_option(given, installed if not equals else dict)
            names, value = [name], attached if equals else None
        elif word != ":":
            flags, letter, attached = _short_options(word)
            names = [_SHORT.get(char, char) for char in flags + letter]
            value, takes_value = attached or None, bool(letter) and letter != "k"
        if takes_value and value is None and rest:
            options.append(Option(names, rest[0], [word, rest.pop(0)]))
        else:
            options.append(Option(names, value, [word]))
    return CommandLine(options, rest[0] if rest else None, rest[1:])


def _long_option(given: str, installed: Callable[[], dict[str, bool]]) -> tuple[str, bool]:
    if given in _LONG or given == "dry-run":
        return given, _LONG.get(given, False)
    site = installed()
    if given in site:
        return given, site[given]
    # An abbreviation. One that is ambiguous in some release may be unique in this one.
    matches = [name for name in _LONG | site if name.startswith(given)]
    name = next((name for name in matches if name in site), matches[0] if matches else given)
    return name, _LONG.get(name, site.get(name, False))


def _short_options(word: str) -> tuple[str, str, str]:
    """The flags, then the letter that takes the rest of the word as its value, then that rest."""
    for place, letter in enumerate(word[1:], start=1):
        if letter in _SHORT_WITH_VALUE or letter == "k":
            return word[1:place], letter, word[place + 1 :]
    return word[1:], "", ""


def header_length(lines: Sequence[bytes]) -> int:
    """sbatch reads directives up to the first line that is neither blank nor a comment."""
    commands_at = (n for n, line in enumerate(lines) if line.strip()[:1] not in (b"", b"#"))
    return next(commands_at, len(lines))


def directives_of(script: bytes) -> CommandLine:
    lines = script.split(b"\n")
    words = [
        word
        for line in lines[: header_length(lines)]
        if line.startswith(b"#SBATCH")
        for word in _directive_words(line[7:].decode(errors="replace"))
    ]
    separated = [":" if word.lower() in ("hetjob", "packjob") else word for word in words]
    return parse_command_line(separated, installed=dict)


def _directive_words(line: str) -> Iterator[str]:
    piece = r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    for match in re.finditer(rf"""(?:{piece}|[^\s#"'\\])+|#""", line):
        if match[0] == "#":
            return
        unquoted = re.sub(piece, lambda m: m[0] if m[0][0] == "\\" else m[0][1:-1], match[0])
        yield re.sub(r"\\(.)", r"\1", unquoted)


def ignored_directives(script: bytes) -> list[int]:
    """The numbers of #SBATCH lines after the first command, short of any here-document."""
    lines = script.split(b"\n")
    start, found = header_length(lines), []
    for number, line in enumerate(lines[start:], start=start + 1):
        if re.search(rb"<<-?\s*['\"\\]?\w", line):
            break
        found += [number] if line.startswith(b"#SBATCH") else []
    return found
