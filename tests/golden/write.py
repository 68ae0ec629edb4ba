"""Writes a release's golden files from synthetic images: `python -m tests.golden.write NEW_FOLDER`.

Run it with that release's code. A folder that has been committed is never written again.
"""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import imgpack
from imgpack import augment as A
from imgpack import bench
from imgpack.cli import main
from tests.golden import observe

FORMATS = ("webdataset", "lmdb", "hdf5", "tfrecord", "beton", "parquet")
ROTATED = Image.Exif()
ROTATED[0x0112] = 6
PHOTOS = {
    "cat/420.jpg": ((131, 112), "RGB", {"subsampling": 2}),
    "cat/444.jpg": ((104, 99), "RGB", {"subsampling": 0, "optimize": True}),
    "cat/progressive.jpg": ((60, 50), "RGB", {"progressive": True}),
    "dog/422-restarts.jpg": ((120, 101), "RGB", {"subsampling": 1, "restart_marker_blocks": 11}),
    "dog/grey.jpg": ((97, 140), "L", {}),
    "dog/rotated.jpg": ((125, 100), "RGB", {"exif": ROTATED}),
    "öwl/small.jpg": ((32, 32), "RGB", {}),
    "öwl/lossless.png": ((30, 26), "RGB", {}),
}
TABLES = {
    "multi-label": "id,day,wet,site\n0,1,1,north\n1,0,1,south\n2,0,0,\n3,1,0,east\n",
    "numbers": "id,target\n3,0.5\n2,-1.25\n1,3.0\n0,1e3\n",
}
EVERY_STEP = [
    A.RandomResizedCrop(48, interpolation="bicubic"),
    A.RandomHorizontalFlip(),
    A.RandomVerticalFlip(),
    A.Pad(3, padding_mode="reflect"),
    A.RandomRotation(20, "bilinear", fill=(9, 8, 7)),
    A.RandomCrop(44, padding=2),
    A.Resize(40),
    A.CenterCrop(36),
    A.RandomApply([A.ColorJitter(0.4, 0.4, 0.2, 0.1), A.Lambda(np.fliplr)], 0.8),
    A.RandomApply([A.Grayscale()], 0.1),
    A.RandomGrayscale(0.2),
    A.RandomSolarize(200),
    A.GaussianBlur(3),
    A.GaussianNoise(sigma=0.02),
    A.RandAugment(),
    A.TrivialAugmentWide(),
    A.Cutout(5),
    A.Normalize(),
    A.RandomErasing(value="random"),
    A.RandomChoice([A.MixUp(0.2), A.CutMix()]),
]


def draw(path, size, mode="RGB", settings=None):
    rng = np.random.default_rng(list(path.encode()))
    smooth = Image.fromarray(rng.integers(0, 256, (6, 7, 3), np.uint8)).resize(size, Image.BICUBIC)
    pixels = np.clip(np.asarray(smooth) + rng.normal(0, 10, (*size[::-1], 3)), 0, 255).astype(np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path, quality=90, **settings or {})


def write_sources():
    for key, how in PHOTOS.items():
        draw(f"photos/{key}", *how)
    for number in range(4):
        draw(f"tiny/{number}.jpg", (20 + number, 16))
    for name, text in TABLES.items():
        Path(f"{name}.csv").write_text(text)


def write_packs():
    for format in FORMATS:
        shard_size = None if format in ("lmdb", "beton") else "30kB"
        imgpack.pack("photos", f"packs/{format}", format, shard_size=shard_size)
        for name in TABLES:
            columns = {"label_column": "day,wet"} if name == "multi-label" else {}
            imgpack.pack("tiny", f"packs/{name}-{format}", format, labels=f"{name}.csv", **columns)
    imgpack.pack("tiny", "packs/unlabelled")
    imgpack.pack("photos", "packs/split", "tfrecord", split=(0.75, 0.25))
    for format in ("webdataset", "beton"):
        imgpack.pack("photos", f"packs/pixels-{format}", format, encode="pixels", max_side=24)
    for format in ("webdataset", "lmdb"):
        shutil.copytree("photos/dog", "growing/dog")
        imgpack.pack("growing", f"packs/appended-{format}", format)
        shutil.copytree("photos/cat", "growing/cat")
        imgpack.pack("growing", f"packs/appended-{format}", append=True)
        shutil.rmtree("growing")
    packs = sorted(str(path.parent.relative_to("packs")) for path in Path("packs").rglob("imgpack.json"))
    opened = {name: imgpack.open(f"packs/{name}") for name in packs}
    return {name: observe.samples(each) | {"presets": observe.presets(each)} for name, each in opened.items()}


def write_saved_indexes():
    shutil.copy("packs/tfrecord/shard-00000.tfrecord", "alone.tfrecord")
    for path in (*Path("photos").rglob("*"), Path("photos"), Path("alone.tfrecord")):
        os.utime(path, ns=(observe.TIME, observe.TIME))
    found = {}
    for name, path, least in (("folder", "photos", 100), ("large-folder", "photos", 1), ("file", "alone.tfrecord", 1)):
        with mock.patch("imgpack.readers.snapshot.LEAST_IMAGES", least):
            main(["index", path, "--index-dir", "scratch"], standalone_mode=False)
        dataset = imgpack.open(path, index_dir="scratch")
        found[name] = {"path": path, "samples": observe.samples(dataset), "presets": observe.presets(dataset)}
        saved = Path(shutil.move(*Path("scratch").iterdir(), f"saved-indexes/{name}"), "saved.json")
        saved.write_bytes(unrooted(saved.read_bytes()))
    os.rmdir("scratch")
    return found


def write_states():
    dataset, found = imgpack.open("packs/webdataset"), {}
    for name, options in observe.ORDERS.items():
        loader = observe.loader(dataset, **options)
        first_epoch = observe.batches(loader)
        between = loader.state_dict()
        second_epoch = observe.batches(loader)
        loader.set_epoch(1)
        next(iter(loader))
        found[name] = {"epochs": [first_epoch, second_epoch], "between": between, "within": loader.state_dict()}
    return found


def unrooted(data):
    return data.replace(os.getcwd().encode(), observe.ROOT_MARK)


def write_pickles():
    recipe, pack = A.Recipe(EVERY_STEP, dtype="float16"), imgpack.open("packs/webdataset")
    Path("pickles").mkdir()
    Path("pickles/recipe.pickle").write_bytes(pickle.dumps(recipe))
    shutil.make_archive("tiny", "zip", "tiny")
    datasets = {
        "pack": pack,
        "filtered": pack.filter(classes=["dog", "cat"], relabel=True),
        "folder": imgpack.open("tiny", labels="multi-label.csv", label_column="day,wet", index_dir="none"),
        "zip": imgpack.open("tiny.zip", index_dir="none"),
        "file": imgpack.open("alone.tfrecord", index_dir="none"),
        "joined": imgpack.open(["packs/split/train", "packs/split/val"]),
    }
    for name, dataset in datasets.items():  # protocol 0 is text, in which a path can be replaced
        Path(f"pickles/{name}.pickle").write_bytes(unrooted(pickle.dumps(dataset, 0)))
    return {
        "recipe": [observe.batches(observe.loader(pack, recipe, seed=seed)) for seed in range(6)],
        "datasets": {name: observe.samples(dataset) for name, dataset in datasets.items()},
    }


def write_results():
    options = {"formats": ["webdataset"], "only": ["imgpack-cpu"], "samples": 64, "batch_size": 8, "repeats": 1}
    bench.run("photos", "report", size=32, step_ms=1, seconds=0.05, **options)
    shutil.move("report/results.json", "results.json")
    shutil.rmtree("report")


def write(folder):
    (folder / "saved-indexes").mkdir(parents=True)
    os.chdir(folder)
    write_sources()
    expected = {
        "packs": write_packs(),
        "saved-indexes": write_saved_indexes(),
        "states": write_states(),
        "pickles": write_pickles(),
    }
    write_results()
    names = {name: observe.parameters(thing) for name, thing in observe.public_objects().items()}
    for name, content in {**expected, "names": names, "flags": observe.command_line()}.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
