"""DETR and its family."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from imgpack.adapters.transformers import collating
from imgpack.errors import OptionError
from imgpack.fields import OUTLINES
from imgpack.loader.targets import STYLES, RecipeOutput

# By model type: whether boxes are shares of what `pixel_mask` leaves, or else of the whole image.
_GOES_BY_MASK = dict.fromkeys(["detr", "conditional_detr", "deformable_detr", "dab-detr", "table-transformer"], True)
_GOES_BY_MASK |= dict.fromkeys(["yolos", "rt_detr", "rt_detr_v2", "d_fine"], False)
_CORNERS = [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]]  # from a box's centre, in its sides


class DetrCollator:
    """Makes `pixel_values`, `labels` and, for a model that goes by it, `pixel_mask`.

    model: A detector of DETR's family, or its config.
    dataset: Its classes are matched with the model's `id2label` by name, or else by their order.
    pixel_mask: Whether the model predicts shares of the picture without its padding. By default its type tells.
    crowds: Keep the objects marked `iscrowd`, which the models' own processors leave out.
    """

    def __init__(self, model: Any, dataset: Any, *, pixel_mask: bool | None = None, crowds: bool = False) -> None:
        config = collating.config_of(model)
        if pixel_mask is None and config.model_type not in _GOES_BY_MASK:
            cause = f"It is not known whether a model of type {config.model_type!r} goes by a pixel_mask"
            raise OptionError(f"{cause}. Give pixel_mask=True if it does, as DETR does, and else pixel_mask=False.")
        self._goes_by_mask = _GOES_BY_MASK[config.model_type] if pixel_mask is None else pixel_mask
        self._label_count = config.num_labels
        self._classes = collating.ModelClasses(config, collating.view_behind(dataset))
        self._crowds = crowds

    def __call__(self, items: Sequence[Any]) -> dict[str, Any]:
        images, targets = collating.taken_apart(items, self._classes.needed(self._crowds))
        batch = {"pixel_values": collating.stacked(images)}
        size = collating.largest(images)
        if self._goes_by_mask:
            frames = collating.bounds_of(images, targets)
            batch["pixel_mask"] = collating.pixel_mask(frames, size)
        else:
            frames = collating.whole_bounds(size).repeat(len(images), 1)
        objects = self._classes.objects_in(targets, self._crowds)
        source_sizes = [target.get("orig_size", torch.tensor(size)) for target in targets]
        ids = [target.get("image_id") for target in targets]
        style = STYLES["detr" if self._goes_by_mask else "transformers"]
        labels = style(RecipeOutput(batch["pixel_values"], objects, frames, torch.stack(source_sizes), ids))
        for label, target, frame, image_id in zip(labels, targets, frames, ids, strict=True):
            if OUTLINES in label:
                label[OUTLINES] = collating.padded(label[OUTLINES], size)
            if "matrix" in target and image_id is not None:
                label["to_source"] = _to_source(target["matrix"], frame)
                label["id_digest"] = torch.tensor([collating.id_digest(image_id)])
        return batch | {"labels": labels}

    def detections(self, outputs: Any, labels: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        """What the model found in a batch, for `coco_results`. It is the Trainer's `preprocess_logits_for_metrics`.

        It has a row for each image: `scores`, `labels` in the dataset's classes, and `boxes` in the source's pixels.
        """
        if "to_source" not in labels[0]:
            raise collating.no_way_back()
        to_source = torch.stack([label["to_source"] for label in labels])
        digests = torch.cat([label["id_digest"] for label in labels])
        if isinstance(outputs, Mapping):
            logits = outputs["logits"]
            boxes = outputs["pred_boxes"]
        else:
            logits, boxes = [each for each in outputs if isinstance(each, torch.Tensor) and each.ndim == 3][:2]
            # The Trainer would next join its copy of these across ranks and batches, which fails for ragged targets.
            labels.clear()
        scores, queries, found = self._best(logits.detach().float())
        boxes = boxes.detach().float().take_along_dim(queries[..., None], 1)
        boxes = _moved_boxes(boxes, to_source.to(boxes))
        return {"id_digest": digests, "scores": scores, "boxes": boxes} | self._classes.classes_of(found)

    def _best(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The score, query and label of as many detections as there are queries, as the models' processors choose."""
        count = logits.shape[1]
        if logits.shape[2] > self._label_count:  # the last label is "no object"
            scores, labels = logits.softmax(2)[..., :-1].max(2)
            return scores, torch.arange(count, device=logits.device).expand_as(labels), labels
        scores, places = logits.sigmoid().flatten(1).topk(count)
        return scores, places // self._label_count, places % self._label_count


def _to_source(matrix: torch.Tensor, frame: torch.Tensor) -> torch.Tensor:
    """3 x 3: from shares of the frame to the source's pixels."""
    left, top, right, bottom = frame.tolist()
    to_image = torch.tensor([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]], dtype=torch.float64)
    return (matrix.double().inverse() @ to_image).float()


def _moved_boxes(centred: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """N x Q x 4: x1, y1, x2, y2 around each box's corners, once its image's matrix has moved them."""
    corners = centred[..., None, :2] + centred[..., None, 2:] * centred.new_tensor(_CORNERS)
    points = collating.moved(corners, matrices[:, None, None])
    return torch.cat([points.amin(2), points.amax(2)], 2)
