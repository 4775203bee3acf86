"""Pinning an Apptainer image: the store keeps its own copy, named by content."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from acai_hpc.store import content, files, stamps
from acai_hpc.store.content import Image
from acai_hpc.store.errors import AcaiError, UsageError
from acai_hpc.store.quantities import human_size

_SIF_MAGIC = slice(32, 41), b"SIF_MAGIC"


class _Pinned(files.Record, frozen=True, kw_only=True):
    stamp: stamps.Stamp
    image: Image


def locate_image(reference: str, folder: Path) -> Path:
    path = folder / os.path.expanduser(reference)
    if "://" in reference or reference.endswith(".def") or path.is_dir():
        raise UsageError(
            f"The image {reference!r} is not a SIF file.",
            f'Build one with `apptainer build image.sif {reference}`, and set image = "image.sif".',
        )
    if not path.is_file():
        raise UsageError(f"The image {path} does not exist.", "Correct `image` in the spec.")
    with open(path, "rb") as file:
        if file.read(64)[_SIF_MAGIC[0]] != _SIF_MAGIC[1]:
            raise UsageError(f"{path} is not a SIF image.", "Build one with `apptainer build`.")
    return path


def pin_image(path: Path, deposit: content.Deposit) -> Image:
    """A copy and not a hard link, which overwriting the original in place would change too."""
    horizon = stamps.trust_horizon()
    stamp = stamps.stamp_of(path.stat())
    cache = stamps.cache_path(deposit.store, "image", path)
    known = files.load_cache(cache, _Pinned)
    if known and known.stamp == stamp and _as_stored(known.image, deposit) == known.image:
        return known.image
    image = Image(_name_of(path), stamp[2], 0, str(path))
    if deposit.staging and not _has_sound_copy(image, deposit):
        _copy(path, deposit.staging / "image")
        unchanged = _name_of(deposit.staging / "image") == image.name
        if not unchanged:
            raise AcaiError(f"{path} changed while it was read.", "Submit once it is written.")
        deposit.adopt(deposit.staging / "image", image.name)
    image = _as_stored(image, deposit) or image
    if stamp[0] < horizon:
        deposit.remember(cache, _Pinned(stamp=stamp, image=image))
    return image


def _name_of(path: Path) -> str:
    return content.digest_of(path).hex() + ".sif"


def _as_stored(image: Image, deposit: content.Deposit) -> Image | None:
    with suppress(FileNotFoundError):
        status = (deposit.store.content / image.name).stat()
        return Image(image.name, status.st_size, status.st_mtime_ns, image.source)
    return None


def _has_sound_copy(image: Image, deposit: content.Deposit) -> bool:
    with suppress(FileNotFoundError):
        return _name_of(deposit.store.content / image.name) == image.name
    return False


def _copy(source: Path, target: Path) -> None:
    try:
        shutil.copyfile(source, target)
    except OSError as error:
        raise AcaiError(
            f"The image ({human_size(source.stat().st_size)}) could not be copied into the store: "
            f"{error.strerror}.",
            "Free space with `acai gc`, or set ACAI_HOME to a folder with more room.",
        ) from None
