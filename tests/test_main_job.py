"""The whole product, as a newcomer meets it."""

import pickletools
import shutil
from pathlib import Path

import pytest
from researcher import BIN, CHECKOUT, artifacts, files_under


def train_delete_reproduce(me, images):
    shutil.copytree(CHECKOUT / "examples/digits", me.project, dirs_exist_ok=True)
    shutil.copy(images / "scikit-learn.sif", me.project)
    spec = me.project / "acai.toml"
    spec.write_text(spec.read_text().replace("# image", "image"))
    me.commit()

    run_id = me.acai("run", "--gpu", "1").stdout.strip()
    me.acai("wait", run_id)
    first = me.show(run_id)
    assert (first["state"], first["exit_code"]) == ("completed", 0)
    assert first["attempts"][0]["node"] in ("n1", "n2")
    assert 0.95 < first["metrics"]["accuracy"] < 1
    assert artifacts(first) == ["model.pkl", "report.txt"] == files_under(first["output"])
    shown = me.acai("show", run_id).stdout
    assert f"{first['metrics']['accuracy']:.6g}" in shown and "model.pkl" in shown

    shutil.rmtree(me.project)
    second = me.reproduce(first)
    assert second["id"] != first["id"] == second["reproduces"]
    assert second["snapshot"] == first["snapshot"]
    assert second["metrics"] == first["metrics"]
    models = [Path(run["output"], "model.pkl").read_bytes() for run in (first, second)]
    assert models[0] == models[1]
    assert "MLPClassifier" in [argument for _, argument, _ in pickletools.genops(models[0])]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_in_an_image_on_slurm_and_reproduces_without_the_project(
    on_slurm, images, source
):
    me, copy = on_slurm, on_slurm.folder / "source"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
    me.commit(copy)
    if source == "wheel":
        me.call("uv", "build", "--wheel", "--python", BIN / "python", cwd=copy)
        [package] = (copy / "dist").glob("*.whl")
    else:
        package = f"git+file://{copy}"
    environment = me.folder / "environment"
    me.call("uv", "venv", "--python", BIN / "python", environment)
    me.call("uv", "pip", "install", "-p", environment, "-c", copy / "constraints.txt", package)
    shutil.rmtree(copy)
    me.env["PATH"] = me.env["PATH"].replace(str(BIN), str(environment / "bin"))
    assert me.sh("command -v acai").strip() == str(environment / "bin/acai")
    train_delete_reproduce(me, images)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--slurm"]])
def test_the_demo_sets_itself_up_and_reproduces_its_accuracy(me, options, request):
    if options:
        request.getfixturevalue("slurm_installed")
    done = me.call(CHECKOUT / "scripts/demo", *options)
    assert "Accuracy: 0.9" in done.stdout
    assert ("Submitted job" in done.stderr) == bool(options)
