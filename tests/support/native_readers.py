"""Reads a pack with its format's own tool, never imgpack: `python native_readers.py PACKS OUT READER...`.

Each reader yields (pixels or encoded bytes, label). They run apart from the tests, since some clash with torch.
"""

import pickle
import sys
from pathlib import Path

import numpy as np


def _names(pack, pattern):
    return sorted(map(str, pack.glob(pattern)))


def webdataset(packs):
    import webdataset as wds

    dataset = wds.WebDataset(_names(packs / "webdataset", "*.tar"), shardshuffle=False)
    return dataset.decode("rgb8").to_tuple("jpg;png", "cls")


def wids(packs):
    import wids

    dataset = wids.ShardListDataset(str(packs / "webdataset/wids.json"), localname=lambda url: url)
    return (
        (sample.get(".jpg") or sample[".png"], sample[".cls"])
        for sample in map(dataset.__getitem__, range(len(dataset)))
    )


def timm(packs):
    import timm.data

    return timm.data.create_dataset("wds/", root=str(packs / "webdataset"), split="train")


def _dali(read):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def graph():
        encoded, label = read(fn)
        return fn.decoders.image(encoded), label

    pipeline = graph()
    pipeline.build()
    for _ in range(pipeline.epoch_size("reader")):
        yield tuple(np.array(output[0]) for output in pipeline.run())


def dali_webdataset(packs):
    files = {"paths": _names(packs / "webdataset", "*.tar"), "index_paths": _names(packs / "webdataset", "*.idx")}
    found = _dali(lambda fn: fn.readers.webdataset(**files, ext=["jpg;png", "cls"], name="reader"))
    return ((image, int(label.tobytes())) for image, label in found)


def dali_tfrecord(packs):
    from nvidia.dali import tfrecord

    files = {"path": _names(packs / "tfrecord", "*.tfrecord"), "index_path": _names(packs / "tfrecord", "*.idx")}
    features = {
        "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    }
    return _dali(lambda fn: map(fn.readers.tfrecord(**files, features=features, name="reader").get, features))


def dali_caffe(packs):
    return _dali(lambda fn: fn.readers.caffe(path=str(packs / "lmdb"), name="reader"))


def tensorflow(packs):
    import tensorflow as tf

    kinds = {"image/encoded": tf.string, "image/class/label": tf.int64, "image/height": tf.int64}
    features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
    for record in tf.data.TFRecordDataset(_names(packs / "tfrecord", "*.tfrecord")):
        example = tf.io.parse_single_example(record, features)
        data = example["image/encoded"]
        image = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")  # it takes PNG, too
        assert image.shape[0] == example["image/height"]
        yield image.numpy(), example["image/class/label"].numpy()


def lmdb(packs):
    import lmdb
    from google.protobuf import empty_pb2, unknown_fields

    with lmdb.open(str(packs / "lmdb"), readonly=True, lock=False) as env, env.begin() as transaction:
        for _, value in transaction.cursor():
            fields = {f.field_number: f.data for f in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(value))}
            assert fields[7] == 1
            yield fields[4], fields[5]


def h5py(packs):
    import h5py

    for name in _names(packs / "hdf5", "*.h5"):
        with h5py.File(name) as file:
            offsets = file["offsets"][:]
            for i, label in enumerate(file["labels"]):
                assert file["names"][i].startswith(file["classes"][label].replace(b"ant", b"cat"))  # one is relabelled
                yield file["images"][offsets[i] : offsets[i + 1]].tobytes(), label


def pyarrow(packs):
    import pyarrow.parquet as pq

    rows = pq.read_table(_names(packs / "parquet", "*.parquet")).to_pylist()
    return ((row["image"]["bytes"], row["label"]) for row in rows)


def datasets(packs):
    import datasets

    dataset = datasets.Dataset.from_parquet(_names(packs / "parquet", "*.parquet"), cache_dir=str(packs / "cache"))
    assert dataset.features["label"].names == ["cat", "dog", "owl", "ant"]
    return ((row["image"], row["label"]) for row in dataset)


def _ffcv(packs, order, os_cache):
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    pipelines = {"image": [SimpleRGBImageDecoder()], "label": [IntDecoder()]}
    options = {"order": OrderOption[order], "os_cache": os_cache, "drop_last": False, "num_workers": 1}
    for images, labels in Loader(str(packs / "beton/data.beton"), 4, pipelines=pipelines, **options):
        yield from zip(images.copy(), labels.copy(), strict=True)


def main(packs, out, *readers):
    results = {}
    for name in readers:
        kind, *mode = name.split(":")
        found = _ffcv(Path(packs), mode[0], mode[1] == "cached") if kind == "ffcv" else globals()[kind](Path(packs))
        results[name] = [(x if isinstance(x, bytes) else np.array(x), int(np.ravel(label)[0])) for x, label in found]
    Path(out).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
