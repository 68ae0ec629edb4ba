"""TFRecord: Examples with the ImageNet scripts' keys but labels from 0, and DALI's index."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from imgpack.dataset.index import encode_key
from imgpack.images.decode import extension
from imgpack.layouts import tfrecord
from imgpack.packers.formats.base import Format, Record, ShardInfo


def _features(record: Record, classes: list[str]) -> dict[str, tfrecord.Feature]:
    width, height, orientation, _ = record.facts
    features: dict[str, tfrecord.Feature] = {
        "image/filename": encode_key(record.key),
        "image/format": extension(record.data).replace("jpg", "jpeg").encode(),
        # TensorFlow ignores EXIF, so these are the sizes before rotation.
        "image/height": width if orientation > 4 else height,
        "image/width": height if orientation > 4 else width,
        tfrecord.META_KEY: record.meta,
    }
    if record.class_number is not None:
        features[tfrecord.LABEL_KEY] = record.class_number
        if 0 <= record.class_number < len(classes):
            features["image/class/text"] = encode_key(classes[record.class_number])
    elif record.label is not None:
        features["image/target"] = np.atleast_1d(record.label).tolist()
    return features


def write(path: Path, records: Iterable[Record], shard: ShardInfo) -> Sequence[int]:
    offsets, at = array("q"), 0
    with path.open("wb", buffering=1 << 20) as file, path.with_suffix(".idx").open("w") as dali_index:
        for record in records:
            before, after = tfrecord.frame(_features(record, shard.classes), record.data)
            size = file.write(before) + file.write(record.data) + file.write(after)
            offsets.append(at + len(before))
            dali_index.write(f"{at} {size}\n")
            at += size
    return offsets


FORMAT = Format(write, "shard-{:05d}.tfrecord".format)
