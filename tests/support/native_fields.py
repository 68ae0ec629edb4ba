"""Reads a pack's fields with its format's own tool, never imgpack: `python native_fields.py PACKS OUT READER...`.

Each reader yields a sample's boxes in pixels, its labels, its mask's and pair's pixels, and its captions.
"""

import io
import json
import pickle
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def _names(pack, pattern):
    return sorted(map(str, pack.glob(pattern)))


def _pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def webdataset(packs):
    import webdataset as wds

    for sample in wds.WebDataset(_names(packs / "webdataset", "*.tar"), shardshuffle=False).decode():
        objects = sample["json"]["objects"]
        assert len(sample["masks.json"]) == len(objects["boxes"])
        pictures = map(_pixels, (sample["mask.png"], sample["pair.png"]))
        yield objects["boxes"], objects["labels"], *pictures, sample["txt"].split("\n")


def tensorflow(packs):
    import tensorflow as tf

    edges = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
    texts = ["image/object/class/text", "image/caption", "image/segmentation/class/encoded", "image/pair/encoded"]
    kinds = dict.fromkeys(edges, tf.float32) | dict.fromkeys(texts, tf.string)
    kinds |= dict.fromkeys(["image/object/class/label", "image/width", "image/height"], tf.int64)
    for record in tf.data.TFRecordDataset(_names(packs / "tfrecord", "*.tfrecord")):
        example = tf.io.parse_single_example(record, {name: tf.io.VarLenFeature(x) for name, x in kinds.items()})
        found = {name: value.values.numpy() for name, value in example.items()}
        size, labels = [found["image/width"][0], found["image/height"][0]], found["image/object/class/label"]
        assert found[texts[0]].tolist() == [(b"red", b"green", b"blue")[label] for label in labels]
        mask, pair = (tf.io.decode_png(found[name][0]).numpy() for name in texts[2:])
        boxes = np.column_stack([found[edge] for edge in edges]) * (size * 2)
        yield boxes, labels, mask[..., 0], pair, [text.decode() for text in found["image/caption"]]


def datasets(packs):
    import datasets

    dataset = datasets.Dataset.from_parquet(_names(packs / "parquet", "*.parquet"), cache_dir=str(packs / "cache"))
    assert dataset.features["objects"]["category"].feature.names == ["red", "green", "blue"]
    for row in dataset:
        boxes = [[x, y, x + width, y + height] for x, y, width, height in row["objects"]["bbox"]]
        yield (
            boxes,
            row["objects"]["category"],
            np.asarray(row["mask"]),
            np.asarray(row["pair"]),
            row["text"].split("\n"),
        )


def h5py(packs):
    import h5py

    def part(group, name, i):
        return group[name][group["offsets"][i] : group["offsets"][i + 1]]

    for name in _names(packs / "hdf5", "*.h5"):
        with h5py.File(name) as file:
            for i in range(len(file["names"])):
                pictures = [_pixels(part(file[field], "bytes", i).tobytes()) for field in ("mask", "pair")]
                captions = [text.decode() for text in part(file["caption"], "text", i)]
                yield part(file["objects"], "boxes", i), part(file["objects"], "labels", i), *pictures, captions


def lmdb(packs):
    import lmdb
    from google.protobuf import empty_pb2, unknown_fields

    def parsed(message):
        return [(x.field_number, x.data) for x in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))]

    with lmdb.open(str(packs / "lmdb"), readonly=True, lock=False) as env, env.begin() as transaction:
        for datum in map(parsed, transaction.cursor().iternext(keys=False)):
            blobs = {blob[1]: blob[2] for blob in (dict(parsed(data)) for number, data in datum if number == 1001)}
            meta = json.loads(dict(datum)[1000])
            pictures = map(_pixels, (blobs[b"mask"], blobs[b"pair"]))
            yield meta["objects"]["boxes"], meta["objects"]["labels"], *pictures, meta["caption"]


def ffcv(packs):
    from ffcv.fields import JSONField
    from ffcv.fields.decoders import BytesDecoder
    from ffcv.loader import Loader

    pipelines = {name: [BytesDecoder()] for name in ("objects", "masks", "mask", "pair", "caption")}
    pipelines |= {"image": None, "depth": None}  # FFCV's plain decoder needs images of one size
    options = {"drop_last": False, "num_workers": 1, "os_cache": False}
    for batch in Loader(str(packs / "beton/data.beton"), 4, pipelines=pipelines, **options):
        for objects, outlines, mask, pair, captions in zip(*batch, strict=True):
            objects, outlines, captions = map(JSONField.unpack, (objects, outlines, captions))
            assert len(outlines) == len(objects["boxes"])
            yield objects["boxes"], objects["labels"], _pixels(mask.tobytes()), _pixels(pair.tobytes()), captions


def dali(packs):
    """Its readers still find the images, and pass over the rest."""
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def graph():
        files = {"paths": _names(packs / "webdataset", "*.tar"), "index_paths": _names(packs / "webdataset", "*.idx")}
        members = fn.readers.webdataset(**files, ext=["json", "mask.png", "pair.png", "txt"], name="reader")
        return *members, fn.decoders.image(fn.readers.caffe(path=str(packs / "lmdb"), label_available=False))

    pipeline = graph()
    pipeline.build()
    for _ in range(pipeline.epoch_size("reader")):
        meta, mask, pair, text, image = (np.array(output[0]) for output in pipeline.run())
        objects, pictures = json.loads(meta.tobytes())["objects"], [_pixels(x.tobytes()) for x in (mask, pair)]
        assert image.shape[:2] == pictures[0].shape
        yield objects["boxes"], objects["labels"], *pictures, text.tobytes().decode().split("\n")


if __name__ == "__main__":
    packs, out, *readers = sys.argv[1:]
    Path(out).write_bytes(pickle.dumps({name: list(globals()[name](Path(packs))) for name in readers}))
