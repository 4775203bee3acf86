"""Someone at a shell with a home, a project and the installed `acai`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
CHECKOUT = Path(__file__).parents[2]
AWKWARD = "a b 'c' \"d\" %j $(touch pwned) `touch pwned` ; # \\ *\n中文"


def eventually(check, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def files_under(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(str(path.relative_to(folder)) for path in paths)


def corrupt(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 0xFF
    path.chmod(0o600)
    path.write_bytes(data)


class Researcher:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        self.where = ["--local"]
        kept = ("SSL_CERT_FILE", "SSL_CERT_DIR", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "TZ")
        self.env = {
            **{name: os.environ[name] for name in kept if name in os.environ},
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(Path.home() / ".cache/uv")),
            "GIT_AUTHOR_NAME": "Ada",
            "GIT_AUTHOR_EMAIL": "ada@example.org",
            "GIT_COMMITTER_NAME": "Ada",
            "GIT_COMMITTER_EMAIL": "ada@example.org",
        }

    @property
    def store(self):
        return Path(self.env.get("ACAI_HOME", self.home / ".acai"))

    def use(self, cluster):
        self.env["SLURM_CONF"] = str(cluster.slurm_conf)
        self.where = []
        return self

    def write(self, files, folder=None):
        for name, text in files.items():
            path = (folder or self.project) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def start(self, *words, cwd=None, env=None):
        return subprocess.Popen(
            [str(word) for word in words],
            cwd=cwd or (self.project if self.project.exists() else self.home),
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )

    def call(self, *words, code=0, **how):
        with self.start(*words, **how) as process:
            try:
                stdout, stderr = process.communicate(timeout=300)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"{process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def sh(self, line, **how):
        return self.call("bash", "-ec", line, **how).stdout

    def acai(self, *words, **how):
        return self.call("acai", *words, **how)

    def refused(self, *words, code=2, **how):
        """The error of a command that must fail briefly and print no result."""
        done = self.acai(*words, code=code, **how)
        assert done.stdout == ""
        assert done.stderr.startswith("acai: ") and len(done.stderr.splitlines()) <= 2, done.stderr
        return done.stderr

    def submit(self, *words, **how):
        return self.acai("run", *self.where, *words, **how).stdout.strip()

    def run(self, *words, **how):
        """Submit, wait, and give what `show` says."""
        return self.show(self.submit("--wait", *words, **how))

    def reproduce(self, run, **how):
        return self.show(self.acai("reproduce", run["id"], "--wait", *self.where, **how).stdout)

    def running(self, *words):
        """A run whose command has printed `ready`."""
        run_id = self.submit(*words)
        log = self.store / "runs" / run_id / "job.log"
        eventually(lambda: log.exists() and "ready" in log.read_text())
        return self.show(run_id)

    def show(self, run_id):
        return json.loads(self.acai("show", run_id.strip(), "--json").stdout)

    def ended(self, run):
        self.acai("wait", run["id"], code=None)
        return self.show(run["id"])

    def ls(self):
        return json.loads(self.acai("ls", "--json").stdout)

    def log(self, run):
        return self.acai("logs", run["id"]).stdout

    def frozen(self, *words, **how):
        """The folder that a checkout of a new snapshot gives."""
        run_id = self.submit("--wait", *words, "--", "true", **how)
        self.acai("checkout", run_id, self.folder / run_id)
        return self.folder / run_id

    def commit(self, folder=None):
        self.sh("git init -q; git add -A; git commit -qm work", cwd=folder)

    def agent_pid(self, run):
        last = (self.store / "runs" / run["id"] / "attempt-1.jsonl").read_text().splitlines()[-1]
        return json.loads(last)["agent"][1]

    def jobs(self):
        """This researcher's jobs that the controller knows, as id: state."""
        rows = self.sh("squeue -h -t all -o '%i %T %Z'").splitlines()
        return dict(row.split()[:2] for row in rows if str(self.store) in row)

    def shim(self, name, body):
        """Put a script before a real command, which it can reach as $real."""
        real = self.sh(f"command -v {name}").strip()
        self.write({f"shims/{name}": f"#!/bin/bash\nreal={real}\n{body}\n"}, self.folder)
        (self.folder / "shims" / name).chmod(0o755)
        self.env["PATH"] = f"{self.folder / 'shims'}:{self.env['PATH']}"


def artifacts(run):
    return [artifact["path"] for artifact in run["artifacts"]]
