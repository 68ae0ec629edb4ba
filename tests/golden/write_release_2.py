"""Writes what commit 04414b8 offers beyond the files in v2: `python -m tests.golden.write_release_2 NEW_FOLDER`.

A folder that has been committed is never written again.
"""

import dataclasses
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from tests.golden import observe
from tests.golden.write import FORMATS, unrooted
from tests.golden.write_version_2 import batches, digest_of, samples
from tests.support import encoded, shapes, write_files

TINY = Path(__file__).with_name("v1") / "tiny"
WITH_FIELDS = Path(__file__).with_name("v2") / "packs/webdataset"
FIELDS = ["boxes", "labels", "area", "keypoints", "masks", "mask", "depth"]
RECIPES = {
    "detection": A.detection(64, dtype="uint8"),
    "segmentation": A.segmentation(64, jitter=0.3, dtype="uint8"),
    "segmentation-evaluation": A.segmentation((48, 64), train=False, dtype="uint8"),
    "mosaic": A.Recipe([A.Mosaic(64), A.RandomResizedCrop(64), A.RandomHorizontalFlip()], dtype="uint8"),
    "perspective": A.Recipe([A.Resize((48, 48)), A.RandomPerspective(p=1), A.RandomRotation(20)], dtype="uint8"),
}
POLICIES = {
    "auto": A.Recipe([A.Resize((32, 32)), A.AutoAugment()], dtype="uint8"),
    "augmix": A.Recipe([A.Resize((32, 32)), A.AugMix()], dtype="uint8"),
    "timm": A.Recipe([A.Resize((32, 32)), A.TimmRandAugment("rand-m9-mstd0.5-inc1")], dtype="uint8"),
    "converted": A.from_transform(v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.PILToTensor()])),
}


def two_epochs(recipe, fields):
    loader = imgpack.Loader(imgpack.open(WITH_FIELDS), 4, recipe, fields=fields, shuffle=True, seed=3, output="numpy")
    return batches(loader) + batches(loader)


def all_batches():
    with_fields = {name: two_epochs(recipe, FIELDS) for name, recipe in RECIPES.items()}
    return with_fields | {name: two_epochs(recipe, []) for name, recipe in POLICIES.items()}


def targets():
    """A digest of each value that a model gets, by style and name."""
    batch = next(iter(imgpack.Loader(imgpack.open(WITH_FIELDS), 4, A.detection(64, dtype="uint8"), seed=3)))
    found = {style: batch.targets(style) for style in ("torchvision", "transformers")}
    found["ultralytics"] = [batch.targets("ultralytics")]
    return {
        f"{style}/{number}/{name}": digest_of(value)
        for style, dicts in found.items()
        for number, target in enumerate(dicts)
        for name, value in target.items()
        if torch.is_tensor(value)
    }


def attributes(thing):
    names = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return sorted(name for name in {*names, *dir(thing)} if not name.startswith("_"))


def attributes_of_results(folder):
    """Of the objects that users are given and do not make."""
    packed = imgpack.pack(TINY, folder)
    edited = imgpack.edit(folder, drop=[imgpack.open(folder)[0].key], dry_run=True)
    dataset = imgpack.open(WITH_FIELDS)
    results = {"pack": packed, "edit": edited, "dataset": dataset, "sample": dataset[0], "recipe": A.detection(8)}
    results["batch"] = next(iter(imgpack.Loader(dataset, 2, A.detection(32), output="numpy")))
    return {name: attributes(result) for name, result in results.items()}


def write_edited_packs():
    keys = [f"{'cat' if number < 2 else 'dog'}/{number}.jpg" for number in range(4)]
    write_files(Path("source"), {key: (TINY / Path(key).name).read_bytes() for key in keys})
    Path("relabel.csv").write_text(f"image,label\n{keys[0]},new\n")
    Path("columns.csv").write_text(f"image,score,note\n{keys[2]},0.5,déjà vu\n")
    for format in FORMATS:
        imgpack.pack("source", f"edited/{format}", format, shard_size="8kB")
        imgpack.edit(f"edited/{format}", relabel="relabel.csv", drop=[keys[1]], add_columns="columns.csv")
    shutil.rmtree("source")
    os.remove("relabel.csv")
    os.remove("columns.csv")


def write_shrunk_pack():
    """With masks that were in colour, and a sample that an edit dropped."""
    options = shapes.write(Path("source"), 4)
    files = {f"colours/{seed:03d}.png": encoded(shapes.COLOURS[shapes.paint(seed)[0]], "PNG") for seed in range(4)}
    table = zip(["nothing", *shapes.CLASSES], shapes.COLOURS.tolist(), strict=True)
    files["colours.csv"] = "".join(f"{name},{red},{green},{blue}\n" for name, (red, green, blue) in table).encode()
    write_files(Path("source"), files)
    options |= {"masks": "source/colours", "mask_colours": "source/colours.csv"}
    imgpack.pack("source/images", "shrunk", "hdf5", max_side=64, **options)
    imgpack.edit("shrunk", drop=["001.jpg"])
    shutil.rmtree("source")


def write(folder):
    folder.mkdir()
    os.chdir(folder)
    write_edited_packs()
    write_shrunk_pack()
    Path("recipes.pickle").write_bytes(pickle.dumps(RECIPES | POLICIES))
    Path("shrunk.pickle").write_bytes(unrooted(pickle.dumps(imgpack.open("shrunk").subset(np.array([2, 0])), 0)))
    expected = {
        "edited": observe.samples(imgpack.open("edited/webdataset")),
        "shrunk": samples(imgpack.open("shrunk")),
        "batches": all_batches(),
        "targets": targets(),
        "attributes": attributes_of_results(Path("scratch")),
        "names": {name: observe.parameters(thing) for name, thing in observe.public_objects().items()},
        "flags": observe.command_line(),
    }
    shutil.rmtree("scratch")
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
