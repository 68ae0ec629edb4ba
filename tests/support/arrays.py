"""Samples with arrays of every type, and their packs as each format's own tool reads them.

`python arrays.py PACKS OUT READER...` saves, for each reader, a dict of arrays by key and by name.
"""

import io
import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64".split()  # noqa: SIM905
COUNT = 14


def arrays_of(number):
    """Random bits, so NaNs too. One of each type has a fixed shape, and a few vary in length and may be empty."""
    rng = np.random.default_rng(number)

    def made(dtype, *shape):
        kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
        bits = rng.integers(0, 2 if dtype == "bool" else 256, (*shape[:-1], shape[-1] * kind.itemsize), np.uint8)
        return bits.view(kind)

    arrays = {f"of_{dtype}": made(dtype, 2, 3) for dtype in TYPES}
    varying = {"tokens": made("int64", number % 4), "patches": made("float32", number % 3, 5)}
    return arrays | varying | {"codes": made("uint8", (number + 1) % 3, 2), "latent": made("float16", 4, 6, 6)}


def bits(array):
    """What must be the same. Formats hold bfloat16 as other 2-byte values."""
    if hasattr(array, "numpy") and hasattr(array, "detach"):
        import torch

        array = (array.view(torch.int16) if array.dtype == torch.bfloat16 else array).numpy()
    return array.shape, array.tobytes()


def _names(pack, pattern):
    return sorted(map(str, pack.glob(pattern)))


def webdataset(packs):
    import webdataset as wds

    for sample in wds.WebDataset(_names(packs / "webdataset", "*.tar"), shardshuffle=False).decode():
        yield sample["json"]["key"], {name[:-4]: value for name, value in sample.items() if name.endswith(".npy")}


def tensorflow(packs):
    import tensorflow as tf

    for record in tf.data.TFRecordDataset(_names(packs / "tfrecord", "*.tfrecord")):
        features, arrays = tf.train.Example.FromString(record.numpy()).features.feature, {}
        for name in arrays_of(0):
            dtype = tf.as_dtype(features[f"{name}/dtype"].bytes_list.value[0].decode())
            kind = tf.io.VarLenFeature(tf.float32 if dtype == tf.float32 else tf.string)
            values = tf.io.parse_single_example(record, {name: kind})[name].values
            values = values if dtype == tf.float32 else tf.io.decode_raw(values[0], _decodable(tf, dtype))
            arrays[name] = values.numpy().reshape(features[f"{name}/shape"].int64_list.value)
        yield features["image/filename"].bytes_list.value[0].decode(), arrays


def _decodable(tf, dtype):
    return {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype, dtype)


def datasets(packs):
    import datasets

    dataset = datasets.Dataset.from_parquet(_names(packs / "parquet", "*.parquet"), cache_dir=str(packs / "cache"))
    assert dataset.features["latent"].feature.feature.feature.dtype == "float16"
    table = dataset.with_format("arrow")[:]
    for row, meta in enumerate(table["imgpack"].to_pylist()):
        yield json.loads(meta)["key"], {name: _from_cell(table[name][row]) for name in arrays_of(0)}


def _from_cell(cell):
    if not hasattr(cell, "values"):
        return np.load(io.BytesIO(cell.as_py()))
    values, shape = cell.values, [len(cell.values)]
    while hasattr(values.type, "list_size"):
        shape.append(values.type.list_size)
        values = values.flatten()
    return values.to_numpy().reshape(shape)


def h5py(packs):
    import h5py

    def array(item, i):
        return (
            item[i] if isinstance(item, h5py.Dataset) else item["values"][item["offsets"][i] : item["offsets"][i + 1]]
        )

    for name in _names(packs / "hdf5", "*.h5"):
        with h5py.File(name) as file:
            for i, key in enumerate(file["names"]):
                yield key.decode(), {name: array(file[name], i) for name in arrays_of(0)}


def lmdb(packs):
    import lmdb
    from google.protobuf import empty_pb2, unknown_fields

    def parsed(message):
        return [(x.field_number, x.data) for x in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))]

    with lmdb.open(str(packs / "lmdb"), readonly=True, lock=False) as env, env.begin() as transaction:
        for datum in map(parsed, transaction.cursor().iternext(keys=False)):
            blobs = (dict(parsed(data)) for number, data in datum if number == 1001)
            yield json.loads(dict(datum)[1000])["key"], {x[1].decode(): np.load(io.BytesIO(x[2])) for x in blobs}


def ffcv(packs):
    """Its compiled pipelines have no float16, so they run as plain Python."""
    from ffcv.fields.decoders import BytesDecoder, NDArrayDecoder
    from ffcv.loader import Loader
    from ffcv.pipeline.compiler import Compiler

    Compiler.set_enabled(False)
    varying = ("tokens", "patches", "codes")
    pipelines = {name: [BytesDecoder() if name in varying else NDArrayDecoder()] for name in arrays_of(0)}
    options = {"drop_last": False, "num_workers": 1, "os_cache": True}
    for label, *values in Loader(str(packs / "beton/data.beton"), 1, pipelines=pipelines | {"image": None}, **options):
        arrays = {name: batch[0].copy() for name, batch in zip(pipelines, values, strict=True)}
        yield f"{int(label[0]):02d}", arrays | {name: np.load(io.BytesIO(arrays[name].tobytes())) for name in varying}


if __name__ == "__main__":
    packs, out, *readers = sys.argv[1:]
    Path(out).write_bytes(pickle.dumps({name: dict(globals()[name](Path(packs))) for name in readers}))
