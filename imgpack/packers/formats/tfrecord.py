"""TFRecord: Examples with the ImageNet scripts' keys but labels from 0, and DALI's index."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgpack.dataset.index import encode_key
from imgpack.fields import Array, BlobField, Captions, Field, Objects, blob_fields
from imgpack.images import Facts, extension, turn
from imgpack.layouts import tfrecord
from imgpack.packers.formats import Format, PackedSample, ShardInfo, StoredShard, expect

_EDGE_KEYS = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
_OBJECT_KEYS = {"labels": "class/label", "iscrowd": "is_crowd"}  # as the Object Detection API has them


def _format_of(data: bytes) -> bytes:
    return extension(data).replace("jpg", "jpeg").encode()


def _of_objects(objects: Objects, columns: dict[str, np.ndarray], facts: Facts) -> dict[str, tfrecord.Feature]:
    """The features for an image's objects. Coordinates run from 0 to 1."""
    edges = (columns["boxes"] / ((facts.width, facts.height) * 2)).clip(0, 1).T
    features: dict[str, tfrecord.Feature] = dict(zip(_EDGE_KEYS, edges, strict=True))
    features["class/text"] = [encode_key(objects.classes[label]) for label in columns["labels"]]
    features |= {_OBJECT_KEYS.get(name, name): columns[name] for name in ("labels", *objects.integers, *objects.floats)}
    if objects.keypoints:
        x, y, visibility = columns["keypoints"].transpose(2, 0, 1)
        features |= {"keypoint/x": x / facts.width, "keypoint/y": y / facts.height}
        features["keypoint/visibility"] = visibility.astype(np.int64)
    return {f"image/object/{name}": values for name, values in features.items()}


def _of_array(field: Array, content: bytes) -> dict[str, tfrecord.Feature]:
    """A list of floats holds float32 as it is. Other types are bytes, for `tf.io.decode_raw`."""
    values = field.stored(content)
    return {
        field.name: values if field.dtype == "float32" else content,
        f"{field.name}/shape": np.array(values.shape),
        f"{field.name}/dtype": field.dtype.encode(),
    }


def _of_field(field: Field, content: Any, facts: Facts) -> dict[str, tfrecord.Feature]:
    if isinstance(field, Array):
        return _of_array(field, content)
    if isinstance(field, Objects):
        return _of_objects(field, content, facts)
    if isinstance(field, Captions):
        key = "image/caption" if field.name == "caption" else f"image/{field.name}/text"
        return {key: [text.encode() for text in content]}
    key = tfrecord.blob_key(field.name)
    if isinstance(field, BlobField) and field.is_json:
        return {key: content}
    return {key: content, key.removesuffix("encoded") + "format": _format_of(content)}


def _features(sample: PackedSample, fields: Sequence[Field]) -> dict[str, tfrecord.Feature]:
    meta = sample.meta
    facts = sample.facts
    width, height = turn(facts.width, facts.height, facts.orientation)  # TensorFlow ignores EXIF
    features: dict[str, tfrecord.Feature] = {
        "image/filename": encode_key(meta.key),
        "image/format": _format_of(sample.data),
        "image/height": height,
        "image/width": width,
        tfrecord.META_KEY: sample.meta_json,
    }
    if meta.class_number is not None:
        features[tfrecord.LABEL_KEY] = meta.class_number
    elif meta.label is not None:
        features["image/target"] = np.asarray(meta.label, np.float64)
    if meta.class_name is not None:
        features["image/class/text"] = encode_key(meta.class_name)
    for field in fields:
        features |= _of_field(field, sample.contents[field.name], facts)
    return features


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets = array("q")
    at = 0
    keys = [
        field.name if isinstance(field, Array) else tfrecord.blob_key(field.name) for field in blob_fields(shard.fields)
    ]
    with path.open("wb", buffering=1 << 20) as file, path.with_suffix(".idx").open("w") as dali_index:
        for sample in samples:
            before, after, ends = tfrecord.frame(_features(sample, shard.fields), sample.data)
            size = file.write(before) + file.write(sample.data) + file.write(after)
            start = at + len(before)
            offsets.extend(sample.offsets_from([start + len(sample.data), *(start - ends[key] for key in keys)]))
            dali_index.write(f"{at} {size}\n")
            at += size
    return offsets


def read_back(shard: StoredShard) -> Iterator[bytes]:
    """A record's own checksums cover all its features."""
    dali_lines = []
    records = tfrecord.records(shard.file.read, shard.file.size)
    for sample, (start, payload) in zip(shard.samples, records, strict=True):
        expect(sum(sample.spans[0]) == start + len(payload), "place", sample.key)  # the image is the last feature
        size = tfrecord.HEADER_SIZE + len(payload) + tfrecord.FOOTER_SIZE
        dali_lines.append(b"%d %d\n" % (start - tfrecord.HEADER_SIZE, size))
        yield payload[tfrecord.feature_place(payload, tfrecord.META_KEY)]
    expect(shard.dali_index in (None, b"".join(dali_lines)), ".idx file")


FORMAT = Format(write, read_back, "shard-{:05d}.tfrecord".format)
