"""Where a pack is built and how it takes its place. Nothing opens as a pack until its manifest is there."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST, STAGING, Manifest
from imgpack.errors import ImgpackError


def check_destination(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise ImgpackError(f"{folder}: a file is in the way. A pack is a directory; choose another name.")
    if not overwrite and folder.exists() and any(entry.name != STAGING for entry in folder.iterdir()):
        raise ImgpackError(f"{folder}: the destination exists. Choose another, or replace its pack with --overwrite.")


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    stage, created = folder / STAGING, not folder.exists()
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if created and not any(folder.iterdir()):
            folder.rmdir()


def publish(folder: Path, manifest: Manifest, staged: dict[str, Path]) -> None:
    """Move the staged files into place, after removing those of the pack that was there and no others."""
    old = folder / MANIFEST
    owned = Manifest.parse(old.read_bytes(), str(old)).files if old.exists() else {}
    for name in manifest.files:
        if name not in owned and (folder / name).exists():
            raise ImgpackError(f"{folder / name}: no pack owns this file, so it is not replaced. Move it away.")
    for name in (MANIFEST, *owned):
        (folder / name).unlink(missing_ok=True)
    for name in (*manifest.files, MANIFEST):
        (folder / name).parent.mkdir(exist_ok=True)
        staged[name].rename(folder / name)
