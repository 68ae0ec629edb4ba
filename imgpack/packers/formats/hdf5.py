"""HDF5: `images` holds all bytes end to end, and image i is images[offsets[i] : offsets[i + 1]]."""

import tempfile
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from imgpack.dataset.index import key_text
from imgpack.packers.formats.base import Format, Record, ShardInfo, to_json

_PIECE = 4 << 20


def write(path: Path, records: Iterable[Record], shard: ShardInfo) -> Sequence[int]:
    offsets, names, labels, meta = array("q", [0]), [], [], bytearray(to_json({"classes": shard.classes}) + b"\n")
    # Only a contiguous dataset can be read by offset, and its size must be known first: hence the spool.
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for record in records:
            offsets.append(offsets[-1] + spool.write(record.data))
            names.append(key_text(record.key))
            labels.append(record.label)
            meta += record.meta + b"\n"
        spool.seek(0)
        with h5py.File(path, "w", locking=False) as file:
            images = file.create_dataset("images", (offsets[-1],), np.uint8, track_times=False)
            for at in range(0, offsets[-1], _PIECE):
                images[at : at + _PIECE] = np.frombuffer(spool.read(_PIECE), np.uint8)
            datasets = {
                "offsets": np.array(offsets),
                "names": np.array(names, h5py.string_dtype()),
                "classes": np.array([key_text(name) for name in shard.classes], h5py.string_dtype()),
                "imgpack": np.frombuffer(meta, np.uint8),
            }
            if shard.no_labels is not None:
                datasets["labels"] = np.array(labels, shard.no_labels.dtype)
            for name, values in datasets.items():
                file.create_dataset(name, data=values, track_times=False)
            start = images.id.get_offset()
    return array("q", (start + offset for offset in offsets[:-1]))


FORMAT = Format(write, "shard-{:05d}.h5".format)
