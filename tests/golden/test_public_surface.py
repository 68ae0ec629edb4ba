"""Every name, parameter and flag that commit 092b0a6 offered is still there. More may be added."""

import json
from pathlib import Path

import pytest
import torch

import imgpack
from imgpack import augment, bench
from tests.golden import observe

GOLDEN = Path(__file__).with_name("v1")
NAMES, FLAGS = (json.loads((GOLDEN / f"{name}.json").read_bytes()) for name in ("names", "flags"))

# That release took these through **options, so its signatures do not list them. The values are its defaults.
OPEN = dict.fromkeys(["labels", "id_column", "label_column", "label_separator", "classes", "image_key", "label_key"])
OPEN |= dict.fromkeys(["label_base", "index_dir", "cache_dir", "storage_options"])
OPEN |= {"numeric_classes": False, "cache_size": "50GB", "max_pixels": 178_956_970, "verify": True}
PACK = dict.fromkeys(["shard_size", "short_side", "max_side", "split", "on_error", "part", "ray", "workers"])
PACK |= dict.fromkeys(["rewrite_unusual", "append", "overwrite", "dry_run"], False)
PACK |= {"shuffle": True, "seed": 0, "encode": "keep", "quality": 90, "seek_index": True, "progress": None}
BENCH = dict.fromkeys(["size", "model", "step_ms", "device", "cache", "samples", "minutes", "scratch"])
BENCH |= {"recipe": "few", "batch_size": 32, "delay_ms": 30.0, "formats": ["lmdb"], "only": (), "loaders": {}}
BENCH |= {"studies": (), "full": False, "repeats": 3, "seconds": 0.5, "case_timeout": 120.0, "progress": False}
PRESET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "dtype": "float32", "channels_last": False}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_keeps_its_parameters_with_their_places_and_defaults(name):
    now = observe.parameters(observe.public_objects()[name])
    assert observe.broken_parameters(NAMES[name], now) == []
    assert [new for new in now.keys() - NAMES[name].keys() if "_empty" in now[new][1]] == []


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags(name):
    assert set(FLAGS[name]) - set(observe.command_line()[name]) == set()


def test_keywords_are_taken_and_keep_their_defaults(tmp_path):
    photos = GOLDEN / "photos"
    assert observe.samples(imgpack.open(photos, **OPEN)) == observe.samples(imgpack.open(photos))
    imgpack.pack(photos, tmp_path / "given", **OPEN, **PACK)
    imgpack.pack(photos, tmp_path / "default")
    assert (tmp_path / "given/imgpack.json").read_bytes() == (tmp_path / "default/imgpack.json").read_bytes()
    for preset in (augment.training, augment.evaluation, augment.heavy):
        assert preset(32, **PRESET) == preset(32)
    with pytest.raises(imgpack.ImgpackError, match="no such file"):  # and so past the keywords
        bench.run(tmp_path / "absent", tmp_path / "report", **OPEN, **BENCH)


def test_results_keep_their_attributes(tmp_path):
    summary = imgpack.pack(GOLDEN / "photos", tmp_path)
    dataset = imgpack.open(tmp_path)
    loader = observe.loader(dataset)
    attributes = [
        (summary, "path format count classes size rejected skipped rewritten unusual seconds splits earlier"),
        (summary, "resumed waiting_for"),
        (dataset[0], "key data label extras"),
        (dataset.to_torch(), "classes targets transform dataset"),
        (loader, "dataset batch_size skipped"),
        (next(iter(loader)), "images labels indices valid keys extras"),
        (augment.training(8), "steps dtype channels_last"),
        (bench.Job, "transform"),
    ]
    assert [name for thing, names in attributes for name in names.split() if not hasattr(thing, name)] == []
    assert {"folder", "packs", "recipe", "batch_size", "workers", "device"} <= bench.Job.__annotations__.keys()
    assert dataset.table.column_names[:4] == ["key", "label", "size", "extras"]
    assert all(issubclass(error, imgpack.ImgpackError) for error in (imgpack.DamagedError, imgpack.ImageError))


@pytest.mark.parametrize("keywords", [None, "images labels indices valid dataset", "images labels indices valid view"])
def test_a_batch_can_be_made_by_hand(keywords):
    dataset = imgpack.open(GOLDEN / "photos").subset([2, 1, 0])
    values = torch.zeros(2, 3, 4, 4), torch.tensor([7, 8]), torch.tensor([2, 0]), torch.ones(2, dtype=bool), dataset
    batch = imgpack.Batch(**dict(zip(keywords.split(), values, strict=True))) if keywords else imgpack.Batch(*values)
    images, labels = moved = batch.to("meta")
    assert images.is_meta and labels.is_meta and moved.valid.is_meta and batch[0] is values[0]
    assert moved.keys == batch.keys == [dataset[2].key, dataset[0].key]
    assert batch.extras == {}


def test_a_batch_made_by_hand_has_the_extra_columns(tmp_path):
    keys = imgpack.open(GOLDEN / "photos").table["key"].to_pylist()
    (tmp_path / "table.csv").write_text("file,label,note\n" + "".join(f"{key},a,of {key}\n" for key in keys))
    dataset = imgpack.open(GOLDEN / "photos", labels=tmp_path / "table.csv", label_column="label")
    batch = imgpack.Batch(None, None, [1, 0], None, dataset)
    assert batch.extras == {"note": [f"of {dataset[1].key}", f"of {dataset[0].key}"]}
