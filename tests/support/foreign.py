"""The same twelve pictures as other tools write them."""

import atexit
import functools
import importlib.util
import io
import pickle
import subprocess
import sys
import tarfile

import h5py
import lmdb
import numpy as np

from imgpack.layouts.protobuf import bytes_field, number_field
from tests.support import encoded, lacking, picture

PIXELS = np.stack([picture(seed, 24, 20) for seed in range(12)])
PNGS = [encoded(pixels, "PNG") for pixels in PIXELS]
LABELS = [2, 0, 1, 1, 0, 2, 2, 1, 0, 0, 1, 2]


def check(dataset, pixels=PIXELS, labels=LABELS):
    assert np.array_equal([sample.decode() for sample in dataset], pixels)
    assert (None if dataset.labels is None else dataset.labels.tolist()) == labels
    return dataset


def write_tar(path, members, mode="w", **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **settings) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def shard_members(rows=range(12), prefix=""):
    return [m for i in rows for m in ((f"{prefix}{i}.png", PNGS[i]), (f"{prefix}{i}.cls", b"%d\n" % LABELS[i]))]


TENSORFLOW_WRITER = """
import pickle, sys
import tensorflow as tf
from tensorflow.train import BytesList, Example, Feature, Features, FloatList, Int64List

def feature(value):
    if isinstance(value, bytes):
        return Feature(bytes_list=BytesList(value=[value]))
    if isinstance(value, int):
        return Feature(int64_list=Int64List(value=[value]))
    if all(isinstance(each, int) for each in value):
        return Feature(int64_list=Int64List(value=value))
    return Feature(float_list=FloatList(value=value))

while sys.stdin.buffer.peek(1):
    path, rows = pickle.load(sys.stdin.buffer)
    with tf.io.TFRecordWriter(path) as writer:
        for row in rows:
            features = Features(feature={name: feature(value) for name, value in row.items()})
            writer.write(Example(features=features).SerializeToString(deterministic=True))
    print(flush=True)
"""


@functools.cache
def _tensorflow():
    """In a process of its own, since it clashes with torch; and only one, since it is slow to start."""
    if importlib.util.find_spec("tensorflow") is None:
        lacking("tensorflow")
    writer = subprocess.Popen([sys.executable, "-c", TENSORFLOW_WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(writer.communicate)
    return writer


def write_examples(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = _tensorflow()
    pickle.dump((str(path), rows), writer.stdin)
    writer.stdin.flush()
    assert writer.stdout.readline(), "TensorFlow failed; its error is on standard error"
    return path


def examples(labels=LABELS, **more):
    return [
        {"image/encoded": png, "image/class/label": label, **more} for png, label in zip(PNGS, labels, strict=False)
    ]


def write_h5(path, datasets, **settings):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **(settings if np.ndim(values) > 2 else {}))
    return path


def write_lmdb(path, entries, subdir=True):
    with lmdb.open(str(path), subdir=subdir) as env, env.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode(), value)
    return path


def raw_datum(pixels, label):
    planes = pixels.transpose(2, 0, 1)[::-1]
    numbers = b"".join(number_field(number, side) for number, side in enumerate(planes.shape, 1))
    return numbers + bytes_field(4, planes.tobytes()) + number_field(5, label)
