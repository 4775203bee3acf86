"""The script that Slurm is given in place of a user's own. Pure, like the compiler."""

import os
from shlex import join, quote

from acai_hpc.slurm.arguments import header_length
from acai_hpc.store.source_files import interpreter_of


def is_acceptable(script: bytes) -> bool:
    """Whether sbatch would take it. If not, it is left to say why."""
    return script.startswith(b"#!") and b"\0" not in script and b"\r\n" not in script


def wrap_text(command: str) -> bytes:
    """What sbatch makes of --wrap."""
    return os.fsencode(f"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n")


def compile_wrapper(
    script: bytes, agent: list[str], has_directives: bool, must_track: bool
) -> bytes:
    """The user's text with another `#!` line, and one line of ours before its first command.

    So sbatch and a site's filter see every directive, #PBS lines too, where they were. The shell
    never reads past our line. With -p it leaves BASH_ENV and exported functions to the script.
    """
    lines = script.split(b"\n")
    place = header_length(lines) if has_directives else 1
    start = f'{join(agent)} 2>/dev/null </dev/null && exec {join(agent)} "$0" "$@"'
    if must_track:
        otherwise = "echo 'acai: acai cannot start on this node.' >&2; exit 1"
    else:
        # A path that holds a line break makes our line several.
        last = place + 1 + start.count("\n")
        otherwise = (
            "echo 'acai: The code is not frozen: acai cannot start on this node.' >&2; "
            f"acai_script=$(mktemp) && {{ printf '%s\\n' {quote(os.fsdecode(lines[0]))}; "
            f"""sed '1d;{place + 1},{last}d' "$0"; }} >"$acai_script" && """
            f"""exec {join(interpreter_of(script))} "$acai_script" "$@"; exit"""
        )
    ours = os.fsencode(f"{start}; {otherwise}")
    return b"\n".join([b"#!/bin/bash -p", *lines[1:place], ours, *lines[place:]])
