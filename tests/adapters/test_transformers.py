"""The collators with transformers' own models and Trainer, and their results with pycocotools."""

import json
import re

import pytest
import torch
from pycocotools.coco import COCO
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from imgpack.adapters.transformers import DetrCollator, Mask2FormerCollator, SegformerCollator, coco_results, coco_truth
from tests.support import ROOT, peer, shapes
from tests.support.servers import torchrun
from tests.support.trainers.with_detr import average_precision, perfect_outputs

pytestmark = pytest.mark.slow
OBJECTS = ["boxes", "labels", "iscrowd", "masks"]
NAMED = dict(enumerate(shapes.CLASSES))
SHRUNK = A.Recipe([A.Resize(48), A.Normalize()])


@pytest.fixture(scope="module")
def hf():
    return peer("transformers")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Loose pictures with COCO's file, and `packed/train` and `packed/val`, which are shrunk."""
    root = tmp_path_factory.mktemp("transformers")
    options = shapes.write(root, 16)
    dataset = imgpack.open(root / "images", annotations=options["annotations"], masks=root / "masks")
    imgpack.pack(dataset.subset(range(8, 16)), root / "packed/train", max_side=100)
    imgpack.pack(dataset.subset(range(8)), root / "packed/val", max_side=100)
    return root


def items_of(dataset, transform, fields=None):
    return dataset.to_torch(transform, fields).__getitems__(range(len(dataset)))


def test_the_examples_train_and_evaluate(hf, source, monkeypatch):
    monkeypatch.chdir(source)
    hf.set_seed(0)
    names = {}
    exec(
        "\n".join(re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/hugging-face.md").read_text(), re.S | re.M)), names
    )
    assert names["detection_metrics"]["eval_loss"] > 0 and 0 <= names["detection_metrics"]["eval_map"] < 1
    assert names["segmentation_metrics"]["eval_mean_iou"] > 0.4  # all background scores 0.22
    assert 0 <= names["mask_metrics"]["map"] < 1


@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        ("DetrConfig", [A.RandomShortestSize([40, 70]), A.RandomHorizontalFlip()]),
        ("DetrConfig", [A.Resize(50), A.PadToBatch()]),
        ("RTDetrConfig", [A.Letterbox(64), A.RandomRotate90()]),
        ("YolosConfig", [A.Resize(50)]),
    ],
)
def test_perfect_boxes_score_one_against_the_sources_own_file(hf, source, kind, steps):
    dataset = imgpack.open(source / "packed/val")
    config = getattr(hf, kind)(id2label=dict(enumerate(["cat", "blue", "red", "dog", "green"])))
    collator, items = DetrCollator(config, dataset), items_of(dataset, A.Recipe(steps))
    batches = [collator(items[:5]), collator(items[5:])]
    found = [collator.detections(perfect_outputs(batch["labels"], config), batch["labels"]) for batch in batches]
    results = json.loads(json.dumps(coco_results(found, dataset, threshold=0.5)))
    truth = COCO(source / "coco.json")
    assert average_precision(results, truth, range(100, 108)) == average_precision(results, coco_truth(dataset)) == 1
    for result in results:
        (given,) = truth.loadAnns(truth.getAnnIds(result["image_id"], result["category_id"]))
        assert result["bbox"] == pytest.approx(given["bbox"], abs=0.01)


@pytest.mark.filterwarnings("ignore:.*the values of its mask have no names")
def test_results_go_by_name_if_the_evaluated_dataset_numbers_its_classes_otherwise(hf, source):
    dataset, config = imgpack.open(source / "packed/val"), hf.DetrConfig(id2label=NAMED)
    collator = DetrCollator(config, dataset)
    labels = collator(items_of(dataset, SHRUNK))["labels"]
    found = collator.detections(perfect_outputs(labels, config), labels)
    expected = coco_results(found, dataset, 0.5)
    assert coco_results(found, imgpack.open(source / "packed/val", classes=dataset.classes[::-1]), 0.5) == expected
    fewer = imgpack.open(source / "packed/val", class_map={dataset.classes[0]: None})
    with pytest.warns(imgpack.errors.ImgpackWarning, match="lacks the classes of"):
        assert coco_results(found, fewer, 0.5) == [x for x in expected if x["category_id"] != dataset.category_ids[0]]


def test_perfect_masks_score_one(hf, source):
    dataset = imgpack.open(source / "images", annotations=source / "coco.json").subset(range(8))
    collator = Mask2FormerCollator(hf.Mask2FormerConfig(id2label=NAMED), dataset)
    items = items_of(dataset, A.Recipe([A.Pad((8, 2, 0, 0)), A.RandomHorizontalFlip()]), OBJECTS)
    batch = collator(items)
    classes = torch.zeros(8, 3, 4).index_fill(2, torch.tensor(3), 10)
    masks = torch.full((8, 3, *batch["pixel_values"].shape[2:]), -10.0)
    for at, (labels, own) in enumerate(zip(batch["class_labels"], batch["mask_labels"], strict=True)):
        classes[at, torch.arange(len(labels)), labels] = 20
        masks[at, : len(own)] = own * 20 - 10
    found = collator.detections({"class_queries_logits": classes, "masks_queries_logits": masks}, items)
    results = json.loads(json.dumps(coco_results(found, dataset, threshold=0.5)))
    for truth in (COCO(source / "coco.json"), coco_truth(dataset, masks=True)):
        assert average_precision(results, truth, range(100, 108), "segm") == 1


def test_two_ranks_gather_each_image_once_with_ids_of_any_length(source, tmp_path):
    given = json.loads((source / "coco.json").read_text())
    for entries, key in ((given["images"], "id"), (given["annotations"], "image_id")):
        for entry in entries:
            entry[key] = "x" * (entry[key] - 99)
    (tmp_path / "coco.json").write_text(json.dumps(given))
    result = torchrun(2, "-m", "tests.support.trainers.with_detr", source / "images", tmp_path)
    assert result.returncode == 0, result.stderr[-4000:]
    results, truth = json.loads((tmp_path / "results.json").read_text()), COCO(tmp_path / "coco.json")
    ids = ["x" * length for length in range(1, 12)]
    assert average_precision(results, truth, ids) == 1 and len(results) == len(truth.getAnnIds(ids))


@pytest.mark.parametrize("kind", ["Detr", "ConditionalDetr"])
def test_detections_are_those_of_the_models_own_processor(hf, shaped, kind):
    config = getattr(hf, f"{kind}Config")(id2label=NAMED)
    collator = DetrCollator(config, shaped)
    labels = collator(items_of(shaped, SHRUNK, OBJECTS[:3]))["labels"]
    outputs = hf.utils.ModelOutput(logits=torch.randn(12, 100, 3 + (kind == "Detr")), pred_boxes=torch.rand(12, 100, 4))
    sizes = [label["orig_size"].tolist() for label in labels]
    ours = collator.detections(outputs, labels)
    processor = getattr(hf, f"{kind}ImageProcessor")()
    for at, theirs in enumerate(processor.post_process_object_detection(outputs, 0, sizes)):
        assert all(torch.allclose(ours[name][at], theirs[name], atol=1e-3) for name in theirs)


def test_recipes_v2_and_albumentations_give_the_same_batch(hf, shaped):
    alb = peer("albumentations")
    transforms = [
        A.Recipe([A.Resize((40, 60))]),
        v2.Compose([v2.ToImage(), v2.Resize((40, 60)), v2.ToDtype(torch.float32, scale=True)]),
        alb.Compose([alb.Resize(40, 60), alb.ToFloat(), alb.ToTensorV2()], alb.BboxParams("yolo", ["category"])),
    ]
    collator = DetrCollator(hf.DetrConfig(num_labels=3), shaped)
    first, *others = (collator(items_of(shaped, transform, OBJECTS)) for transform in transforms)
    for batch in others:
        assert (batch["pixel_values"] - first["pixel_values"]).abs().mean() < 0.02 and batch["pixel_mask"].all()
        for label, expected in zip(batch["labels"], first["labels"], strict=True):
            assert label["class_labels"].equal(expected["class_labels"])
            assert label["masks"].shape == expected["masks"].shape
            assert torch.allclose(label["boxes"], expected["boxes"], atol=1e-4)
        with pytest.raises(imgpack.ImgpackError, match="only under a recipe"):
            collator.detections({}, batch["labels"])


def test_class_masks_are_padded_with_what_the_loss_ignores(hf, shaped):
    items = items_of(shaped.subset([0, 3]), SHRUNK, ["mask"])
    labels = SegformerCollator(hf.SegformerConfig(num_labels=4), shaped, mask="mask")(items)["labels"]
    batch = Mask2FormerCollator(hf.Mask2FormerConfig(num_labels=4), shaped, mask="mask")(items)
    assert labels.shape == (2, 72, 76) and (labels == 255).equal(batch["pixel_mask"] == 0)
    for (_, target), own, masks, classes in zip(
        items, labels, batch["mask_labels"], batch["class_labels"], strict=True
    ):
        assert own[own != 255].equal(target["mask"].flatten().long()) and classes.equal(target["mask"].unique().long())
        assert masks.bool().equal(own == classes[:, None, None])


def test_mistakes_are_named(hf, shaped, photos, source):
    config, two = hf.DetrConfig(id2label=NAMED), shaped.subset([0, 1])
    collator = DetrCollator(config, shaped)
    labels = collator(items_of(two, SHRUNK, OBJECTS[:3]))["labels"]
    found = collator.detections(perfect_outputs(labels, config), labels)
    segformer = SegformerCollator(hf.SegformerConfig(num_labels=2), shaped, mask="mask")
    for mistake, cause in (
        (lambda: DetrCollator(hf.DetrConfig(num_labels=2), shaped), "has 3 classes, and the model's 2 labels"),
        (lambda: DetrCollator(hf.ResNetConfig(), shaped), "pixel_mask=True"),
        (lambda: DetrCollator(config, imgpack.open(photos)), "has no objects"),
        (lambda: collator(items_of(two, SHRUNK, ["boxes"])), "no 'labels'"),
        (lambda: collator([{"pixel_values": torch.zeros(3, 8, 8)}]), "without as_dict"),
        (lambda: collator(items_of(two, None)), "must be one tensor"),
        (lambda: segformer(items_of(shaped, SHRUNK, ["mask"])), "the model has 2 labels"),
        (lambda: coco_results((torch.zeros(2, 3),), two), "raw outputs"),
        (lambda: coco_results(found, shaped.subset([2])), "the evaluated dataset"),
        (lambda: coco_truth(shaped.subset([0, 0])), "same id"),
        (lambda: DetrCollator(config, imgpack.open(source / "packed/val", stream=True)), "without stream=True"),
    ):
        with pytest.raises(imgpack.ImgpackError, match=cause):
            mistake()
