"""The job's Python imports frozen code, however the project is installed."""

import pytest
from researcher import BIN

PYPROJECT = """\
[project]
name = "pkg"
version = "1"
scripts = {{ hello = "pkg:main" }}

[build-system]
requires = ["{0}"]
build-backend = "{1}"
{2}
"""
SETUPTOOLS = "setuptools", "setuptools.build_meta"
HATCH = "hatchling", "hatchling.build"
PACKAGE = "def main():\n    print({!r})\n"
INSTALLS = {
    "path file": ("src", (*HATCH, ""), []),
    "import hook": ("lib", (*SETUPTOOLS, "[tool.setuptools.package-dir]\npkg = 'lib/pkg'"), []),
    "tree of links": ("src", (*SETUPTOOLS, ""), ["-C", "editable_mode=strict"]),
    "redirector": ("src", (*HATCH, "[tool.hatch.build]\ndev-mode-exact = true"), ["editables"]),
}


def package(me, layout, build):
    me.write({"pyproject.toml": PYPROJECT.format(*build), ".gitignore": "build\n*.egg-info\n"})
    me.write({f"{layout}/pkg/__init__.py": PACKAGE.format("frozen")})
    me.write({"live.txt": PACKAGE.format("live")}, me.home)
    return f"cp ~/live.txt $ACAI_PROJECT_DIR/{layout}/pkg/__init__.py"


@pytest.mark.parametrize("kind", INSTALLS)
def test_an_editable_install_imports_the_frozen_code(me, kind):
    layout, build, options = INSTALLS[kind]
    edit_the_project = package(me, layout, build)
    me.call("uv", "venv", "--python", BIN / "python", ".venv")
    me.call("uv", "pip", "install", "-e", ".", *options)
    me.env["PATH"] += f":{me.project}/.venv/bin"
    assert me.log(me.run("--", f"{edit_the_project}; cd /; hello")) == "frozen\n"
    assert me.sh("hello") == "live\n"


def test_uv_run_uses_the_projects_environment_and_leaves_it_pointing_at_the_project(me):
    edit_the_project = package(me, "src", (*HATCH, ""))
    me.call("uv", "sync", "--python", BIN / "python")
    prefix = "python -c 'import sys; print(sys.prefix)'"
    run = me.run("--", f"{edit_the_project}; uv -q sync; uv -q run hello; uv -q run {prefix}")
    assert me.log(run).split() == ["frozen", str(me.project / ".venv")]
    assert me.sh(".venv/bin/hello") == "live\n"
    assert run["artifacts"] == []


def test_pythonpath_and_path_into_the_project_lead_to_the_frozen_code(me):
    me.write({"lib/m.py": "print('frozen')", "bin/tool": "#!/bin/sh\necho frozen"})
    (me.project / "bin/tool").chmod(0o755)
    env = {"PYTHONPATH": f"{me.project}/lib", "PATH": f"{me.project}/bin:{me.env['PATH']}"}
    command = "sed -i s/frozen/live/ $ACAI_PROJECT_DIR/*/*; python -c 'import m'; tool"
    assert me.log(me.run("--", command, env=env)) == "frozen\nfrozen\n"


def test_the_environments_own_sitecustomize_still_runs(me):
    me.write({"custom/sitecustomize.py": "print('ran')"})
    assert me.log(me.run("--", "PYTHONPATH=custom python -c pass")) == "ran\n"


def test_a_python_without_acai_can_log_and_one_with_it_gets_the_real_package(me):
    me.call("uv", "venv", "--python", BIN / "python", "../bare")
    program = "import acai_hpc; acai_hpc.log(%s=1); print(hasattr(acai_hpc, '__path__'))"
    command = f'PYTHONPATH=. ~/bare/bin/python -c "{program % "a"}"; python -c "{program % "b"}"'
    run = me.run("--", command)
    assert (me.log(run), run["metrics"]) == ("False\nTrue\n", {"a": 1, "b": 1})


def test_an_install_of_another_checkout_of_the_project_imports_the_frozen_code(me):
    package(me, "src", (*HATCH, ""))
    me.commit()
    me.sh("git worktree add -q ../side; cp ~/live.txt src/pkg/__init__.py")
    me.sh(f"uv venv -q --python {BIN}/python ~/env; uv pip install -q -p ~/env -e .")
    assert me.log(me.run("--", me.home / "env/bin/hello", cwd=me.home / "side")) == "frozen\n"


def test_uv_run_does_not_follow_later_edits_or_rewrite_the_lock_file(me):
    package(me, "src", (*HATCH, ""))
    me.call("uv", "sync", "--python", BIN / "python")
    lock = (me.project / "uv.lock").read_text()
    me.run("--", "sed -i s/1/2/ $ACAI_PROJECT_DIR/pyproject.toml; uv run hello")
    assert (me.project / "uv.lock").read_text() == lock
