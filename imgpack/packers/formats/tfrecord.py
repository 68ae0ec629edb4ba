"""TFRecord: Examples with the ImageNet scripts' keys but labels from 0, and DALI's index."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from imgpack.dataset.index import encode_key
from imgpack.images import extension, turn
from imgpack.layouts import tfrecord
from imgpack.packers.formats import Format, PackedSample, ShardInfo


def _features(sample: PackedSample) -> dict[str, tfrecord.Feature]:
    meta, facts = sample.meta, sample.facts
    width, height = turn(facts.width, facts.height, facts.orientation)  # TensorFlow ignores EXIF
    features: dict[str, tfrecord.Feature] = {
        "image/filename": encode_key(meta.key),
        "image/format": extension(sample.data).replace("jpg", "jpeg").encode(),
        "image/height": height,
        "image/width": width,
        tfrecord.META_KEY: sample.meta_json,
    }
    if meta.class_number is not None:
        features[tfrecord.LABEL_KEY] = meta.class_number
    elif meta.label is not None:
        features["image/target"] = np.atleast_1d(meta.label).tolist()
    if meta.class_name is not None:
        features["image/class/text"] = encode_key(meta.class_name)
    return features


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets, at = array("q"), 0
    with path.open("wb", buffering=1 << 20) as file, path.with_suffix(".idx").open("w") as dali_index:
        for sample in samples:
            before, after = tfrecord.frame(_features(sample), sample.data)
            size = file.write(before) + file.write(sample.data) + file.write(after)
            offsets.append(at + len(before))
            dali_index.write(f"{at} {size}\n")
            at += size
    return offsets


FORMAT = Format(write, "shard-{:05d}.tfrecord".format)
