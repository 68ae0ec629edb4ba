"""No option is ignored: on each kind of data, each one changes the outcome, or is named in an error or a warning.

A new option needs a value in its function's table, and a new kind of data a function in `kinds_of_data.py`.
"""

import inspect
import re
import shutil
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack import parallel
from imgpack.dataset import view_of
from imgpack.options import OpenOptions
from imgpack.tools.index import index
from tests.support import contents, files_of, shapes
from tests.support import kinds_of_data as kinds

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")]

# Values that must show if they are heeded. Some name what is not there, so that heeding them is an error.
OF_OPEN = {
    "labels": "absent.csv",
    "no_labels": True,
    "id_column": "absent",
    "label_column": "absent",
    "label_separator": "1",
    "label_type": ["name", "number"],
    "blank_label": 1,
    "decimal": ",",
    "encoding": "utf-32",
    "classes": "x,10,2",
    "class_map": [{"2": None}, {1: None}],
    "numeric_classes": True,
    "class_depth": 2,
    "image_key": "absent",
    "label_key": "absent",
    "label_base": 1,
    "annotations": "absent.json",
    "box_format": "xyxy",
    "drawn_on": ["stored", "upright"],
    "masks": "absent",
    "mask_colours": "absent.csv",
    "mask_channel": "alpha",
    "mask_threshold": 1,
    "pairs": "absent",
    "captions": "absent",
    "arrays": "absent",
    "drop_fields": "boxes",
    "pixels": "native",
    "bands": (0,),
    "nodata": 0,
    "index_dir": "index",
    "cache_dir": "cache",
    "cache_size": "1kB",
    "storage_options": {"timeout": 5},
    "max_pixels": 100,
    "verify": False,
}
OF_PACK = {
    "format": "hdf5",
    "shuffle": False,
    "seed": 1,
    "shard_size": "20kB",
    "short_side": 48,
    "max_side": 64,
    "encode": "lossless",
    "quality": 50,
    "rewrite_unusual": True,
    "value_range": (0, 4095),
    "background": "white",
    "seek_index": False,
    "split": (0.5, 0.5),
    "group_by": "absent",
    "group_duplicates": True,
    "on_error": "fail",
    "append": True,
    "overwrite": True,
    "part": "1/2",
    "dry_run": True,
    "workers": 3,
    "progress": True,
}
OF_EDIT = {
    "relabel": "absent.csv",
    "drop": "absent.txt",
    "add_columns": "absent.csv",
    "add_fields": {"latent": "absent.npy"},
    "part": "1/2",
    "dry_run": True,
    "progress": True,
} | {name: OF_OPEN[name] for name in OF_OPEN.keys() & inspect.signature(imgpack.edit).parameters}
OF_LOADER = {
    "batch_size": 2,
    "recipe": A.Recipe([A.Resize((8, 8))]),
    "fields": [[], ["absent"]],
    "shuffle": [True, "block"],
    "weights": "balanced",
    "sampler": range(3),
    "seed": 1,
    "drop_last": True,
    "pad": True,
    "rank": 1,
    "world_size": 2,
    "backend": "dali",
    "device": "meta",
    "output": "torch",
    "threads": 3,
    "prefetch": 17,
    "process": True,
    "cut": False,
    "dct_scaling": False,
    "on_error": "skip",
    "prepare": lambda batch: batch.fields.update(prepared=True),
    "layout": "NHWC",
    "fixed_shapes": True,
    "max_objects": 50,
    "images": False,
    "bands": (0,),
}
TESTED_ELSEWHERE = {"ray", "stream"}  # in tests/packers/test_ray.py, which has a cluster, and in test_streams.py


def outcome(run, options):
    """What came of it, or None if it was refused; and all that was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, error = run(options), ""
        except imgpack.ImgpackError as refusal:
            result, error = None, str(refusal)
    return result, " ".join([error, *(str(each.message) for each in caught)])


def ignored(run, values, base, is_already_so=lambda name, result: False):
    """The options that change nothing, and of which nothing is said. A list has values to try in turn."""
    plain, said = outcome(run, base)
    assert plain is not None, said

    def is_heeded(name, value):
        result, now_said = outcome(run, base | {name: value})
        mention = re.compile(name.replace("_", "[-_ ]"))
        return result != plain or len(mention.findall(now_said)) > len(mention.findall(said))

    tried = {name: each if isinstance(each, list) else [each] for name, each in values.items() if name not in base}
    idle = [name for name, each in tried.items() if not any(is_heeded(name, value) for value in each)]
    return [name for name in idle if not is_already_so(name, plain)]


def described(dataset):
    return {
        "classes": dataset.classes,
        "labels": None if dataset.labels is None else dataset.labels.dtype,
        "samples": contents(dataset),
        "fields": shapes.fields_of(dataset),
        "pixels": [sample.decode().tobytes() for sample in dataset.read(range(len(dataset))[:1])],
    }


@pytest.fixture(scope="module", params=kinds.KINDS)
def kind(request, tmp_path_factory):
    return kinds.KINDS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def packed(kind, tmp_path_factory):
    source, options = kind
    folder = tmp_path_factory.mktemp("packed")
    imgpack.pack(source, folder, **options)
    return folder / "train" if (folder / "train").exists() else folder


@pytest.mark.parametrize(
    ("function", "values"),
    [(imgpack.open, OF_OPEN), (imgpack.pack, OF_PACK | OF_OPEN), (imgpack.edit, OF_EDIT), (imgpack.Loader, OF_LOADER)],
)
def test_every_option_is_tried(function, values):
    parameters = inspect.signature(function).parameters.values()
    assert {each.name for each in parameters if each.default is not each.empty} - TESTED_ELSEWHERE == values.keys()


def test_open_heeds_every_option(kind, tmp_path, monkeypatch):
    source, base = kind
    monkeypatch.chdir(tmp_path)
    if isinstance(source, Path) and not (source / "imgpack.json").exists():
        index(str(source), OpenOptions(**base, index_dir="index"), progress=False)

    def run(options):
        dataset = imgpack.open(source, **options)
        found, used = described(dataset), view_of(dataset).source
        has_checksums = used.column("crc") is not None
        return found | {
            "checksums": has_checksums,
            "verifies": has_checksums and used.verify,
            "cache": bool(used.cache),
        }

    def is_already_so(name, plain):
        return (name == "no_labels" and plain["labels"] is None) or (name == "verify" and not plain["checksums"])

    assert ignored(run, OF_OPEN, base, is_already_so) == []


def test_pack_heeds_every_option(kind, tmp_path, capsys, monkeypatch):
    source, base = kind
    pools = set()
    monkeypatch.setattr(parallel, "ThreadPoolExecutor", lambda *how: pools.add(how) or ThreadPoolExecutor(*how))

    def run(options):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        pools.clear()
        imgpack.pack(source, folder, **options)
        if options.keys() & {"append", "overwrite"}:  # without them, packing there again is refused
            return imgpack.pack(source, folder, **options).count
        files = {name: content for name, content in files_of(folder).items() if not name.endswith("imgpack.json")}
        return files, set(pools), "Packing" in capsys.readouterr().err

    is_sound = isinstance(source, imgpack.Dataset) or Path(str(source), "imgpack.json").exists()
    assert ignored(run, OF_PACK, base, lambda name, plain: name == "on_error" and is_sound) == []


def test_edit_heeds_every_option(packed, tmp_path, capsys):
    def run(options):
        copy = shutil.copytree(packed, Path(tempfile.mkdtemp(dir=tmp_path), "pack"))
        imgpack.edit(copy, **options)
        return described(imgpack.open(copy)), "Rewriting" in capsys.readouterr().err

    assert ignored(run, OF_EDIT | {"drop": ["absent"]}, {"drop": [imgpack.open(packed)[-1].key]}) == []


def test_the_loader_heeds_every_option(packed):
    dataset = imgpack.open(packed)
    recipe = A.Recipe([A.RandomResizedCrop(16)])

    def run(options):
        loader = imgpack.Loader(dataset, **{"batch_size": 4, "recipe": recipe, "output": "numpy", **options})
        maker = loader._maker
        how = maker.spec.options, maker.spec.prefetch, maker.spec.backend, maker.options.process, maker.options.on_error
        if options.keys() & {"backend", "process"}:  # these take seconds to start
            return how
        return how, [(type(x.images), np.asarray(x.images).tobytes(), x.keys, list(x.fields)) for x in loader]

    assert ignored(run, OF_LOADER, {}) == ["pad"]  # which evens out the ranks, and so needs several
    assert ignored(run, {"pad": True}, {"rank": 3, "world_size": 4}) == []
