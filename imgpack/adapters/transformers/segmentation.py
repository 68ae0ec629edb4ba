"""SegFormer and Mask2Former."""

from collections.abc import Sequence
from typing import Any

import torch

from imgpack.adapters.transformers import collating
from imgpack.dataset import View
from imgpack.errors import OptionError, listed
from imgpack.fields import OUTLINES, class_masks

_PADDING = 255  # a recipe's own mask_fill


class SegformerCollator:
    """Makes `pixel_values` and `labels`, for SegFormer and any model that takes a class for each pixel.

    model: The model or its config, which says how many labels there are and which one the loss ignores.
    mask: The name of the mask with the classes, if the dataset has several.
    """

    def __init__(self, model: Any, dataset: Any, *, mask: str | None = None) -> None:
        config = collating.config_of(model)
        ignored = getattr(config, "semantic_loss_ignore_index", _PADDING)
        self._masks = _ClassMasks(collating.view_behind(dataset), mask, config.num_labels, ignored)

    def __call__(self, items: Sequence[Any]) -> dict[str, torch.Tensor]:
        images, targets = collating.taken_apart(items, [self._masks.name])
        return {"pixel_values": collating.stacked(images), "labels": self._masks.stacked(targets)}


class Mask2FormerCollator:
    """Makes `pixel_values`, `pixel_mask`, `mask_labels` and `class_labels`, for Mask2Former and MaskFormer.

    dataset: If it has outlines, each object is a segment, and classes are matched as `DetrCollator` matches them.
        Otherwise each class in its mask is a segment.
    mask: The name of a mask, to segment by its classes although the dataset has outlines or other masks.
    crowds: Keep the objects marked `iscrowd`.
    """

    def __init__(self, model: Any, dataset: Any, *, mask: str | None = None, crowds: bool = False) -> None:
        config = collating.config_of(model)
        view = collating.view_behind(dataset)
        self._crowds = crowds
        self._segments: collating.ModelClasses | _ClassMasks
        if mask is None and OUTLINES in view.fields.parts:
            self._segments = collating.ModelClasses(config, view)
        else:
            self._segments = _ClassMasks(view, mask, config.num_labels, getattr(config, "ignore_value", _PADDING))

    def __call__(self, items: Sequence[Any]) -> dict[str, Any]:
        if isinstance(self._segments, _ClassMasks):
            images, targets = collating.taken_apart(items, [self._segments.name])
            segments = list(map(self._segments.by_class, self._segments.stacked(targets)))
        else:
            images, targets = collating.taken_apart(items, [*self._segments.needed(self._crowds), OUTLINES])
            segments = list(map(_visible, self._segments.objects_in(targets, self._crowds)))
        size = collating.largest(images)
        return {
            "pixel_values": collating.stacked(images),
            "pixel_mask": collating.pixel_mask(collating.bounds_of(images, targets), size),
            "mask_labels": [collating.padded(masks, size).float() for masks, _ in segments],
            "class_labels": [labels for _, labels in segments],
        }

    def detections(self, outputs: Any, items: Sequence[Any]) -> dict[str, Any]:
        """The objects that the model found in the batch of these items, for `coco_results`.

        It has an entry for each image: `scores`, `labels` in the dataset's classes, and `masks` of the source's size.
        """
        if isinstance(self._segments, _ClassMasks):
            raise OptionError("COCO's results are of objects, and this collator segments by the classes of a mask.")
        images, targets = collating.taken_apart(items, [])
        if "matrix" not in targets[0]:
            raise collating.no_way_back()
        chances = outputs["class_queries_logits"].detach().float().softmax(2)[..., :-1]  # the last is "no object"
        scores, places = chances.flatten(1).topk(chances.shape[1])
        masks = []
        for at, target in enumerate(targets):
            logits = outputs["masks_queries_logits"][at].detach().float()[places[at] // chances.shape[2]]
            is_inside = logits > 0
            # As in the paper, a score also counts how sure the model is of the mask's pixels.
            scores[at] *= (logits.sigmoid() * is_inside).sum((1, 2)) / is_inside.sum((1, 2)).clamp(min=1)
            masks.append(_in_source(logits, target, collating.largest(images)))
        classes = self._segments.classes_of(places % chances.shape[2])
        digests = torch.tensor([collating.id_digest(target["image_id"]) for target in targets])
        return {"id_digest": digests, "scores": scores, "masks": masks, **classes}


class _ClassMasks:
    """One mask of a dataset, as a model's labels."""

    def __init__(self, view: View, name: str | None, label_count: int, ignored: int) -> None:
        names = [mask.name for mask in view.fields.masks]
        if not names:
            raise OptionError(f"{view.path} has no masks. Open or pack it with masks.")
        likely = [mask.name for mask in class_masks(view.fields.fields)] if name is None else [name]
        if len(likely) != 1 or likely[0] not in names:
            raise OptionError(f"{view.path} has the masks {listed(map(repr, names), 9)}. Choose one with `mask=`.")
        self.name = likely[0]
        self._label_count = max(label_count, 2)  # one label means object or background
        self._ignored = ignored

    def stacked(self, targets: Sequence[collating.Target]) -> torch.Tensor:
        masks = [torch.as_tensor(target[self.name]).as_subclass(torch.Tensor).long() for target in targets]
        labels = collating.stacked(masks, self._ignored)
        is_unknown = (labels != self._ignored) & ((labels < 0) | (labels >= self._label_count))
        if is_unknown.any():  # on a GPU, the loss would fail with no word of the cause
            cause = f"{self.name!r} holds {labels[is_unknown][0]}, but the model has {self._label_count} labels"
            remedy = "Give the model more labels, or change the mask's values with class_map or the recipe's mask_fill."
            raise OptionError(f"{cause} and ignores only {self._ignored}. {remedy}")
        return labels

    def by_class(self, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A mask for each class that is there, and those classes."""
        classes = labels.unique()
        classes = classes[classes != self._ignored]
        return labels == classes[:, None, None], classes


def _visible(objects: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The masks and labels of the objects that have pixels.

    A crop may leave only an empty corner of an object's box.
    """
    has_pixels = objects[OUTLINES].flatten(1).any(1).bool()
    return objects[OUTLINES][has_pixels], objects["labels"][has_pixels]


def _in_source(logits: torch.Tensor, target: collating.Target, image_size: tuple[int, int]) -> torch.Tensor:
    """Masks of the source's size, from logits that cover the whole image. They are false where it was cropped."""
    height, width = target["orig_size"].tolist()
    centres = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2) + 0.5
    grid = collating.moved(centres, target["matrix"]) / torch.tensor(image_size[::-1]) * 2 - 1
    grid = grid.to(logits.device)
    sampled = torch.nn.functional.grid_sample(logits[None], grid[None], padding_mode="border", align_corners=False)
    return (sampled[0] > 0) & (grid.abs() <= 1).all(2)
