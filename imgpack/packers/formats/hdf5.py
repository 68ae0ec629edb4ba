"""HDF5: `images` holds all bytes end to end, and image i is images[offsets[i] : offsets[i + 1]]."""

import tempfile
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from imgpack.dataset.index import key_text
from imgpack.layouts.meta import class_list
from imgpack.packers.formats import Format, PackedSample, ShardInfo
from imgpack.storage.place import PIECE


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets, names, labels = array("q", [0]), [], []
    meta = bytearray(class_list(shard.labels.classes) + b"\n")
    # Only a contiguous dataset can be read by offset, and its size must be known first: hence the spool.
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for sample in samples:
            offsets.append(offsets[-1] + spool.write(sample.data))
            names.append(key_text(sample.meta.key))
            labels.append(sample.meta.label)
            meta += sample.meta_json + b"\n"
        spool.seek(0)
        with h5py.File(path, "w", locking=False) as file:
            images = file.create_dataset("images", (offsets[-1],), np.uint8, track_times=False)
            for at in range(0, offsets[-1], PIECE):
                images[at : at + PIECE] = np.frombuffer(spool.read(PIECE), np.uint8)
            datasets = {
                "offsets": np.array(offsets),
                "names": np.array(names, h5py.string_dtype()),
                "classes": np.array([key_text(name) for name in shard.labels.classes], h5py.string_dtype()),
                "imgpack": np.frombuffer(meta, np.uint8),
            }
            if shard.labels.exist:
                datasets["labels"] = np.array(labels, shard.labels.values.dtype)
            for name, values in datasets.items():
                file.create_dataset(name, data=values, track_times=False)
            start = images.id.get_offset()
    return array("q", (start + offset for offset in offsets[:-1]))


FORMAT = Format(write, "shard-{:05d}.h5".format)
