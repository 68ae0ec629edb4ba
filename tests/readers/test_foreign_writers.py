"""Files written by the real FFCV, TensorFlow, webdataset and datasets open with the right pixels."""

import importlib.util

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack.dataset import view_of
from tests.support import error_between, lacking, peer, python
from tests.support.foreign import LABELS, PIXELS, PNGS, check

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

LOAD = "import sys, os, numpy as np; os.chdir(sys.argv[1]); pixels, labels = np.load('in.npz').values()\n"
TENSORFLOW = """
import tensorflow as tf
from tensorflow.train import BytesList, Example, Feature, Features, FloatList, Int64List
for kind in ("", "GZIP", "ZLIB"):
    with tf.io.TFRecordWriter(f"shard{kind}", kind) as writer:
        for n, (image, label) in enumerate(zip(pixels, labels)):
            writer.write(Example(features=Features(feature={
                "image/encoded": Feature(bytes_list=BytesList(value=[tf.io.encode_png(image).numpy()])),
                "image/filename": Feature(bytes_list=BytesList(value=[b"%d.png" % n])),
                "image/class/label": Feature(int64_list=Int64List(value=[label])),
                "image/object/bbox/label": Feature(int64_list=Int64List(value=[-n, 300])),
                "image/object/bbox/xmin": Feature(float_list=FloatList(value=[0.5, 0.25])),
                "nothing": Feature(),
            })).SerializeToString())
"""
FFCV = """
from ffcv.fields import FloatField, IntField, JSONField, NDArrayField, RGBImageField
from ffcv.writer import DatasetWriter
rows = [(int(y), x, n / 2, {"n": n}, np.float32([n, 1])) for n, (x, y) in enumerate(zip(pixels, labels))]
for mode in ("raw", "jpg"):
    fields = {"label": IntField(), "image": RGBImageField(mode, jpeg_quality=100), "weight": FloatField(),
              "note": JSONField(), "vector": NDArrayField(np.dtype("float32"), (2,))}
    DatasetWriter(f"{mode}.beton", fields, page_size=1 << 21, num_workers=2).from_indexed_dataset(rows, chunksize=5)
"""


def run_writer(module, code, folder):
    if importlib.util.find_spec(module) is None:
        lacking(module)
    np.savez(folder / "in.npz", PIXELS, LABELS)
    python(LOAD + code, folder)


@pytest.mark.slow
def test_tensorflow(tmp_path):
    run_writer("tensorflow", TENSORFLOW, tmp_path)
    for kind in ("", "GZIP", "ZLIB"):
        sample = check(imgpack.open(tmp_path / f"shard{kind}"))[3]
        assert sample.key == "3.png"
        assert sample.extras == {"image/object/bbox/label": [-3, 300], "image/object/bbox/xmin": [0.5, 0.25]}


@pytest.mark.slow
def test_ffcv(tmp_path):
    run_writer("ffcv", FFCV, tmp_path)
    with pytest.warns(imgpack.ImgpackWarning, match="'vector' are left out"):
        assert check(imgpack.open(tmp_path / "raw.beton"))[3].extras == {"weight": 1.5, "note": {"n": 3}}
    check(imgpack.open(tmp_path / "raw.beton", label_key="vector"), labels=[[n, 1] for n in range(12)])
    jpegs = imgpack.open(tmp_path / "jpg.beton", image_key="image")
    assert jpegs.labels.tolist() == LABELS
    errors = np.array([[error_between(sample.decode(), pixels) for pixels in PIXELS] for sample in jpegs])
    assert errors.diagonal().max() < 16 and errors.argmin(axis=1).tolist() == list(range(12))


def test_webdataset(tmp_path):
    with peer("webdataset").ShardWriter(str(tmp_path / "s-%03d.tar"), maxcount=5, verbose=0) as writer:
        for n, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
            writer.write({"__key__": f"c{label}/{n}", "png": pixels, "cls": label, "txt": "hi", "json": {"n": n}})
    assert check(imgpack.open(tmp_path / "s-{000..002}.tar"))[7].extras == {"txt": "hi", "n": 7}


def test_datasets(tmp_path):
    datasets = peer("datasets")
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=list("wxyz"))})
    images = [{"bytes": PNGS[0], "path": "first.png"}, *map(Image.fromarray, PIXELS[1:])]
    table = datasets.Dataset.from_dict({"image": images, "label": LABELS}, features)
    table.to_parquet(tmp_path / "data/train-00000-of-00001.parquet", batch_size=5)
    dataset = check(imgpack.open(tmp_path))
    assert (dataset.classes, dataset[0].key, view_of(dataset).source.spool.size) == (list("wxyz"), "first.png", 0)
