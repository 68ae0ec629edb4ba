"""`pixel_mask`, and the boxes of `targets` in padded batches."""

import contextlib
import json

import pytest
import torch
from PIL import Image

import imgpack
from imgpack import augment as A
from tests.support import peer

SIZES = [(96, 48), (40, 80), (64, 64), (72, 24)]
PADDING = {
    "letterbox": [A.Letterbox(64, fill=0)],
    "batch": [A.PadToBatch(32)],
    "both": [A.Letterbox((40, 56), fill=0), A.RandomHorizontalFlip(), A.PadToBatch(32)],
    "crop": [A.ScaleJitter(64, (0.5, 1.5)), A.RandomCrop(64, pad_if_needed=True)],
    "zoom": [A.RandomZoomOut(p=1), A.PadToBatch(1)],
}
OTHERS = {
    "turn": [A.Resize((64, 64)), A.RandomRotation(40)],
    "mosaic": [A.Mosaic(48, fill=0)],
    "mirrored": [A.Resize((32, 32)), A.Pad(8, padding_mode="reflect")],
    "none": [A.RandomResizedCrop(32)],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """White pictures, each with one object."""
    root = tmp_path_factory.mktemp("white")
    (root / "images").mkdir()
    document = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "thing"}]}
    for number, (width, height) in enumerate(SIZES):
        Image.new("RGB", (width, height), "white").save(root / f"images/{number}.png")
        document["images"].append({"id": number, "file_name": f"{number}.png", "width": width, "height": height})
        box = [width / 4, height / 8, width / 2, height / 2]
        document["annotations"].append({"id": number, "image_id": number, "category_id": 0, "bbox": box, "area": 9})
    (root / "coco.json").write_text(json.dumps(document))
    return root


def first_batch(root, steps, **options):
    dataset = imgpack.open(root / "images", annotations=root / "coco.json")
    return next(iter(imgpack.Loader(dataset, len(SIZES), A.Recipe(steps), **options)))


@pytest.mark.parametrize("output", ["torch", "numpy"])
@pytest.mark.parametrize("name", PADDING | OTHERS)
def test_the_pixel_mask_is_false_where_the_image_is_fill(root, name, output):
    batch = first_batch(root, (PADDING | OTHERS)[name], output=output, fields=[])
    assert batch.pixel_mask.dtype == batch.valid.dtype
    assert (batch.pixel_mask == (batch.images[:, 0] > 0.5)).all()
    assert batch.pixel_mask.all() == (name in ("mirrored", "none"))


@pytest.mark.parametrize("name", ["letterbox", "batch", "zoom"])
def test_detrs_boxes_are_shares_of_the_picture_wherever_it_lies(root, name):
    batch = first_batch(root, PADDING[name])
    with contextlib.nullcontext() if name == "batch" else pytest.warns(imgpack.ImgpackWarning, match="top left"):
        targets = batch.targets("detr")
    for target, mask, size in zip(targets, batch.pixel_mask, SIZES, strict=True):
        assert target["boxes"].tolist() == [pytest.approx([0.5, 0.375, 0.5, 0.5])]
        assert target["size"].tolist() == [mask.sum(0).max(), mask.sum(1).max()]
        assert target["orig_size"].flip(0).tolist() == list(size)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Detr", "Yolos", "RTDetr"])
def test_transformers_boxes_are_its_processors_in_a_padded_batch(root, model):
    processor = getattr(peer("transformers"), f"{model}ImageProcessor")(do_resize=False, do_pad=True)
    batch = first_batch(root, [A.PadToBatch(1)])
    pictures = [Image.open(root / "images" / key) for key in batch.keys]
    notes = json.loads((root / "coco.json").read_text())["annotations"]
    given = [{"image_id": note["image_id"], "annotations": [note]} for note in notes]
    theirs = processor(pictures, annotations=given, return_tensors="pt")
    assert torch.equal(batch.pixel_mask, theirs["pixel_mask"].bool())
    for target, expected in zip(batch.targets("transformers"), theirs["labels"], strict=True):
        assert target.keys() >= expected.keys()
        for name, value in expected.items():
            assert torch.allclose(target[name], torch.as_tensor(value)), name
