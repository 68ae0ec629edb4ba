"""Measures the search for near-duplicates: its recall, its precision and its CPU time.

    python scripts/benchmarks/near_duplicates.py DATA WORK [copies] [hard] [time]

DATA is the tests' folder of real data. Made pictures are kept in WORK, and used again.
"""

import functools
import resource
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import imgpack
import near_copies as made
from imgpack.dataset import View, view_of
from imgpack.duplicates import Tones, find_copies
from imgpack.duplicates.search import group_alike
from imgpack.duplicates.thumbnails import SIDE, Thumbnails, shrink

DATA, WORK = map(Path, sys.argv[1:3])
PHOTOS = [path for name in ("imagenet", "coco", "captions") for path in sorted((DATA / name).rglob("*.[jJ][pP]*[gG]"))]
USUAL = "Half the size, quality 50"


@functools.cache
def upright(path: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def kept(name: str, files: Iterable[bytes]) -> list[Path]:
    folder = WORK / name
    if not folder.exists():
        (partial := WORK / "partial").mkdir(parents=True)
        for number, data in enumerate(files):
            (partial / f"{number:05d}.jpg").write_bytes(data)  # imgpack goes by the content
        partial.rename(folder)
    return sorted(folder.iterdir())


def view(paths: list[Path]) -> View:
    return view_of(imgpack.open(paths, no_labels=True))


def copies_of(paths: list[Path], name: str, kind: str) -> list[Path]:
    return kept(f"{name}, {kind}", (made.COPIES[kind](upright(path)) for path in paths))


def pairs_in(groups: np.ndarray) -> int:
    sizes = np.unique(groups, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def report(name: str, groups: np.ndarray) -> None:
    """The second half are copies of the first. Any other two in one group are a false pair."""
    of_originals, of_copies = np.split(groups, 2)
    is_found = of_originals == of_copies
    reported = pairs_in(groups)
    merged = len(of_originals) - len(np.unique(of_originals))
    figures = f"recall {is_found.mean():.1%}, precision {is_found.sum() / max(reported, 1):.1%} of {reported} pairs"
    print(f"{name}: {len(is_found)} pictures, {figures}, {merged} originals joined to an earlier one", flush=True)


def measure_copies() -> None:
    """Each kind has a search of its own, so that one copy cannot lead to another."""
    for kind in made.COPIES:
        report(kind, find_copies([view(PHOTOS), view(copies_of(PHOTOS, "photos", kind))]).groups)


def measure_hard_cases() -> None:
    things = functools.cache(lambda: list(made.coco_objects(DATA)))
    frames = sorted(DATA.glob("camvid/val/*.png"))
    makers: dict[str, Callable[[int], Image.Image]] = {
        "Fixed camera": lambda at: made.with_passer_by(upright(frames[0]), things()[at], at),
        "On white, at 0.8": lambda at: made.on_white(things()[at], 0.8),
        "On white, at 0.25": lambda at: made.on_white(things()[at], 0.25),
        "Discs on white": lambda at: made.on_white(made.as_disc(upright(PHOTOS[at])), 0.6),
        "Pages of text": made.page_of_text,
    }
    cases = {name: sorted((DATA / name).rglob("*.jpg")) for name in ("flowers", "cifar10", "voc")}
    cases["camvid"] = frames
    for name, make in makers.items():
        cases[name] = kept(name, (made.saved(make(at), quality=90) for at in range(200)))
    for name, paths in cases.items():
        copies = copies_of(paths, name, "JPEG at quality 75" if name == "cifar10" else USUAL)
        report(name, find_copies([view(paths), view(copies)]).groups)


def thumbnails_of(images: View) -> Thumbnails:
    return shrink(images, np.arange(len(images)), Tones()).thumbnails


def filler(photos: np.ndarray, count: int, rng: np.random.Generator) -> Thumbnails:
    """A tenth each of noisy white, black, small objects on white and copies of one photo. The rest blend photos."""
    blends = np.tensordot([0.6, 0.6, -0.5, 0.3], photos[rng.integers(len(photos), size=(4, count))], 1)
    planes = blends.clip(0, 255).astype(np.uint8)
    noisy, black, objects, repeated = np.split(planes, 10)[:4]
    noisy[:] = rng.integers(248, 252, noisy.shape, np.uint8)
    black[:] = 0
    repeated[:] = photos[0].clip(0, 252) + rng.integers(0, 4, repeated.shape, np.uint8)
    small = objects[..., ::4, ::4].copy()
    objects[:] = 255
    objects[..., 12:20, 12:20] = small
    return Thumbnails.of(planes, np.full(count, 256))


def measure_time(count: int = 1_000_000, step: int = 500) -> None:
    imgpack.pack(DATA / "imagenet", WORK / "pack", overwrite=True)
    for path in (WORK / "pack", DATA / "imagenet", DATA / "camvid/val", DATA / "cifar10"):
        images = view_of(imgpack.open(path))
        thumbnails_of(images)  # which loads the kernels
        started = time.process_time()
        thumbnails_of(images)
        print(f"Thumbnails of {path}: {(time.process_time() - started) / len(images) * 1000:.2f} ms an image")

    rng, thumbnails = np.random.default_rng(0), Thumbnails.blank(count)
    others = [*DATA.glob("cifar10/*/*.jpg"), *DATA.glob("flowers/*/*.jpg")]
    photos = np.array([Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in sorted(others)])
    for start in range(0, count, step):
        thumbnails.put(np.arange(start, start + step), filler(photos.transpose(0, 3, 1, 2), step, rng))
    kinds = (USUAL, "Grey")
    halves = [(PHOTOS[at::2], copies_of(PHOTOS, "photos", kind)[at::2]) for at, kind in enumerate(kinds)]
    planted = rng.permutation(count)[: 2 * len(PHOTOS)]
    thumbnails.put(planted, thumbnails_of(view([path for half in halves for paths in half for path in paths])))
    rows, started = np.arange(count), time.process_time()
    groups = group_alike(thumbnails, rows, rows)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    sizes = np.bincount(groups)
    print(f"Search of {count:,}: {seconds:.0f} s, {peak:.1f} GB at most")
    print(f"{(sizes > 1).sum()} groups, of which the largest has {sizes.max():,}")
    for kind, places in zip(kinds, np.split(planted, 2), strict=True):
        report(f"Among them, {kind}", groups[places])


PARTS = {"copies": measure_copies, "hard": measure_hard_cases, "time": measure_time}
if __name__ == "__main__":
    for part in sys.argv[3:] or PARTS:
        PARTS[part]()
