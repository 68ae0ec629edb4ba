"""Data with fields: which recipe and fields are compared, and that every loader delivers them."""

import dataclasses
import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest

import imgpack
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import LOADERS, built_in, refusal
from imgpack.bench.measuring.corpus import draw
from imgpack.bench.measuring.packs import pack
from imgpack.bench.options import BenchOptions
from imgpack.dataset import view_of
from imgpack.errors import OptionError
from tests.support import files_of, lacking, peer, shapes
from tests.support.servers import loopback_only

COUNT = 8
FIELDS = ["boxes", "labels", "masks", "mask", "caption"]
STORAGES = {name: LOADERS[name].storages[0] for name in ("py-lmdb", "h5py", "pyarrow", "webdataset")}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    return root / "images", shapes.write(root, COUNT)


def suited(source, opened=("annotations", "masks", "pairs", "captions"), **given):
    images, options = source
    dataset = imgpack.open(images, **{name: options[name] for name in opened}, no_labels=True)
    return view_of(dataset), BenchOptions(**given).suited_to(view_of(dataset), given)


@pytest.fixture(scope="module")
def job(source, tmp_path_factory):
    view, options = suited(source, fields=FIELDS, samples=COUNT)
    corpus = draw(view, tmp_path_factory.mktemp("scratch"), options)
    for format in STORAGES.values():
        assert "error" not in pack(corpus, format, format)
    packs = {format: str(corpus.scratch / format) for format in STORAGES.values()}
    place = {"folder": str(corpus.scratch / "folder"), "packs": packs, "storage": "folder", "opening": corpus.opening}
    work = {"recipe": options.recipe_at(128), "fields": FIELDS, "labels": corpus.labels, "stage": "load"}
    return Assignment(batch_size=4, workers=0, device="cpu", **place, **work)


@pytest.mark.parametrize(
    ("opened", "given", "recipe", "size", "batch_size"),
    [
        (["annotations", "masks"], {}, "detection", 640, 16),
        (["masks"], {}, "segmentation", 512, 16),
        (["annotations", "masks"], {"fields": ["mask"], "batch_size": 32}, "segmentation", 512, 32),
        (["captions"], {}, "few", 224, 32),
        (["annotations"], {"recipe": "few"}, "few", 224, 32),
    ],
)
def test_the_defaults_fit_the_fields(source, opened, given, recipe, size, batch_size):
    _, options = suited(source, opened, **given)
    assert (options.recipe, options.usual_size, options.batch_size) == (recipe, size, batch_size)


def test_fields_that_the_recipe_cannot_carry_are_left_out(source):
    assert "caption" in suited(source)[1].fields
    assert not {"caption", "keypoints", "pair", "masks"} & {*suited(source, recipe="yolo")[1].fields}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fields": ["boxes", "labels", "keypoints"]}, "not set up to load keypoints"),
        ({"fields": ["masks"]}, "Add both"),
        ({"fields": ["heights"]}, "no field 'heights'"),
        ({"fields": ["mask"], "recipe": "yolo"}, "yolo is compared on boxes"),
        ({"fields": ["boxes", "labels", "caption"], "recipe": "yolo"}, "yolo cannot carry caption"),
    ],
)
def test_fields_that_cannot_be_compared_are_refused(source, given, message):
    with pytest.raises(OptionError, match=message):
        suited(source, **given)


def channel_in(image, box):
    """The strongest at the middle of the box, which is its class; or None for a sliver."""
    left, top, right, bottom = box
    if min(right - left, bottom - top) >= 6:
        return int(image[:, int((top + bottom) / 2), int((left + right) / 2)].argmax())


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torchvision", "albumentations"])
@pytest.mark.parametrize("name", [None, *STORAGES])
def test_boxes_and_masks_lie_on_their_objects(job, library, name):
    peer(library)
    job = dataclasses.replace(job, storage=STORAGES.get(name, "folder"), library=library)
    captions, checked = [], 0
    for images, _, fields in built_in(name or library)(job).loader:
        assert images.shape[1:] == (3, 128, 128) and images.min() < -2  # normalised
        for image, boxes, labels, masks, mask, caption in zip(images, *map(fields.get, FIELDS), strict=True):
            captions.append(caption[0])
            assert len(boxes) == len(labels) == len(masks)
            for box, label, own in zip(boxes, labels, masks, strict=True):
                if (channel := channel_in(image, box)) is not None:
                    checked += 1
                    assert channel == label == mask[own == 1].median() - 1
    assert sorted(captions) == [f"picture {number}" for number in range(COUNT)] and checked >= 3


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torchvision", "albumentations"])
def test_padding_is_ignored_in_class_masks(job, library):
    peer(library)
    recipe = imgpack.augment.Recipe([imgpack.augment.RandomCrop(256, pad_if_needed=True, fill=114)])
    _, _, fields = next(iter(built_in(library)(dataclasses.replace(job, recipe=recipe, fields=["mask"])).loader))
    assert set(fields["mask"].unique().tolist()) - {1, 2, 3} == {0, 255}


@pytest.mark.slow
def test_only_ultralytics_and_imgpack_run_yolo(job):
    job = dataclasses.replace(job, recipe=imgpack.augment.yolo(64))
    able = {name for name in LOADERS if not refusal(name, job) and not name.startswith("imgpack")}
    assert able == {"ultralytics", "replayed-batch"}


ULTRALYTICS = """
import pickle, sys
from pathlib import Path
from imgpack.bench.loaders import built_in, keep_offline

keep_offline(sys.argv[1])
path = Path(sys.argv[1], "pickled")
path.write_bytes(pickle.dumps([list(built_in("ultralytics")(job).loader) for job in pickle.loads(path.read_bytes())]))
"""


@pytest.mark.slow
def test_ultralytics_loads_the_objects_with_the_recipes_settings_and_leaves_the_source_alone(tmp_path):
    importlib.util.find_spec("ultralytics") or lacking("ultralytics")
    images, options = tmp_path / "data/images", shapes.write(tmp_path / "data", COUNT)
    with (images / "000.jpg").open("ab") as file:
        file.write(b"after its end")  # for which Ultralytics saves a JPEG again
    before, jobs = files_of(images), []
    recipe = imgpack.augment.yolo(128, bgr=1.0, hsv_h=0.0, dtype="uint8")
    for fields in (FIELDS[:2], FIELDS[:3]):
        (scratch := tmp_path / fields[-1]).mkdir()
        view, chosen = suited((images, options), fields=fields, samples=COUNT)
        corpus = draw(view, scratch, chosen)
        place = {"folder": str(scratch / "folder"), "packs": {}, "storage": "folder", "opening": corpus.opening}
        work = {"recipe": recipe, "fields": fields, "labels": corpus.labels, "stage": "load"}
        jobs.append(Assignment(batch_size=4, workers=0, device="cpu", **place, **work))
    (tmp_path / "pickled").write_bytes(pickle.dumps(jobs))
    subprocess.run(loopback_only([sys.executable, "-c", ULTRALYTICS, str(tmp_path)]), check=True)
    for job, batches in zip(jobs, pickle.loads((tmp_path / "pickled").read_bytes()), strict=True):
        assert [tuple(batch["img"].shape) for batch in batches] == [(4, 3, 128, 128)] * 2
        assert ("masks" in batches[0]) == ("masks" in job.fields)
        found = []
        for batch in batches:
            for at, label, box in zip(batch["batch_idx"], batch["cls"], 128 * batch["bboxes"].numpy(), strict=True):
                corners = np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2])
                found.append((int(label), channel_in(batch["img"][int(at)], corners)))
        assert {pair for pair in found if pair[1] is not None} == {(0, 2), (1, 1), (2, 0)}  # as BGR
    assert files_of(images) == before
