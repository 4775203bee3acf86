"""Reading what `acai_hpc.log` wrote: one file per process, one line per call."""

from contextlib import suppress
from pathlib import Path

import msgspec

from acai_hpc.store import files
from acai_hpc.store.run_folder import RunFolder

# NaN and the infinities are spelt out as text, since JSON has no number for them.
Value = int | float | str

_WORTH_CACHING = 1 << 18


class _Remark(msgspec.Struct):
    format: int = files.FORMAT
    note: str | None = None


_Line = tuple[int, float | None, dict[str, Value]] | _Remark
_decode = msgspec.json.Decoder(_Line).decode


class _Progress(msgspec.Struct):
    """How far one file has been read."""

    offset: int = 0
    latest: dict[str, tuple[int, Value]] = {}
    notes: list[str] = []
    bad_lines: int = 0


class _Cache(files.Record, frozen=True):
    progress: dict[str, _Progress] = {}


def last_values(folder: RunFolder) -> tuple[dict[str, Value], list[str]]:
    """Each metric's latest value, and notes on what was lost."""
    cache = folder.path / "metric-cache"
    progress = (files.load_cache(cache, _Cache) or _Cache()).progress
    read = 0
    for path in folder.files_named("metrics-"):
        read += _advance(path, progress.setdefault(path.name, _Progress()))
    if read > _WORTH_CACHING and folder.path.exists():
        files.save_cache(cache, _Cache(progress))
    latest: dict[str, tuple[int, Value]] = {}
    for name, point in (item for part in progress.values() for item in part.latest.items()):
        if name not in latest or point[0] >= latest[name][0]:
            latest[name] = point
    notes = [note for part in progress.values() for note in part.notes]
    if bad := sum(part.bad_lines for part in progress.values()):
        notes.append(f"Damaged lines of metrics were skipped: {bad:,}.")
    if (folder.path / "lost-metrics").exists():
        notes.append("Some metrics were lost, because the job could not write them to the store.")
    return {name: latest[name][1] for name in sorted(latest)}, notes


def _advance(path: Path, progress: _Progress) -> int:
    start, latest = progress.offset, progress.latest
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(start)
        for text in file:
            if not text.endswith(b"\n"):
                break  # still being written, or torn by a kill
            try:
                line = _decode(text)
            except ValueError:
                progress.bad_lines += text != b"\n"
            else:
                if not isinstance(line, _Remark):
                    for name, value in line[2].items():
                        latest[name] = line[0], value
                elif line.format > files.FORMAT:
                    progress.notes.append("A newer acai wrote metrics: upgrade to read them.")
                    break
                elif line.note:
                    progress.notes.append(line.note)
            progress.offset += len(text)
    return progress.offset - start
