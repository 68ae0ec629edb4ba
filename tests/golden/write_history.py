"""Writes a pack that holds its history: `python -m tests.golden.write_history NEW_FOLDER`.

It has dropped keys, original sizes, checksums of rewritten fields and class maps, none of which needs a new version of
the format. A folder that has been committed is never written again.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import imgpack
from tests.golden.write_version_2 import samples
from tests.support import shapes

WHEN_PACKED = {"red": None, 1: None}
WHEN_EDITED = {"blue": "green", 3: 2}


def original_sizes(dataset):
    (batch,) = imgpack.Loader(dataset, len(dataset), imgpack.augment.detection(32, train=False))
    return [target["orig_size"].tolist() for target in batch.targets("transformers")]


def write(folder):
    folder.mkdir()
    os.chdir(folder)
    options = shapes.write(Path("source"), 4)
    imgpack.pack("source/images", "pack", max_side=48, class_map=WHEN_PACKED, **options)
    imgpack.edit("pack", drop=["001.jpg"], class_map=WHEN_EDITED)
    imgpack.pack("pack", "converted", "parquet")
    shutil.rmtree("source")
    dataset = imgpack.open("pack")
    expected = {"samples": samples(dataset), "original_sizes": original_sizes(dataset)}
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
