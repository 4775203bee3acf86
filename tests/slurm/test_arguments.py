"""Finding the script on sbatch's command line, and wrapping it."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acai_hpc.slurm.arguments import directives_of, installed_options, parse_command_line
from acai_hpc.slurm.script import directive
from acai_hpc.slurm.wrapper import compile_wrapper

values = st.text("ab -=:'", max_size=4)
options = st.one_of(
    st.sampled_from([["-H"], ["-QW"], ["--exclusive"], ["--nice=5"], ["-k"], ["--requ"], [":"]]),
    st.tuples(st.sampled_from(["-J", "-HJ", "--time", "--job-n", "--mem"]), values).map(list),
    values.map(lambda value: [f"--unknown={value}"]),
    values.map(lambda value: [f"-Ota{value}"]),
)


@given(st.lists(options, max_size=5), st.lists(values | st.just("--wrap"), max_size=3))
def test_the_script_is_the_first_word_that_is_no_option_or_value(given_options, arguments):
    words = [word for option in given_options for word in option]
    line = parse_command_line([*words, "job.sh", *arguments], installed=dict)
    assert (line.words_without(), line.script, line.arguments) == (words, "job.sh", arguments)


def test_the_table_of_options_agrees_with_the_installed_sbatch(
    slurm_installed, on_slurm, monkeypatch
):
    monkeypatch.setenv("SLURM_CONF", on_slurm.env["SLURM_CONF"])
    installed = installed_options()
    assert len(installed) > 80
    for name in (name for name, shows_value in installed.items() if shows_value):
        assert parse_command_line([f"--{name}", "a", "b"], installed=dict).script == "b", name


@given(st.text("ab '\"\\#=中", min_size=1, max_size=6))
def test_a_directive_that_the_compiler_wrote_reads_back(name):
    script = f"#!/bin/sh\n\n{directive(f'--job-name={name}')} # why\ntrue\n#SBATCH -J late\n"
    assert directives_of(script.encode()).value("job-name") == name


@pytest.mark.parametrize("agent", [["false"], ["/no such/py\nthon"]])
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["", " ", "#SBATCH -t1", " # it's", "'", "a (", "\xe9"]), max_size=5)
)
def test_where_the_agent_cannot_start_the_wrapper_runs_the_very_same_text(
    tmp_path_factory, agent, lines
):
    folder = tmp_path_factory.mktemp("wrapper")
    script = "\n".join(["#!/bin/cat", *lines, "last"]).encode()
    (folder / "wrapper").write_bytes(compile_wrapper(script, agent, True, must_track=False))
    done = subprocess.run(
        ["/bin/bash", folder / "wrapper"], capture_output=True, env={"TMPDIR": folder}
    )
    assert done.stdout == script
