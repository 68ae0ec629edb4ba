import json

import numpy as np
import pytest
import torch
from PIL import Image

import imgpack
from imgpack.dataset import view_of
from imgpack.tools import overlays
from imgpack.tools.compiling import all_kernels
from imgpack.tools.preview import narrowed, preview, recipe_for
from tests.support import cli, shapes, write_files


@pytest.mark.parametrize("recipe", ["few", "heavy"])
def test_preview_draws_the_first_batch(packs, tmp_path, recipe):
    cli("preview", packs["beton"], "-o", tmp_path / "grid.png", "--recipe", recipe, "--size", 128, "--count", 6)
    steps = imgpack.augment.presets.named(recipe, 128, dtype="uint8")
    batch = next(iter(imgpack.Loader(imgpack.open(packs["beton"]), 6, steps, shuffle=True)))
    grid = np.asarray(Image.open(tmp_path / "grid.png"))
    assert np.array_equal(grid[8:136, 144:272], batch.images[1].permute(1, 2, 0))
    assert grid[138:166, 144:272].min() < 100  # its caption


@pytest.mark.slow
def test_doctor_runs_each_back_end():
    lines = {line[:16].strip(): line[16:] for line in cli("doctor").splitlines()}
    assert lines["cpu"].startswith("ok") and lines["dali on CPU"].startswith("ok")
    assert ("dali on GPU" in lines) == torch.cuda.is_available()
    assert "kept under" in lines["Compiled"] and not any(kernel.missing for kernel in all_kernels())


def test_preview_draws_every_kind_of_field(shaped, shaped_packs, tmp_path):
    def drawn(*parts):
        view = view_of(shaped)
        dataset = imgpack.Dataset(view.changed(new_fields=view.fields.needed_for(parts)))
        return np.asarray(preview(dataset, recipe_for(dataset, "letterbox", 128), 4, 0, "cpu"))

    bare = drawn("boxes")
    assert drawn("masks").shape == bare.shape and not np.array_equal(drawn("masks"), bare)
    assert (bare == (255, 255, 0)).all(axis=2).any()  # a nose
    assert drawn("boxes", "caption").shape[0] > bare.shape[0] and drawn("boxes", "pair").size > 1.2 * bare.size
    cli("preview", shaped_packs["beton"], "-o", tmp_path / "grid.png", "--size", "65", "--count", "3")
    assert Image.open(tmp_path / "grid.png").width > 4 * 128


def test_info_counts_objects_by_class_and_images_with_none(shaped, shaped_packs):
    labels = [label for seed in range(12) for label, _ in shapes.paint(seed)[1]]
    found = json.loads(cli("info", shaped_packs["hdf5"], "--json"))
    assert found["objects"]["class_counts"] == np.bincount(labels).tolist() and found["fields"] == shaped.fields
    assert f"{len(labels)}, up to 3 in an image; 1 image with none" in cli("info", shaped_packs["hdf5"])


def test_preview_by_class_and_by_key(packs, tmp_path):
    def keys(classes, patterns):
        return narrowed(imgpack.open(packs["hdf5"]), classes, patterns).table["key"].to_pylist()

    assert keys(["owl"], []) == keys(["2"], []) == keys([], ["owl/*"]) and len(keys(["owl", "cat"], [])) == 16
    assert keys(["cat"], ["*/001.jpg", "cat/003.jpg"]) == ["cat/001.jpg", "cat/003.jpg"]
    cli("preview", packs["hdf5"], "-o", tmp_path / "grid.png", "--class", "dog", "--key", "dog/001.jpg", "--size", 128)
    assert Image.open(tmp_path / "grid.png").height < 200
    assert "no key 'x.jpg'" in cli("preview", packs["hdf5"], "-o", tmp_path / "grid.png", "--key", "x.jpg", status=1)


def test_info_gives_the_mean_and_deviation_of_all_pixels(packs):
    pixels = np.concatenate([sample.decode().reshape(-1, 3) for sample in imgpack.open(packs["lmdb"])]) / 255
    stats = json.loads(cli("info", packs["lmdb"], "--stats", "--json"))["stats"]
    assert np.allclose([stats["mean"], stats["std"]], [pixels.mean(axis=0), pixels.std(axis=0)], atol=1e-9)
    assert f"{stats['std'][2]:.4f}" in cli("info", packs["lmdb"], "--stats") and "Std" not in cli("info", packs["lmdb"])


def test_a_masks_classes_are_named_by_info_and_in_the_previews_legend(tmp_path):
    mask = np.repeat([[0, 2]], 20, axis=0).repeat(10, axis=1)
    sample = {"image": np.zeros((20, 20, 3), np.uint8), "mask": mask}
    imgpack.pack([sample], tmp_path / "pack", classes=["sky", "road", "car"])
    assert "3: 0=sky, 1=road, 2=car" in cli("info", tmp_path / "pack")
    cli("preview", tmp_path / "pack", "--recipe", "evaluation", "-o", tmp_path / "grid.png")
    colours = set(map(tuple, np.asarray(Image.open(tmp_path / "grid.png")).reshape(-1, 3).tolist()))
    assert overlays.colour_of(2) in colours and overlays.colour_of(1) not in colours  # the mask itself is a tint
    assert "Choose images with --key" in cli("preview", tmp_path / "pack", "--class", "car", status=1)


def test_info_points_to_a_table_that_it_did_not_read(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "b.jpg": None, "train.csv": b"file,label\na.jpg,cat\nb.jpg,dog\n"})
    assert "name it with --labels" in cli("info", tmp_path)
    assert "name it with --labels" not in cli("info", tmp_path, "--labels", tmp_path / "train.csv")
