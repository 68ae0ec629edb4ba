"""The Trainer predicts with a detector that answers with its targets: `with_detr IMAGES FOLDER`."""

import json
import sys
from pathlib import Path

import torch
from pycocotools.cocoeval import COCOeval

import imgpack
from imgpack.adapters.transformers import DetrCollator, coco_results

QUERIES = 5


def perfect_outputs(labels, config):
    has_no_object_class = config.model_type in ("detr", "yolos")
    logits = torch.full((len(labels), QUERIES, config.num_labels + has_no_object_class), -10.0)
    logits[..., config.num_labels :] = 0
    boxes = torch.full((len(labels), QUERIES, 4), 0.5)
    for at, label in enumerate(labels):
        count = len(label["boxes"])
        logits[at, torch.arange(count), label["class_labels"]] = 10
        boxes[at, :count] = label["boxes"]
    return {"loss": torch.tensor(0.0), "logits": logits, "pred_boxes": boxes}


def average_precision(results, truth, image_ids=None, kind="bbox"):
    truth.dataset.setdefault("info", {})
    for annotation in truth.dataset["annotations"]:
        annotation.setdefault("iscrowd", 0)
        annotation["id"] += 1  # pycocotools takes a match with id 0 for none
    truth.createIndex()
    scoring = COCOeval(truth, truth.loadRes([dict(result) for result in results]), kind)
    scoring.params.imgIds = list(image_ids or truth.imgs)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return round(scoring.stats[0], 6)


if __name__ == "__main__":
    from transformers import DetrConfig, Trainer, TrainingArguments

    class Oracle(torch.nn.Linear):
        config = DetrConfig(num_labels=3)

        def forward(self, pixel_values, pixel_mask, labels):
            return perfect_outputs(labels, self.config)

    folder = Path(sys.argv[2])
    dataset = imgpack.open(sys.argv[1], annotations=folder / "coco.json").subset(range(11))
    collator = DetrCollator(Oracle.config, dataset)
    running = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(str(folder), per_device_eval_batch_size=2, **running)
    trainer = Trainer(Oracle(1, 1), arguments, collator, preprocess_logits_for_metrics=collator.detections)
    predictions = trainer.predict(dataset.to_torch(imgpack.augment.Recipe([imgpack.augment.Resize(32)])))
    if trainer.is_world_process_zero():
        (folder / "results.json").write_text(json.dumps(coco_results(predictions, dataset, threshold=0.5)))
    torch.distributed.destroy_process_group()
