"""Pictures in their own bands and numbers, and their packs as each format's own tool reads them.

`python native.py PACKS OUT READER...` saves, for each reader, a list of the pictures' values.
"""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
import tifffile

TYPES = ("uint8", "uint16", "int16", "float32")


def scene(seed, count=5, width=56, height=40, dtype="uint16"):
    """Height x width x bands, over most of the type's range."""
    rng = np.random.default_rng(seed)
    if dtype == "float32":
        return rng.normal(0, 300, (height, width, count)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, (height, width, count), dtype)


def write_tiff(path, pixels, nodata=None, planar=False, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels.ndim == 3 and pixels.shape[2] > 1:
        settings["planarconfig"] = "separate" if planar else "contig"
        pixels = pixels.transpose(2, 0, 1) if planar else pixels
    tags = [] if nodata is None else [(42113, "s", 0, str(nodata), True)]
    settings.setdefault("photometric", "minisblack")
    tifffile.imwrite(path, np.squeeze(pixels), extratags=[*tags, *settings.pop("extratags", ())], **settings)
    return path


def write_scenes(folder, count=6, **form):
    """Returns their pixels, in the dataset's order."""
    scenes = [scene(number, **form) for number in range(count)]
    for number, pixels in enumerate(scenes):
        write_tiff(folder / f"{'ab'[2 * number // count]}/{number}.tif", pixels, compression="zlib")
    return scenes


def _values(data):
    with tifffile.TiffFile(io.BytesIO(bytes(data))) as file:
        page = file.pages.first
        return np.moveaxis(page.asarray(), page.axes.index("S"), -1)


def _names(pack, pattern):
    return sorted(map(str, pack.glob(pattern)))


def webdataset(packs):
    import webdataset as wds

    return [sample["tiff"] for sample in wds.WebDataset(_names(packs / "webdataset", "*.tar"), shardshuffle=False)]


def tensorflow(packs):
    import tensorflow as tf

    kinds = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
    records = tf.data.TFRecordDataset(_names(packs / "tfrecord", "*.tfrecord"))
    return [tf.io.parse_single_example(record, kinds)["image/encoded"].numpy() for record in records]


def datasets(packs):
    import datasets

    dataset = datasets.Dataset.from_parquet(_names(packs / "parquet", "*.parquet"), cache_dir=str(packs / "cache"))
    return [row["image"]["bytes"] for row in dataset]


def h5py(packs):
    import h5py

    with h5py.File(packs / "hdf5/shard-00000.h5") as file:
        return np.split(file["images"][()], file["offsets"][1:-1])


def lmdb(packs):
    import lmdb
    from google.protobuf import empty_pb2, unknown_fields

    with lmdb.open(str(packs / "lmdb"), readonly=True, lock=False) as env, env.begin() as transaction:
        datums = map(empty_pb2.Empty.FromString, transaction.cursor().iternext(keys=False))
        return [x.data for datum in datums for x in unknown_fields.UnknownFieldSet(datum) if x.field_number == 4]


def ffcv(packs):
    from ffcv.fields.decoders import BytesDecoder
    from ffcv.loader import Loader

    loader = Loader(str(packs / "beton/data.beton"), 1, num_workers=1, pipelines={"image": [BytesDecoder()]})
    return [images[0].tobytes() for images, _ in loader]


if __name__ == "__main__":
    packs, out, *readers = sys.argv[1:]
    Path(out).write_bytes(pickle.dumps({name: list(map(_values, globals()[name](Path(packs)))) for name in readers}))
