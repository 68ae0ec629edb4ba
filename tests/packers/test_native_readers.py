"""Each format's own tools read our packs, with the right image under the right label."""

import importlib.util
import io
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import imgpack
from imgpack.images import stored_png
from imgpack.options import FORMATS
from tests.support import ROOT, encoded, lacking, picture, write_files

FFCV_MODES = [f"ffcv:{order}:{cache}" for order in ("SEQUENTIAL", "RANDOM") for cache in ("cached", "uncached")]
GROUPS = {
    "torch": ["webdataset", "wids", "timm", "lmdb", "h5py", "pyarrow", "datasets"],
    "nvidia.dali": ["dali_webdataset", "dali_tfrecord", "dali_caffe"],
    "tensorflow": ["tensorflow"],
    "ffcv": [*FFCV_MODES, "ffcv:QUASI_RANDOM:uncached"],
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """JPEGs and stored pixels side by side, with awkward names, and enough bytes for several beton pages.

    Each pack is then edited, so some of its shards are rewritten ones.
    """
    root = tmp_path_factory.mktemp("native")
    names = ["a.b.jpg", "a.c.jpg", "a.jpg", "sp ace é.jpg", "n" * 240 + ".jpg", "deep/er/x.JPG", "\udcff.jpg"]
    files = {f"{label}/{name}": None for label in ("cat", "dog", "owl") for name in names}
    files = {key: encoded(picture(seed, 640, 480, 60), quality=99, subsampling=0) for seed, key in enumerate(files)}
    stored = stored_png.encode
    files |= {f"{label}/a.png": stored(picture(seed, 640, 480)) for seed, label in enumerate(("cat", "owl"), 99)}
    write_files(root / "source", files)
    (root / "corrections.csv").write_text("file,label\ncat/a.jpg,ant\n")
    for name in FORMATS:
        imgpack.pack(root / "source", root / name, name, shard_size=None if name in ("lmdb", "beton") else "8MB")
        imgpack.edit(root / name, relabel=root / "corrections.csv", drop=["dog/a.jpg"])
    del files["dog/a.jpg"]
    assert (root / "beton/data.beton").stat().st_size > 2 * 2**23
    return root, [
        (data, 3 if key == "cat/a.jpg" else ("cat", "dog", "owl").index(key[:3])) for key, data in files.items()
    ]


def _pixels(image, fast=False):
    if fast and image.startswith(b"\xff\xd8"):  # FFCV decodes with libjpeg's fast, inexact transform
        image = simplejpeg.decode_jpeg(image, fastdct=True)
    return np.asarray(Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image)[::7, ::7]


@pytest.mark.slow
@pytest.mark.parametrize("library", GROUPS)
@pytest.mark.filterwarnings("ignore:.*hold files of the same names")
def test_native_readers(written, library, tmp_path):
    if importlib.util.find_spec(library) is None:
        lacking(f"{library}; FFCV builds once libopencv-dev and libturbojpeg0-dev are installed")
    root, files = written
    expected = [(_pixels(data, fast=library == "ffcv"), label) for data, label in files]
    script = ROOT / "tests/support/native_readers.py"
    subprocess.run([sys.executable, script, root, tmp_path / "out", *GROUPS[library]], check=True, timeout=300)
    results = pickle.loads((tmp_path / "out").read_bytes())
    assert list(results) == GROUPS[library]
    for reader, found in results.items():
        matched = [
            number
            for pixels, label in ((_pixels(image), label) for image, label in found)
            for number, (source, source_label) in enumerate(expected)
            if label == source_label and np.array_equal(pixels, source)
        ]
        assert (len(found), sorted(matched)) == (len(expected), list(range(len(expected)))), reader


def _run(*command):
    if shutil.which(command[0]) is None:
        lacking(f"{command[0]} (Debian: lmdb-utils, hdf5-tools)")
    return subprocess.run(command, check=True, capture_output=True).stdout


def test_tar(photos, packs):
    shard = next(packs["webdataset"].glob("*.tar"))
    stem = _run("tar", "-tf", shard).decode().split(".")[0]
    key = json.loads(_run("tar", "-xOf", shard, f"{stem}.json"))["key"]
    assert _run("tar", "-xOf", shard, f"{stem}.jpg") == (photos / key).read_bytes()
    assert int(_run("tar", "-xOf", shard, f"{stem}.cls")) == ["cat", "dog", "owl"].index(key[:3])


def test_mdb_stat(packs, tmp_path):
    assert b"Entries: 26" in _run("mdb_stat", shutil.copytree(packs["lmdb"], tmp_path / "pack"))


def test_h5dump(packs):
    assert b'"cat", "dog", "owl"' in _run("h5dump", "-d", "classes", next(packs["hdf5"].glob("*.h5")))
