"""What training code calls. It never raises: the job matters more than its tracking."""

from __future__ import annotations

import os
import sys
from time import time

TYPE_CHECKING = False  # importing typing would be most of this module's cost
if TYPE_CHECKING:
    from typing import Any, Mapping

_NOT_FINITE = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class _Writer:
    """Appends to this process's own file, unbuffered, so that SIGKILL loses nothing."""

    def __init__(self) -> None:
        self.folder = os.environ.get("ACAI_RUN_DIR")
        self.descriptor: int | None = None
        self.keys: dict[object, str] = {}
        self.refused: set[object] = set()
        self.pending = '{"format":1}\n'
        self.has_failed = False

    def key(self, name: object) -> str:
        self.keys[name] = _quote(str(name)) + ":"
        return self.keys[name]

    def refuse(self, name: object, value: object) -> None:
        if name not in self.refused:
            self.refused.add(name)
            note = f"Metric {name!r} was given a {type(value).__name__}, not a number: not kept."
            _warn(note)
            self.write(f'{{"note":{_quote(note)}}}\n')

    def write(self, line: str) -> None:
        data = (self.pending + line).encode()
        try:
            if self.descriptor is None:
                name = f"metrics-{os.uname().nodename}-{os.getpid()}-{os.urandom(2).hex()}.jsonl"
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self.descriptor = os.open(f"{self.folder}/{name}", flags, 0o600)
            if os.write(self.descriptor, data) < len(data):
                raise OSError("the disk is full")
            self.pending = ""
        except OSError as error:
            self.pending = '\n{"format":1}\n'  # ends whatever part of a line did get out
            self.report_loss(error)

    def report_loss(self, error: OSError) -> None:
        if not self.has_failed:
            self.has_failed = True
            _warn(f"Metrics are being lost: {error}. The job goes on.")
            try:  # an empty file needs no free block
                os.close(os.open(f"{self.folder}/lost-metrics", os.O_WRONLY | os.O_CREAT, 0o600))
            except OSError:
                return


def _quote(text: str) -> str:
    from json import dumps

    return dumps(text.encode(errors="replace").decode())


def _warn(message: str) -> None:
    try:
        print(f"acai: {message}", file=sys.stderr, flush=True)
    except (OSError, ValueError):
        return


def _number(value: Any) -> str | None:
    """A value as JSON. NumPy, PyTorch and JAX scalars have `item`."""
    try:
        value = value.item() if hasattr(value, "item") else value
        if isinstance(value, (str, bytes)):
            return None
        if isinstance(value, int) and abs(value) < 1 << 63:
            return str(int(value))
        text = repr(float(value))
    except Exception:
        return None
    return _NOT_FINITE.get(text, text)


def _step(step: Any) -> str:
    text = _number(step)
    if text is None or text.startswith('"'):
        _writer.refuse("step", step)
        return "null"
    return text


def _start_afresh() -> None:
    global _writer
    _writer = _Writer()


_writer = _Writer()
os.register_at_fork(after_in_child=_start_afresh)


def log(metrics: Mapping[str, Any] | None = None, /, step: Any = None, **named: Any) -> None:
    """Record numbers for the current run: `log(loss=0.3, step=10)` or `log({"val/loss": 0.4})`.

    Outside a run this does nothing.
    """
    writer = _writer
    if not writer.folder:
        return
    if metrics is not None:
        if hasattr(metrics, "items"):
            named = {**dict(metrics.items()), **named}
            step = named.pop("step", step)
        else:
            writer.refuse("(without a name)", metrics)
    parts = []
    for name, value in named.items():
        # A finite float is the usual case, and the only kind for which x - x is zero.
        text = repr(value) if type(value) is float and value - value == 0 else _number(value)
        if text is None:
            writer.refuse(name, value)
        else:
            parts.append((writer.keys.get(name) or writer.key(name)) + text)
    if parts:
        step = "null" if step is None else step if type(step) is int else _step(step)
        writer.write(f"[{int(time() * 1e6)},{step},{{{','.join(parts)}}}]\n")
