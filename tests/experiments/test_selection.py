"""Which files a snapshot holds."""

import os

import pytest
from researcher import files_under


@pytest.fixture(params=["git", "no git"])
def tree(me, request):
    me.write({"train.py": "", ".gitignore": "*.log\nignored/\n!keep.log\n"})
    if request.param == "git":
        me.commit()
    return me


def test_the_code_is_the_working_tree_as_it_is_now(me):
    me.write({"edited.py": "old", "deleted.py": "", "staged.py": "old", "run.sh": ""})
    me.commit()
    me.write({"edited.py": "new", "staged.py": "staged", "pkg/deep/new.py": ""})
    me.sh("git add staged.py; echo newer > staged.py; rm deleted.py; chmod +x run.sh")
    me.sh("ln -s edited.py near; ln -s $PWD/edited.py absolute; ln -s gone dangling; mkdir empty")
    before = me.sh("find .git -printf '%p %T@ %s\n'")
    copy = me.frozen()
    assert me.sh("find .git -printf '%p %T@ %s\n'") == before
    expected = "absolute dangling edited.py near pkg/deep/new.py run.sh staged.py"
    assert files_under(copy) == expected.split()
    assert [(copy / name).read_text() for name in ("edited.py", "staged.py")] == ["new", "newer\n"]
    assert os.access(copy / "run.sh", os.X_OK) and not os.access(copy / "edited.py", os.X_OK)
    assert os.readlink(copy / "near") == os.readlink(copy / "absolute") == "edited.py"
    assert (copy / "empty").is_dir()


def test_ignored_files_secrets_and_environments_are_left_out(tree):
    out = "a.log ignored/a.py new/b.log new/local.py .env new/.env.local prod.env __pycache__/a.pyc"
    tree.write(dict.fromkeys([*out.split(), "env/pyvenv.cfg", "env/lib/a.py"], ""))
    tree.write(dict.fromkeys([".env~", "#.env#", ".env_prod", "a.env.bak", ".env.d/a"], ""))
    tree.write(dict.fromkeys([".netrc", "new/.aws/credentials"], ""))
    tree.write({"keep.log": "", ".env.example": "", "new/.gitignore": "local.py\r\n", "new/a": ""})
    expected = ".env.example .gitignore keep.log new/.gitignore new/a train.py"
    assert files_under(tree.frozen()) == expected.split()


def test_a_committed_dot_env_is_withheld_and_named_but_settings_are_kept(me):
    me.write({".env": "SECRET=1", "hparams.env": ""})
    me.commit()
    assert files_under(me.frozen()) == ["hparams.env"]
    assert files_under(me.frozen("--set", "code_version=HEAD")) == ["hparams.env"]
    assert "secrets: .env" in me.ls()[0]["notes"][0]


def test_large_data_is_left_out_and_named(tree):
    tree.write({"weights.bin": bytes(11 << 20), "data/loader.py": "", "data/vocab.txt": ""})
    tree.write({f"data/images/{n % 3}/{n}.png": "" for n in range(1100)})
    tree.write({f"data/{n}.wav": "" for n in range(1100)})
    tree.write({f"src/m{n}.py": "" for n in range(1100)})
    kept = files_under(tree.frozen())
    assert sum(name.startswith("src/") for name in kept) == 1100
    others = [name for name in kept if not name.startswith("src/")]
    assert others == [".gitignore", "data/loader.py", "data/vocab.txt", "train.py"]
    said = tree.acai("run", "--dry-run", "--", "true").stderr
    assert all(name in said for name in ("weights.bin (11.0 MiB)", "data/images/", "data/*.wav"))


def test_any_file_name_survives(tree):
    names = ["a b", "中文.py", "new\nline", "d/:(top)x", "d/*", "-rf", os.fsdecode(b"caf\xe9.py")]
    tree.write(dict.fromkeys(names, "x"))
    os.mkfifo(tree.project / "pipe")
    assert files_under(tree.frozen()) == sorted([*names, ".gitignore", "train.py"])


def test_submodules_and_nested_repositories_come_with_their_edits(me):
    me.write({"lib.py": "old", ".gitignore": "junk"}, me.home / "lib")
    me.commit(me.home / "lib")
    me.sh(
        "git init -q; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm x"
    )
    me.sh("git clone -q ../lib vendor/nested")
    me.write({"lib/lib.py": "new", "lib/more.py": "", "lib/junk": "", "vendor/nested/junk": ""})
    copy = me.frozen()
    assert [name for name in files_under(copy) if ".git" not in name] == [
        "lib/lib.py",
        "lib/more.py",
        "vendor/nested/lib.py",
    ]
    assert (copy / "lib/lib.py").read_text() == "new"
    assert (me.frozen("--set", "code_version=HEAD") / "lib/lib.py").read_text() == "old"


def test_it_works_in_a_git_worktree(me):
    me.write({"a.py": "main"})
    me.commit()
    me.sh("git worktree add -q ../side; echo side > ../side/a.py")
    copy = me.frozen(cwd=me.home / "side")
    assert files_under(copy) == ["a.py"] and (copy / "a.py").read_text() == "side\n"


def test_a_tracked_folder_that_became_a_link_is_stored_as_the_link(me):
    me.write({"data/a.txt": ""})
    me.commit()
    me.sh("mv data ../elsewhere; ln -s $HOME/elsewhere data")
    assert (me.frozen() / "data").is_symlink()
    assert "Not pinned" in me.ls()[0]["notes"][0]


def test_a_project_that_its_repository_ignores_is_still_frozen(me):
    me.write({".gitignore": "scratch/", "a.py": "", "scratch/try.py": ""})
    me.commit()
    assert files_under(me.frozen(cwd=me.project / "scratch")) == ["try.py"]


def test_a_store_inside_the_project_is_not_snapshotted(tree):
    tree.env["ACAI_HOME"] = str(tree.project / "store")
    tree.frozen()
    assert files_under(tree.frozen()) == [".gitignore", "train.py"]


@pytest.mark.parametrize("as_url", [False, True])
def test_a_tag_of_another_repository_is_run_instead_of_the_working_tree(me, as_url):
    other = me.home / "other"
    me.write({"a.py": "one"}, other)
    me.commit(other)
    me.sh("git tag v1; git branch side; echo two > a.py; git commit -qam two", cwd=other)
    commit = me.sh("git rev-parse v1", cwd=other).strip()
    repository = ["--set", f"code_repo={'file://' * as_url}{other}"]
    for version in ("v1", "side", commit[:8]):
        assert (
            me.frozen(*repository, "--set", f"code_version={version}") / "a.py"
        ).read_text() == "one"
    assert me.ls()[0]["commit"] == commit
    error = me.refused("run", *repository, "--set", "code_version=v9", "--", "true", code=1)
    assert "no commit, tag or branch 'v9'" in error


@pytest.mark.parametrize("place", ["home", "/", "/tmp"])
def test_a_home_or_shared_folder_is_refused(me, place):
    folder = me.home if place == "home" else place
    assert "not a project" in me.refused("run", "--local", "--", "true", cwd=folder)


def test_a_huge_folder_is_refused_with_its_largest_part(me):
    me.sh("mkdir big; for n in $(seq 110); do truncate -s 10M big/$n.py; done")
    assert "most of it in big/" in me.refused("run", "--local", "--", "true")


def test_a_repository_of_dotfiles_is_not_the_project(me):
    me.write({".bashrc": ""}, me.home)
    me.commit(me.home)
    me.write({"a.py": ""})
    assert files_under(me.frozen()) == ["a.py"]
