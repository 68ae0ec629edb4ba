"""`batch.targets` against the libraries whose models take them."""

import contextlib
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image

import imgpack
from imgpack import augment as A
from tests.support import ROOT, peer, python

pytestmark = pytest.mark.slow
FIELDS = ["boxes", "labels", "masks", "keypoints", "iscrowd", "area"]


def test_torchvisions_models_train_on_them(shaped):
    from torchvision.models.detection import KeypointRCNN, MaskRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    batch = next(iter(imgpack.Loader(shaped.subset([0, 5]), 2, A.detection(96, False, mean=0, std=1), fields=FIELDS)))
    targets = batch.targets("torchvision")
    assert targets[0]["labels"].tolist() == (shaped[0].fields["labels"] + 1).tolist() and targets[0]["image_id"] == 100
    for kind, more, loss in ((MaskRCNN, {}, "loss_mask"), (KeypointRCNN, {"num_keypoints": 3}, "loss_keypoint")):
        backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
        model = kind(backbone, num_classes=4, min_size=96, max_size=96, box_batch_size_per_image=16, **more)
        losses = model(list(batch.images), targets)
        assert torch.stack(list(losses.values())).isfinite().all() and losses[loss] > 0


ULTRALYTICS = """
import sys, torch, imgpack
from ultralytics.cfg import get_cfg
from ultralytics.data.dataset import YOLODataset
from ultralytics.nn.tasks import DetectionModel, PoseModel, SegmentationModel

dataset, recipe = imgpack.open(sys.argv[1]).subset([0, 1, 5]), imgpack.augment.detection(192, False, mean=0, std=1)
batch = next(iter(imgpack.Loader(dataset, 3, recipe, fields=["boxes", "labels", "masks", "keypoints"])))
targets = batch.targets("ultralytics")
models = DetectionModel("yolov8n.yaml", nc=3, verbose=False), SegmentationModel("yolov8n-seg.yaml", nc=3, verbose=False)
for model in (*models, PoseModel("yolov8n-pose.yaml", nc=3, data_kpt_shape=(3, 3), verbose=False)):
    model.args = get_cfg()
    loss, _ = model(targets)
    assert loss.isfinite().all() and (loss[:3] > 0).all(), loss

own = YOLODataset(sys.argv[2], data={"names": {0: "a", 1: "b"}, "channels": 3}, imgsz=64, augment=False, hyp=get_cfg())
theirs = own.collate_fn([own[0], own[1]])
loose = imgpack.open(sys.argv[2], annotations=sys.argv[2].replace("images", "labels"))
ours = next(iter(imgpack.Loader(loose, 2, imgpack.augment.detection(64, False, dtype="uint8")))).targets("ultralytics")
for name in ("bboxes", "cls", "batch_idx"):
    assert torch.allclose(ours[name], theirs[name], atol=1e-4), (name, ours[name], theirs[name])
assert (ours["img"].float() - theirs["img"]).abs().mean() < 1
"""


def test_ultralytics_models_train_on_them_and_its_loader_agrees(shaped_packs, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for name, size in {"a": (64, 32), "b": (48, 64)}.items():
        Image.new("RGB", size, "teal").save(tmp_path / f"images/{name}.png")
        (tmp_path / f"labels/{name}.txt").write_text("1 0.5 0.4 0.2 0.3\n" if name == "a" else "0 0.3 0.6 0.5 0.2\n")
    python(ULTRALYTICS, shaped_packs["webdataset"], tmp_path / "images", cwd=tmp_path)


def mean_precision(annotations, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.params.imgIds = sorted({each["image_id"] for each in detections})
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


def documented_detections():
    """The function that docs/fields.md gives for evaluating DETR."""
    names = {"torch": torch, "A": A}
    exec(re.search(r"```python\n(for_detr = .*?)```", (ROOT / "docs/fields.md").read_text(), re.S)[1], names)
    return names["detections"]


def as_coco_results(pairs):
    """From each image's id, and what the processor found in it."""
    results = []
    for image_id, found in pairs:
        boxes = torch.cat([found["boxes"][:, :2], found["boxes"][:, 2:] - found["boxes"][:, :2]], 1)
        for score, label, box in zip(found["scores"].tolist(), found["labels"].tolist(), boxes.tolist(), strict=True):
            results.append({"image_id": image_id, "score": score, "category_id": label, "bbox": box})
    return results


@torch.no_grad()
def detr_scores(coco, count, short_side):
    """COCO's mAP through imgpack, and through the model's own processor."""
    transformers, name = peer("transformers"), "facebook/detr-resnet-50"
    model, annotations = (
        transformers.DetrForObjectDetection.from_pretrained(name).eval(),
        coco / "annotations/instances_val2017.json",
    )
    long_side = short_side * 1333 // 800
    processor = transformers.DetrImageProcessor.from_pretrained(
        name, size={"shortest_edge": short_side, "longest_edge": long_side}
    )
    dataset = imgpack.open(coco / "val2017", annotations=annotations).subset(range(count))
    recipe = A.Recipe([A.Resize(short_side, max_size=long_side), A.Normalize(), A.PadToBatch(1)])
    ours, theirs = [], []
    for batch in imgpack.Loader(dataset, 2, recipe):
        ours += documented_detections()(model, processor, batch)
        pictures = [Image.open(coco / "val2017" / key).convert("RGB") for key in batch.keys]
        outputs = model(**processor(pictures, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, 0, [picture.size[::-1] for picture in pictures])
        theirs += zip(batch.extras["image_id"], found, strict=True)
    return mean_precision(annotations, as_coco_results(ours)), mean_precision(annotations, as_coco_results(theirs))


def test_detr_scores_the_same_as_through_its_own_processor(data):
    ours, theirs = detr_scores(data / "coco", 12, 320)
    assert theirs > 0.25 and abs(ours - theirs) < 0.01


def test_transformers_targets_are_its_processors_and_its_model_takes_them(data):
    from pycocotools.coco import COCO

    transformers, annotations = peer("transformers"), data / "coco/annotations/instances_val2017.json"
    dataset, truth = imgpack.open(data / "coco/val2017", annotations=annotations), COCO(annotations)
    crowded = [at for at, sample in enumerate(dataset) if sample.fields["iscrowd"].any()][:2]
    batch = next(iter(imgpack.Loader(dataset.subset(crowded), 2, A.Recipe([A.Resize(128), A.PadToBatch()]))))
    processor, targets = (
        transformers.DetrImageProcessor(size={"shortest_edge": 128, "longest_edge": 999}),
        batch.targets("detr", crowds=False),
    )
    for key, image_id, target in zip(batch.keys, batch.extras["image_id"], targets, strict=True):
        given = {"image_id": image_id, "annotations": truth.imgToAnns[image_id]}
        (theirs,) = processor(Image.open(data / "coco/val2017" / key), given, return_tensors="pt")["labels"]
        assert np.take(dataset.category_ids, target["class_labels"]).tolist() == theirs["class_labels"].tolist()
        for name in set(theirs) - {"class_labels"}:
            assert torch.allclose(target[name], theirs[name], atol=1e-4, rtol=1e-4), name
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    assert model(batch.images, batch.pixel_mask, labels=targets).loss.isfinite()


def test_ultralytics_masks_are_shrunk_by_mask_ratio(shaped):
    batch = next(iter(imgpack.Loader(shaped, 8, A.detection(96, False), fields=["boxes", "labels", "masks"])))
    whole = torch.cat(batch.fields["masks"])
    assert batch.targets("ultralytics")["masks"].shape == batch.targets("ultralytics")["sem_masks"].shape == (8, 24, 24)
    for ratio in (1, 2, 3, 4):
        expected = torch.nn.functional.interpolate(whole[None].float(), 96 // ratio, mode="bilinear")[0] >= 0.5
        assert torch.equal(batch.targets("ultralytics", mask_ratio=ratio, overlap_mask=False)["masks"] > 0, expected)
    uneven = batch.targets("ultralytics", mask_ratio=5, overlap_mask=False)["masks"]
    assert uneven.shape[1:] == (19, 19) and uneven.float().mean() == pytest.approx(whole.float().mean(), rel=0.25)
    for style, ratio in (("torchvision", 2), ("ultralytics", 0), ("ultralytics", 97)):
        with pytest.raises(imgpack.ImgpackError, match="mask_ratio"):
            batch.targets(style, mask_ratio=ratio)
