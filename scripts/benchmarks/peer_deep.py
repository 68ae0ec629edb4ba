"""Many-band tiles, a whole slide and a large JPEG with its mask, beside tifffile, Albumentations and OpenSlide."""

import argparse
import functools
import itertools
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import imgpack
from imgpack import augment
from imgpack.cpus import usable_cpus
from peer_harness import OURS_BY_NAME, compare, endlessly, time_batches

HYDRO_COUNT, SLIDE_SIDE, PATCH, BATCH = 700, 50_000, 256, 32
MEAN, STD = [1000.0] * 12, [500.0] * 12


def _timed(args: argparse.Namespace, makers: dict[str, Callable[[], Iterable[Any]]], title: str) -> None:
    compare(
        args, {x: functools.partial(time_batches, make, 8 * BATCH, args.seconds) for x, make in makers.items()}, title
    )


def _ours(open_it: Callable[[], imgpack.Dataset], recipe: augment.Recipe, **options: Any) -> Iterable[Any]:
    return (batch.images for batch in endlessly(imgpack.Loader(open_it(), BATCH, recipe, shuffle=True, **options)))


def _in_workers(dataset: Dataset) -> Iterable[Any]:
    return endlessly(DataLoader(dataset, BATCH, True, num_workers=usable_cpus(), persistent_workers=True))


class _Tiffs(Dataset):
    def __init__(self, folder: Path) -> None:
        import albumentations as steps
        import cv2

        cv2.setNumThreads(0)
        self._paths = sorted(folder.glob("*.tif"))
        normalising = steps.Normalize(MEAN, STD, max_pixel_value=1)
        self._transform = steps.Compose([steps.RandomCrop(224, 224), steps.HorizontalFlip(), normalising])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        """With the channels last in memory, which spares it a copy."""
        return torch.from_numpy(self._transform(image=tifffile.imread(self._paths[index], maxworkers=1))["image"])


def hydro(args: argparse.Namespace) -> None:
    (folder := args.work / "hydro").mkdir()
    for number, path in zip(range(HYDRO_COUNT), itertools.cycle(sorted((args.deep / "hydro").glob("*.tif")))):
        shutil.copyfile(path, folder / f"{number}.tif")
    sizes = {x: imgpack.pack(folder, args.work / x, pixels="native", encode=x).size for x in ("keep", "lossless")}
    print(f"With --encode lossless, the pack has {sizes['lossless'] / sizes['keep']:.2f} times the bytes.")
    recipe = augment.Recipe([augment.RandomCrop(224), augment.RandomHorizontalFlip(), augment.Normalize(MEAN, STD)])
    makers = {f"{OURS_BY_NAME}, --encode {x}": functools.partial(imgpack.open, args.work / x) for x in sizes}
    makers[f"{OURS_BY_NAME}, loose files"] = functools.partial(imgpack.open, folder, pixels="native")
    loaders = {name: functools.partial(_ours, open_it, recipe) for name, open_it in makers.items()}
    _timed(args, loaders | {"tifffile and Albumentations": lambda: _in_workers(_Tiffs(folder))}, "Hydro")


def _make_slide(real: Path, path: Path) -> None:
    """Of the real slide's tiles that show tissue, as they are stored."""
    with tifffile.TiffFile(real) as file:
        page = file.pages.first
        tiles = [data for data, _ in file.filehandle.read_segments(page.dataoffsets, page.databytecounts)]
        tissue = sorted(tiles, key=len)[len(tiles) // 2 :]
        count = (-(-SLIDE_SIDE // page.tilewidth)) ** 2
        path.parent.mkdir()
        tifffile.imwrite(
            path,
            (tissue[at] for at in np.random.default_rng(0).integers(len(tissue), size=count)),
            shape=(SLIDE_SIDE, SLIDE_SIDE, 3),
            dtype=np.uint8,
            tile=(page.tilelength, page.tilewidth),
            photometric="rgb",
            compression="jpeg",
            compressionargs={"outcolorspace": "rgb"},
            subsampling=(1, 1),
            jpegtables=page.jpegtables,
            description="Aperio Image Library",
            metadata=None,
        )


class _Patches(Dataset):
    def __init__(self, path: Path) -> None:
        self._path = path

    def __len__(self) -> int:
        return (SLIDE_SIDE // PATCH) ** 2

    @functools.cached_property
    def _slide(self) -> Any:
        import openslide

        return openslide.OpenSlide(self._path)

    def __getitem__(self, index: int) -> torch.Tensor:
        corner = [PATCH * at for at in divmod(index, SLIDE_SIDE // PATCH)]
        return torch.from_numpy(np.array(self._slide.read_region(corner, 0, (PATCH, PATCH)).convert("RGB")))


def _tiles(folder: Path) -> imgpack.Dataset:
    return imgpack.open(folder).tiles(PATCH)


def slide(args: argparse.Namespace) -> None:
    _make_slide(next((args.deep / "slide").glob("*.svs")), path := args.work / "slide/made.svs")
    imgpack.pack(path.parent, pack := args.work / "pack")
    recipe = augment.Recipe(dtype="uint8")
    loaders = {
        f"{OURS_BY_NAME}, the loose slide": functools.partial(_ours, functools.partial(_tiles, path.parent), recipe),
        f"{OURS_BY_NAME}, its pack": functools.partial(_ours, functools.partial(_tiles, pack), recipe),
        "OpenSlide": lambda: _in_workers(_Patches(path)),
    }
    _timed(args, loaders, f"Patches of a slide of {path.stat().st_size / 1e6:,.0f} MB")
    subprocess.run([sys.executable, str(Path(__file__).with_name("large_slide.py")), path.parent], check=True)


def large_jpeg(args: argparse.Namespace) -> None:
    """A mosaic of photos, with a mask of their brightness in five classes."""
    photos, samples = itertools.cycle(imgpack.open(args.photos)), []
    for _ in range(4):
        mosaic = Image.new("RGB", (6000, 6000))
        for corner in itertools.product(range(0, 6000, 500), repeat=2):
            mosaic.paste(Image.fromarray(next(photos).decode()).resize((500, 500)), corner)
        mosaic.save(path := args.work / f"{len(samples)}.jpg", quality=90)
        smooth = mosaic.convert("L").resize((150, 150), Image.Resampling.BOX).resize((6000, 6000))
        samples.append({"image": path.read_bytes(), "mask": np.asarray(smooth) // 52})
    imgpack.pack(samples * 16, pack := args.work / "pack")
    recipe = augment.Recipe([augment.RandomCrop(640)], dtype="uint8")
    rows = {f"{OURS_BY_NAME}, with the mask": ["mask"], "The image alone": []}
    open_it = functools.partial(imgpack.open, pack)
    _timed(args, {x: functools.partial(_ours, open_it, recipe, fields=y) for x, y in rows.items()}, "A crop of 640")
