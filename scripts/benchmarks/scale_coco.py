"""Packs a made-up set of COCO train2017's size, and opens the pack. Exits 1 if a limit is missed.

It has 118,000 pictures and 860,000 objects in a 450 MB file. The source is made once and kept in WORK.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import imgpack
from imgpack.options import FORMATS
from scale import fresh, missed, packed, report

IMAGES, OBJECTS, CLASSES, POINTS = 118_000, 860_000, 80, 25
WIDTH, HEIGHT = 640, 480
_LINKS = 50_000  # to one file; ext4 allows 65,000


def annotation(number: int, rng: np.random.Generator) -> dict:
    corner, sides = rng.uniform(0, 240, 2).round(2), rng.uniform(10, 240, 2).round(2)
    polygon = (corner + sides * rng.random((POINTS, 2))).round(2)
    owners = {"image_id": int(rng.integers(IMAGES)), "category_id": int(rng.integers(CLASSES)) + 1}
    shape = {"segmentation": [polygon.ravel().tolist()], "bbox": [*corner, *sides], "area": sides.prod()}
    return {"id": number, "iscrowd": 0, **owners, **shape}


def make_source(work: Path) -> None:
    (work / "images").mkdir(parents=True, exist_ok=True)
    names, rng = [f"{number:012d}.jpg" for number in range(IMAGES)], np.random.default_rng(0)
    for number, name in enumerate(names):
        if number % _LINKS:
            (work / "images" / name).hardlink_to(work / "images" / names[number - number % _LINKS])
        else:
            Image.new("RGB", (WIDTH, HEIGHT), "teal").save(work / "images" / name)
    images = [{"id": at, "file_name": name, "width": WIDTH, "height": HEIGHT} for at, name in enumerate(names)]
    categories = [{"id": number + 1, "name": f"class {number}"} for number in range(CLASSES)]
    with (work / "instances.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        file.writelines(", " * (number > 0) + json.dumps(annotation(number, rng)) for number in range(OBJECTS))
        file.write("]}")


def opening(pack: Path) -> tuple[float, float, int]:
    """Seconds to open it, imports included, and to a first batch; and its objects."""
    started = time.perf_counter()
    dataset = imgpack.open(pack)
    opened = time.perf_counter() - started
    next(iter(imgpack.Loader(dataset, 16, imgpack.augment.detection(512), shuffle=True, output="numpy")))
    return opened, time.perf_counter() - started, sum(len(sample.fields["boxes"]) for sample in dataset)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    if not (file := arguments.work / "instances.json").exists():
        make_source(arguments.work)
    report("MB of JSON", file.stat().st_size / 1e6)
    for format in arguments.formats:
        with packed(arguments.work / "images", format, "--annotations", str(file)) as (pack, seconds, megabytes):
            opened, loaded, objects = fresh(opening, pack)
            report(f"{format}: seconds to pack", seconds)
            report(f"{format}: peak MB", megabytes, 6000)
            report(f"{format}: seconds to open", opened, 1, holds=objects == OBJECTS)
            report(f"{format}: seconds to a first batch", loaded)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
