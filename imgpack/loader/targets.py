"""A batch's objects in the forms that models take them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Objects = dict[str, torch.Tensor]  # one picture's


class Pictured(NamedTuple):
    """One view of a batch."""

    images: torch.Tensor
    objects: list[Objects]
    sizes: torch.Tensor  # height and width, without the batch's padding
    source_sizes: torch.Tensor
    image_ids: list[Any]


def _centred(boxes: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """Centre, width and height, as shares of a picture of this height and width."""
    return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1) / size.flip(0).repeat(2)


def _as_coco_has_them(own: Objects) -> Objects:
    """COCO's evaluation asks for areas and crowds."""
    boxes = own["boxes"]
    return {"area": (boxes[:, 2:] - boxes[:, :2]).prod(1), "iscrowd": torch.zeros_like(own["labels"]), **own}


def _torchvision(view: Pictured) -> list[dict[str, Any]]:
    """Its class 0 is the background."""
    each = zip(view.objects, view.image_ids, strict=True)
    return [_as_coco_has_them(own) | {"labels": own["labels"] + 1, "image_id": image_id} for own, image_id in each]


def _transformers(view: Pictured) -> list[dict[str, Any]]:
    """As DETR's processor makes them."""
    targets = []
    for own, size, source_size, image_id in zip(*view[1:], strict=True):
        target = _as_coco_has_them(own) | {
            "boxes": _centred(own["boxes"], size),
            "size": size,
            "orig_size": source_size,
        }
        target["class_labels"] = target.pop("labels")
        if isinstance(image_id, int):
            target["image_id"] = size.new_tensor([image_id])
        targets.append(target)
    return targets


def _ultralytics(view: Pictured) -> dict[str, Any]:
    """The batch that its models' `loss` takes."""
    size, objects = view.sizes.new_tensor(view.images.shape[2:]), view.objects
    whole = {name: torch.cat([own[name] for own in objects]) for name in objects[0] if name != "masks"}
    counts = size.new_tensor([len(own["labels"]) for own in objects])
    batch = {"img": view.images, "bboxes": _centred(whole["boxes"], size), "cls": whole["labels"][:, None].float()}
    batch["batch_idx"] = torch.repeat_interleave(counts).float()
    if "keypoints" in whole:
        batch["keypoints"] = whole["keypoints"] / torch.cat([size.flip(0), size.new_ones(1)])
    if "masks" in objects[0]:
        numbered = [_numbered(own["masks"]) for own in objects]
        batch["masks"] = torch.stack(numbered)
        classes = (torch.cat([size.new_zeros(1), own["labels"]]) for own in objects)
        batch["sem_masks"] = torch.stack([of[mask] for of, mask in zip(classes, numbered, strict=True)])
    return batch


def _numbered(masks: torch.Tensor) -> torch.Tensor:
    """One mask, with each object's place from 1. Smaller objects lie on top."""
    out = masks.new_zeros(masks.shape[1:], dtype=torch.int32)
    for at in masks.sum((1, 2)).argsort(descending=True).tolist():
        out.masked_fill_(masks[at].bool(), at + 1)
    return out


STYLES: dict[str, Callable[[Pictured], Any]] = {
    "torchvision": _torchvision,
    "transformers": _transformers,
    "ultralytics": _ultralytics,
}
