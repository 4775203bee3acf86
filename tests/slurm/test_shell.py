"""Parameters reach a real shell as data."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acai_hpc.slurm.shell import fill
from acai_hpc.store.errors import UsageError

nasty = st.lists(
    st.sampled_from([*" '\"\\$`(){}*?;&|<>#!%~=\n\t中a", "$(echo no)", "{x}", "-n"]), max_size=8
).map("".join)


def printed(command, value, shell="bash"):
    done = subprocess.run(
        [shell, "-c", fill(command, {"x": value})],
        env={**os.environ, "ACAI_PARAM_x": value, "V": "v", "ACAI_LENT": "/lent"},
        capture_output=True,
        check=True,
    )
    return done.stdout.decode()


@pytest.mark.parametrize("shell", ["bash", "sh"])
@settings(max_examples=60)
@given(value=nasty)
def test_a_value_arrives_whole_wherever_its_placeholder_stands(shell, value):
    command = (
        "# it's a comment, with {x}\n"
        """printf '[%s]' {x} --a={x} "b {x}" 'c {x}' "it's {x}" $V{x} \\"{x} """
        """"$(printf %s. {x} '{x}')" '"'{x}"""
    )
    v = value
    expected = [v, f"--a={v}", f"b {v}", f"c {v}", f"it's {v}", f"v{v}", f'"{v}', f"{v}.{v}."]
    assert printed(command, value, shell) == "".join(f"[{w}]" for w in [*expected, f'"{v}'])


def test_only_declared_names_are_replaced():
    command = "echo {lr} {other} ${lr} \\{lr} {} | awk '{print}'"
    assert fill(command, {"lr": 1e-5}) == command.replace("{lr}", "1e-05", 1)


def test_plain_values_work_in_arithmetic_and_here_documents():
    assert printed("echo $(({x} * 2)); cat <<'E'\nn: {x}\nE", "21") == "42\nn: 21\n"


@pytest.mark.parametrize("command", ["echo $(({x}))", "cat <<E\n{x}\nE", "echo `echo {x}`"])
def test_a_value_is_refused_where_quoting_cannot_protect_it(command):
    with pytest.raises(UsageError, match="ACAI_PARAM_x"):
        fill(command, {"x": "a[$(reboot)]"})


def test_setting_pythonpath_keeps_what_acai_lends():
    command = "PYTHONPATH=src printenv PYTHONPATH; echo PYTHONPATH=a"
    assert printed(command, "") == "/lent:src\nPYTHONPATH=a\n"
