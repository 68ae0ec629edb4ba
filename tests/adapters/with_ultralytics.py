"""The adapter against the real Ultralytics. test_ultralytics.py runs these, off the network."""

import inspect
import json
import pickle
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import ultralytics
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics import YOLO
from ultralytics.utils import LOCAL_RANK, RANK

import imgpack
from imgpack.adapters import ultralytics as adapter
from imgpack.errors import ImgpackWarning, OptionError
from tests.support import ROOT, shapes
from tests.support.servers import served

sys.path.append(str(ROOT / "scripts/benchmarks"))
import yolo_shapes

pytestmark = pytest.mark.filterwarnings("error::imgpack.errors.ImgpackWarning")
ultralytics.settings.update(sync=False, raytune=False)

NAMES = {"detect": "Detection", "segment": "Segmentation", "pose": "Pose"}
TRAINERS = {task: getattr(adapter, name + "Trainer") for task, name in NAMES.items()}
VALIDATORS = {task: getattr(adapter, name + "Validator") for task, name in NAMES.items()}
STILL = dict.fromkeys(("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0.0)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The working folder. Each task has YOLO's files in TASK, and a pack of them in TASK-packed."""
    root = tmp_path_factory.mktemp("yolo")
    for task in NAMES:
        imgpack.pack(yolo_shapes.write_shapes(root / task, task, {"train": 64, "val": 30}), root / f"{task}-packed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        yield root


def settings(root, task, **changes):
    return {"data": f"{task}-packed", "project": root / "runs", **yolo_shapes.TRAINING, **changes}


def new_model(root, task="detect"):
    return YOLO(yolo_shapes.write_model(root, task), task)


@pytest.fixture(scope="module")
def trained(root):
    models = {task: new_model(root, task) for task in NAMES}
    for task, model in models.items():
        schedule = {"epochs": 12, "close_mosaic": 6, "val": False, "save": False, "plots": task == "segment"}
        model.train(trainer=TRAINERS[task], **settings(root, task, **schedule))
    return models


def validated(root, model, **changes):
    changes = {"validator": VALIDATORS[model.task], "data": f"{model.task}-packed", "plots": False, **changes}
    return model.val(project=root / "runs", **changes)


def loader_of(root, task="detect", mode="train", **changes):
    trainer = TRAINERS[task](overrides=settings(root, task, model=yolo_shapes.write_model(root, task), **changes))
    trainer.setup_model()
    return trainer.get_dataloader(trainer.data[mode], trainer.args.batch, -1, mode)


def keys_of(loader):
    return [key for batch in loader for key in batch["im_file"]]


@pytest.fixture(scope="module")
def crowded(root):
    """Rectangles in COCO's JSON. The green ones are crowds, and the red ones have run lengths."""
    annotations = shapes.write(root / "coco", 12)["annotations"]
    content = json.loads(annotations.read_text())
    for each in content["annotations"]:
        each["iscrowd"] = int(each["category_id"] == shapes.CATEGORY_IDS[1])
    annotations.write_text(json.dumps(content))
    dataset = imgpack.open(root / "coco/images", annotations=annotations)
    return {"train": dataset, "val": dataset}


@pytest.mark.parametrize("task", NAMES)
def test_it_learns_and_both_validators_agree(root, trained, task):
    model = trained[task]
    final = model.trainer.validator.metrics.results_dict
    assert all(value > 0.4 for name, value in final.items() if "mAP50(" in name), final
    theirs = validated(root, model, validator=None, data=f"{task}/data.yaml")
    assert validated(root, model).results_dict == pytest.approx(theirs.results_dict, abs=0.005)
    assert final == pytest.approx(theirs.results_dict, abs=0.005)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("detect", {"rect": False, "imgsz": 96, "batch": 7}),
        ("detect", {"classes": [0, 2], "split": "train", "fraction": 0.3}),
        ("detect", {"single_cls": True, "fraction": [1, 9]}),
        ("segment", {"overlap_mask": False, "mask_ratio": 2, "classes": 1, "conf": 0.05}),
    ],
)
def test_the_validators_agree_under_other_arguments(root, trained, task, changes):
    theirs = validated(root, trained[task], validator=None, data=f"{task}/data.yaml", **changes)
    ours = validated(root, trained[task], **changes)
    assert ours.nt_per_class.tolist() == theirs.nt_per_class.tolist()
    assert ours.results_dict == pytest.approx(theirs.results_dict, abs=0.005)


def test_the_examples_in_the_docs_run(root, tmp_path, monkeypatch, capsys):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/ultralytics.md").read_text(), re.S | re.M)
    brief = "\n".join(examples).replace("epochs=100, imgsz=640", "epochs=1, imgsz=64")
    brief = brief.replace(", data=", f", plots=False, project={str(tmp_path)!r}, data=")
    monkeypatch.chdir(tmp_path)
    imgpack.pack(yolo_shapes.write_shapes(tmp_path / "yolo", "detect", {"train": 10, "val": 2}), "packed")
    exec(brief, {})
    assert capsys.readouterr().out.endswith("{0: 'polygon', 1: 'disc'}\n")


def test_plots_are_drawn(trained):
    drawn = {path.name for path in trained["segment"].trainer.save_dir.iterdir()}
    assert {"labels.jpg", "train_batch0.jpg", "val_batch0_labels.jpg", "val_batch0_pred.jpg", "results.png"} <= drawn


def test_any_source_gives_the_same_scores(root, trained, tmp_path, monkeypatch):
    model = trained["detect"]
    expected = validated(root, model).results_dict
    reordered = imgpack.open("detect-packed/val", classes=yolo_shapes.NAMES[::-1])
    for data in ("detect/data.yaml", Path("detect-packed/val"), reordered, {"val": reordered}):
        assert validated(root, model, data=data).results_dict == expected

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with served(root) as proxy:
        url = proxy.at(root / "detect-packed")
        assert validated(root, model, data=url, cache="disk").results_dict == expected
        assert keys_of(loader_of(root, data=url)) == keys_of(loader_of(root))
    assert any(path.is_file() for path in (tmp_path / "imgpack/ultralytics").rglob("*"))

    with pytest.warns(ImgpackWarning, match="another number for 'disc'"):
        validated(root, model, data=imgpack.open(reordered, class_map={"square": "box"}))


def test_a_run_does_not_record_the_token_of_a_url(root):
    with served(root) as proxy:
        model = new_model(root)
        url = proxy.at(root / "detect-packed") + "?token=hush"
        model.train(trainer=adapter.DetectionTrainer, **settings(root, "detect", data=url, epochs=1, fraction=[8, 2]))
    assert b"hush" not in pickle.dumps(model.ckpt) + (model.trainer.save_dir / "args.yaml").read_bytes()
    with pytest.raises(OptionError, match="Give them as `data` again"):
        loader_of(root, data=model.ckpt["train_args"]["data"])


def test_predictions_are_in_the_pixels_and_ids_of_the_source_of_a_shrunk_pack(root, trained):
    images, annotations = [], []
    for number, sample in enumerate(imgpack.open("detect-packed/val"), 500):
        height, width, _ = sample.decode().shape
        images.append({"id": number, "file_name": sample.key, "width": width, "height": height})
        for box, label in zip(sample.fields["boxes"], sample.fields["labels"].tolist(), strict=True):
            place = {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()], "iscrowd": 0}
            place["area"] = place["bbox"][2] * place["bbox"][3]
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": 10 * label + 5, **place})
    categories = [{"id": 10 * label + 5, "name": name} for label, name in enumerate(yolo_shapes.NAMES)]
    Path("val.json").write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    imgpack.pack("detect/images/val", "shrunk", annotations="val.json", max_side=72)

    how = {"data": "shrunk", "imgsz": 64, "rect": True, "plots": False, "save_json": True, "save_txt": True}
    validator = adapter.DetectionValidator(save_dir=root / "runs/shrunk", args=how)
    stats = validator(model=trained["detect"].model)
    metrics = validator.metrics
    truth = COCO("val.json")
    evaluation = COCOeval(truth, truth.loadRes(str(metrics.save_dir / "predictions.json")), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[1] == pytest.approx(metrics.box.map50, abs=0.1)  # they interpolate differently
    assert metrics.box.map50 == pytest.approx(validated(root, trained["detect"]).box.map50, abs=0.05)
    assert stats["metrics/mAP_medium(B)"] == pytest.approx(evaluation.stats[4], abs=0.005)
    assert (metrics.save_dir / "labels/0000.txt").exists()


@pytest.mark.parametrize(
    ("mode", "changes"),
    [
        ("val", {}),
        ("val", {"overlap_mask": False, "mask_ratio": 1}),
        ("train", {"hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}),
        ("train", STILL | {"copy_paste": 1.0, "overlap_mask": False, "mask_ratio": 2}),
    ],
)
def test_masks_and_boxes_lie_on_their_objects_and_crowds_are_left_out(root, crowded, mode, changes):
    ratio, checked = changes.get("mask_ratio", 4), 0
    for batch in loader_of(root, "segment", mode, data=crowded, imgsz=192, **changes):
        height, width = batch["img"].shape[2:]
        assert batch["img"].dtype == torch.uint8 and batch["masks"].shape[1:] == (height // ratio, width // ratio)
        assert 1 not in batch["cls"]
        for at, (image, label) in enumerate(zip(batch["batch_idx"].long(), batch["cls"][:, 0].long(), strict=True)):
            place = (batch["batch_idx"][: at + 1] == image).sum()
            mask = batch["masks"][image] == place if changes.get("overlap_mask", True) else batch["masks"][at] > 0
            sides = batch["bboxes"][at, 2:] * torch.tensor([width, height])
            if sides.min() > 24:
                pixels = batch["img"][image, label, ratio // 2 :: ratio, ratio // 2 :: ratio]
                assert (pixels[mask] > 125).float().mean() > 0.7
                assert (mask.sum() * ratio**2).item() == pytest.approx(sides.prod().item(), rel=0.3)
                checked += 1
    assert checked >= 8


def test_crowds_and_other_classes_are_not_pasted(root, crowded):
    def images(**changes):
        loader = loader_of(root, "segment", data=crowded, **STILL, **changes)
        return torch.cat([batch["img"] for batch in loader])

    assert torch.equal(images(classes=[1], copy_paste=1.0), images(classes=[1]))
    assert not torch.equal(images(copy_paste=1.0), images())


@pytest.mark.parametrize("task", NAMES)
def test_batches_without_objects_have_a_loss(root, task):
    empty = imgpack.open(f"{task}-packed/train")
    empty = empty.subset([len(sample.fields["boxes"]) == 0 for sample in empty])
    trainer = TRAINERS[task](
        overrides=settings(root, task, data={"train": empty, "val": empty}, model=yolo_shapes.write_model(root, task))
    )
    trainer.setup_model()
    trainer.set_model_attributes()
    for mode in ("train", "val"):
        (batch,) = trainer.get_dataloader(trainer.data[mode], 8, -1, mode)
        assert len(batch["cls"]) == 0 and trainer.model(trainer.preprocess_batch(batch))[0].isfinite().all()


def test_hyperparameters_reach_the_recipe(root):
    values = {"mosaic": 0.9, "scale": (0.6, 1.2), "translate": 0.2, "degrees": 5.0, "shear": 2.0, "perspective": 0.001}
    values |= {"hsv_h": 0.02, "hsv_s": 0.3, "hsv_v": 0.1, "flipud": 0.15, "fliplr": 0.25, "bgr": 0.35, "mixup": 0.45}
    values |= {"copy_paste": 0.55, "copy_paste_mode": "mixup"}
    recipe = imgpack.augment.yolo(64, dtype="uint8", **values)
    own = imgpack.Loader(imgpack.open("segment-packed/train"), 8, recipe, shuffle=True, seed=7)
    for batch, expected in zip(loader_of(root, "segment", seed=7, **values), own, strict=True):
        assert torch.equal(batch["img"], expected.images)
        assert torch.equal(batch["bboxes"], expected.targets("ultralytics")["bboxes"])


def test_fraction_classes_and_single_cls_choose_what_is_trained_on(root):
    dataset = imgpack.open("detect-packed/train")
    names = [f"{number:04d}.jpg" for number in range(16)]
    discs = sum((sample.fields["labels"] == 2).sum() for sample in dataset if sample.key in names)
    for single_cls, label in ((False, 2), (True, 0)):
        loader = loader_of(root, fraction=0.25, classes=[2], single_cls=single_cls, **STILL)
        assert sorted(keys_of(loader)) == names
        assert torch.cat([batch["cls"] for batch in loader]).ravel().tolist() == [label] * discs
        assert np.concatenate([each["cls"] for each in loader.dataset.labels]).ravel().tolist() == [label] * discs
    assert [len(batch["img"]) for batch in loader_of(root, fraction=20, compile=True)] == [8, 8]


@pytest.mark.parametrize("mode", ["train", "val"])
def test_pose_leaves_out_objects_without_keypoints_only_if_they_are_cocos(root, tmp_path, mode):
    def labels_of(task, data):
        return torch.cat([batch["cls"] for batch in loader_of(root, task, mode, data=data, **STILL)])

    annotations = shapes.write(tmp_path, 8)["annotations"]
    content = json.loads(annotations.read_text())
    unlabelled = [each for each in content["annotations"] if each["category_id"] == shapes.CATEGORY_IDS[1]]
    for each in unlabelled:
        each["keypoints"] = [0] * 9
    annotations.write_text(json.dumps(content))
    coco = dict.fromkeys(("train", "val"), imgpack.open(tmp_path / "images", annotations=annotations))
    assert 1 in labels_of("detect", coco) and 1 not in labels_of("pose", coco)
    assert len(labels_of("pose", coco)) == len(content["annotations"]) - len(unlabelled)

    config = yolo_shapes.write_shapes(tmp_path / "yolo", "pose", {"train": 1, "val": 1})
    (tmp_path / f"yolo/labels/{mode}/0000.txt").write_text("1 0.5 0.5 0.4 0.4" + " 0" * 9)
    assert labels_of("pose", config).tolist() == [[1]]


def test_each_augmentation_of_ultralytics_is_passed_on_or_refused():
    """So that one which a new version adds is noticed."""
    source = inspect.getsource(ultralytics.data.augment.v8_transforms) + inspect.getsource(ultralytics.data.YOLODataset)
    used = set(re.findall(r"\bhyp\.(\w+)", source))
    passed_on = {*inspect.signature(imgpack.augment.yolo).parameters, "mask_ratio", "overlap_mask"}
    assert used - passed_on == {"augmentations", "cutmix"}


def test_keypoints_of_unknown_sides_are_not_flipped_and_a_data_yaml_describes_them(root):
    config = Path("pose/data.yaml").read_text()
    config = re.sub(r"flip_idx:\n(- \d\n)+", "kpt_oks_sigmas: [0.1, 0.2, 0.3]\n", config)
    Path("pose/unflipped.yaml").write_text(config)
    with pytest.warns(ImgpackWarning, match="fliplr and flipud are off"):
        loader = loader_of(root, "pose", data="pose/unflipped.yaml", **STILL | {"fliplr": 1.0})
    assert torch.equal(next(iter(loader))["img"], next(iter(loader_of(root, "pose", **STILL)))["img"])
    assert loader.dataset.data["kpt_oks_sigmas"] == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("task", "changes", "words"),
    [
        ("detect", {"cutmix": 0.1}, "cutmix cannot be honoured"),
        ("detect", {"rect": True}, "rect cannot be honoured"),
        ("detect", {"cache": True}, "cache=True cannot be honoured"),
        ("detect", {"augmentations": [{"transform": {}}]}, "augmentations cannot be honoured"),
        ("detect", {"erasing": 0.9}, "erasing cannot be honoured"),
        ("detect", {"copy_paste": 0.5}, "copy_paste goes by the objects' outlines"),
        ("detect", {"classes": [3]}, "classes has 3"),
        ("detect", {"split": "test"}, "no 'test' split"),
        ("detect", {"data": "detect-packed/train"}, "no 'val' split"),
        ("detect", {"data": {"train": "detect/images/train", "val": "detect/images/val"}}, "has no objects"),
        ("detect", {"data": {"train": "detect-packed/train", "names": ["a"]}}, "the key 'names'"),
        ("segment", {"data": "detect-packed"}, "no outlines"),
        ("pose", {"data": "detect-packed"}, "no keypoints"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(root, task, changes, words):
    with pytest.raises(OptionError, match=words):
        loader_of(root, task, **changes)


def test_native_pixels_are_refused(root, tmp_path):
    imgpack.pack(root / "detect-packed", tmp_path / "native", pixels="native")
    with pytest.raises(OptionError, match="the Ultralytics adapter takes only 8-bit RGB"):
        loader_of(root, mode="val", data=str(tmp_path / "native"))


def test_a_model_of_another_task_is_refused(root):
    with pytest.raises(OptionError, match="Use PoseTrainer"):
        new_model(root, "pose").train(trainer=adapter.DetectionTrainer, **settings(root, "pose"))
    with pytest.raises(OptionError, match="Use DetectionValidator"):
        validated(root, new_model(root), validator=adapter.SegmentationValidator)


class Interrupted(Exception):
    pass


class Recording(adapter.DetectionTrainer):
    """Notes each batch's epoch, keys, count of objects and pixels."""

    stops_in = None

    def preprocess_batch(self, batch):
        if self.epoch == self.stops_in:
            raise Interrupted
        with open(self.save_dir / f"seen{RANK}.jsonl", "a") as file:
            print(json.dumps([self.epoch, batch["im_file"], len(batch["cls"]), batch["img"].sum().item()]), file=file)
        return super().preprocess_batch(batch)


def seen_by(trainer, rank=-1):
    return [json.loads(line) for line in (trainer.save_dir / f"seen{rank}.jsonl").read_text().splitlines()]


def test_a_resumed_run_gets_the_same_batches_and_closes_the_mosaic(root):
    data = {"train": imgpack.open("detect-packed/train").subset(range(16)), "val": "detect-packed/val"}
    how = {"epochs": 4, "close_mosaic": 2, "val": False, "scale": 0.0, "translate": 0.0, "multi_scale": 0.5}
    how = settings(root, "detect", data=data, batch=-1, **how)
    whole = new_model(root)
    whole.train(trainer=Recording, **how)
    objects = sum(len(sample.fields["boxes"]) for sample in data["train"])
    assert [count == objects for _, _, count, _ in seen_by(whole.trainer)] == [False, False, True, True]

    broken = new_model(root)
    with mock.patch.object(Recording, "stops_in", 3), pytest.raises(Interrupted):
        broken.train(trainer=Recording, **how)
    last = broken.trainer.last
    assert b"imgpack.dataset" not in pickle.dumps(YOLO(last).ckpt)
    with pytest.raises(OptionError, match="Give them as `data` again"):
        YOLO(last).train(trainer=Recording, resume=True)
    YOLO(last).train(trainer=Recording, resume=True, data=data)
    assert seen_by(broken.trainer) == seen_by(whole.trainer)


class OnTwoCpuRanks(Recording):
    """Ultralytics starts ranks only for GPUs. This has it start two, and stands in for what they ask of CUDA."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.world_size = 2
        self.ddp = LOCAL_RANK == -1

    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")
        module = ultralytics.engine.validator
        backend, wrap = module.AutoBackend, torch.nn.parallel.DistributedDataParallel.__init__
        module.AutoBackend = lambda **options: backend(**options | {"device": self.device})
        torch.cuda.current_device = lambda: 0
        torch.nn.parallel.DistributedDataParallel.__init__ = lambda *given, device_ids, **rest: wrap(*given, **rest)

    def final_eval(self):
        super().final_eval()
        if RANK == 0:
            (self.save_dir / "final.json").write_text(json.dumps(self.metrics, default=float))


def test_ranks_share_each_epoch_and_the_validation(root, trained):
    dataset = imgpack.open("detect-packed/train").subset(range(21))
    model = YOLO(trained["detect"].trainer.best)
    data = {"train": dataset, "val": "detect-packed/val"}
    model.train(trainer=OnTwoCpuRanks, **settings(root, "detect", data=data, epochs=2, close_mosaic=1, lr0=0.001))
    seen = seen_by(model.trainer, 0) + seen_by(model.trainer, 1)
    orders = [[key for at, keys, *_ in seen if at == epoch for key in keys] for epoch in range(2)]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == sorted(each.key for each in dataset)
    final = json.loads((model.trainer.save_dir / "final.json").read_text())
    alone = validated(root, model, batch=8).box.map50
    assert final["metrics/mAP50(B)"] == pytest.approx(alone, abs=0.005) and alone > 0.3
