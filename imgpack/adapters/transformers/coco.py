"""Predictions and annotations in the forms that pycocotools reads."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from imgpack.adapters.transformers import collating
from imgpack.dataset import View
from imgpack.dataset.frames import picture_sizes
from imgpack.dataset.items import image_ids
from imgpack.errors import OptionError, counted, warn
from imgpack.fields import OBJECTS, OUTLINES, Objects, Outlines, Routes, as_run_lengths, boxes_as
from imgpack.tools.coco_file import category_ids_of

_AT_ONCE = 1024  # samples


def coco_results(predictions: Any, dataset: Any, threshold: float = 0.0) -> list[dict[str, Any]]:
    """COCO's results, in the source's pixels, image ids and category ids: for `COCO.loadRes` or `json.dump`.

    predictions: What the Trainer gives `compute_metrics` or returns from `predict`, if a collator's `detections` is its
        `preprocess_logits_for_metrics`. In a loop of your own, what `detections` returns, or a list of those.
    dataset: The one that was evaluated. Its classes are matched with the collator's by name.
    threshold: The least score.
    """
    view = collating.view_behind(dataset)
    objects = collating.objects_of(view)
    category_ids = dict(zip(collating.class_digests(objects.classes), category_ids_of(objects), strict=True))
    ids = {collating.id_digest(image_id): image_id for image_id in _distinct_ids(view)}
    results = []
    strays = 0
    for found in _by_image(getattr(predictions, "predictions", predictions)):
        image_id = ids.get(int(found["id_digest"]))
        if image_id is None:
            raise OptionError(f"{view.path} lacks some images of these predictions. Give the evaluated dataset.")
        is_kept = (found["labels"] != collating.NO_CLASS) & (found["scores"] >= threshold)
        is_known = np.isin(found["class_digests"], list(category_ids))
        strays += int((is_kept & ~is_known).sum())
        is_kept &= is_known
        if "boxes" in found:
            name = "bbox"
            places = boxes_as("XYWH", found["boxes"][is_kept]).tolist()
        else:
            name = "segmentation"
            places = list(map(_run_lengths, found[OUTLINES][is_kept]))
        each = zip(found["class_digests"][is_kept].tolist(), found["scores"][is_kept].tolist(), places, strict=True)
        for kind, score, place in each:
            results.append({"image_id": image_id, "category_id": category_ids[kind], name: place, "score": score})
    if strays:
        cause = f"it lacks the classes of {counted(strays, 'prediction')}, so the results leave those out"
        warn(f"{view.path}: {cause}. Open it with the classes of the collator's dataset, as classes=train.classes.")
    return results


def coco_truth(dataset: Any, *, masks: bool = False) -> Any:
    """The dataset's own objects as pycocotools' `COCO`, with the pixels and ids that `coco_results` has.

    masks: Add the outlines, to evaluate masks.
    """
    from pycocotools.coco import COCO

    view = collating.view_behind(dataset)
    objects = collating.objects_of(view)
    category_ids = category_ids_of(objects)
    images = []
    annotations: list[dict[str, Any]] = []
    for image, rows in _annotated_images(view, masks):
        images.append(image)
        for row in rows:
            category_id = category_ids[row.pop("labels")]
            annotations.append(row | {"id": len(annotations) + 1, "image_id": image["id"], "category_id": category_id})
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, objects.classes, strict=True)]
    truth = COCO()
    truth.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    truth.createIndex()
    return truth


def _distinct_ids(view: View) -> list[Any]:
    ids = image_ids(view, np.arange(len(view)))
    if len(set(ids)) < len(ids):
        raise OptionError(f"{view.path} has images with the same id. Evaluate each of its sources by itself.")
    return ids


def _by_image(predictions: Any) -> Iterator[dict[str, np.ndarray]]:
    """With `eval_do_concat_batches=False`, the Trainer gives a list of batches."""
    for batch in predictions if isinstance(predictions, list) else [predictions]:
        if not isinstance(batch, Mapping) or "id_digest" not in batch:
            cause = "These are a model's raw outputs, which do not say where their images are from"
            remedy = "Give the Trainer preprocess_logits_for_metrics=collator.detections, or call that yourself."
            raise OptionError(f"{cause}. {remedy}")
        for at in range(len(batch["id_digest"])):
            yield {name: torch.as_tensor(rows[at]).cpu().numpy() for name, rows in batch.items()}


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    return as_run_lengths(mask) | {"size": list(mask.shape)}


def _annotated_images(view: View, masks: bool) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Each image's entry and its objects, as large as they were before any pack shrank them."""
    store = view.fields.needed_for(view.fields.chosen_parts(["boxes", OUTLINES] if masks else ["boxes"], view.path))
    ids = _distinct_ids(view)
    for start in range(0, len(view), _AT_ONCE):
        indices = np.arange(start, min(start + _AT_ONCE, len(view)))
        sizes = picture_sizes(view.source, view.rows(indices), view.max_pixels).tolist()
        about = ids[start : start + _AT_ONCE], view.keys(indices), map(tuple, sizes), view.original_sizes(indices)
        for contents, image_id, key, size, original in zip(store.contents(view.rows(indices)), *about, strict=True):
            if original:
                route = Routes.resizing(size, original)
                fields = (field for field in store.fields if isinstance(field, Objects | Outlines))
                contents = {field.name: field.moved(contents[field.name], route) for field in fields}
            width, height = original or size
            yield {"id": image_id, "file_name": key, "width": width, "height": height}, _rows(contents)


def _rows(contents: dict[str, Any]) -> list[dict[str, Any]]:
    own = contents[OBJECTS]
    boxes = boxes_as("XYWH", own["boxes"])
    columns = {
        "bbox": boxes.tolist(),
        "labels": own["labels"].tolist(),
        "area": own.get("area", boxes[:, 2] * boxes[:, 3]).tolist(),
        "iscrowd": own.get("iscrowd", np.zeros(len(boxes), int)).tolist(),
    }
    if OUTLINES in contents:
        columns["segmentation"] = json.loads(contents[OUTLINES])
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
