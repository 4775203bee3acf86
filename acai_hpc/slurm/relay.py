"""Running the real sbatch for a user who must not notice that we stand in between."""

import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from acai_hpc.slurm.commands import not_installed
from acai_hpc.slurm.sbatch import parse_job_id


def relay(
    words: Sequence[str],
    stdin: bytes | None = None,
    on_job: Callable[[str, str | None], None] = lambda job_id, cluster: None,
    renamed: Mapping[bytes, bytes] = {},
) -> tuple[int, str]:
    """Gives sbatch's return code and stderr. Its output is passed on as it comes, because under
    --wait the id comes long before the end. `renamed` mends paths in its messages."""
    try:
        child = subprocess.Popen(
            ["sbatch", *words],
            stdin=None if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            close_fds=False,  # --export-file can name a descriptor
        )
    except FileNotFoundError:
        raise not_installed("sbatch") from None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: child.send_signal(received))
    assert child.stdout and child.stderr
    if child.stdin:
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(stdin or b"")
    said, job = {1: b"", 2: b""}, None
    with child, selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, 1)
        selector.register(child.stderr, selectors.EVENT_READ, 2)
        while selector.get_map():
            for key, _ in selector.select():
                if not (chunk := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                said[key.data] += chunk
                if not job and (job := parse_job_id(said[1].decode(errors="replace"))):
                    on_job(*job)
                for ours, theirs in renamed.items():
                    chunk = chunk.replace(ours, theirs)
                with suppress(OSError):
                    os.write(key.data, chunk)
    return child.returncode, said[2].decode(errors="replace")
