"""A batch's objects in the forms that models take them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from imgpack.errors import OptionError, warn
from imgpack.fields import OUTLINES, Objects

Instances = dict[str, torch.Tensor]  # one picture's


class RecipeOutput(NamedTuple):
    """What one recipe made of a batch."""

    images: torch.Tensor
    objects: list[Instances]
    frames: torch.Tensor  # x1, y1, x2, y2 of the part of each image that the model's boxes are relative to
    source_sizes: torch.Tensor
    image_ids: list[Any]


def objects_by_picture(fields: dict[str, Any], objects: Objects | None, crowds: bool) -> list[Instances]:
    if objects is None:
        raise OptionError("targets are of objects, and this dataset has none. Use batch.labels or batch.fields.")
    drops_crowds = not crowds and "iscrowd" in objects.parts
    needed = ("boxes", "labels", "iscrowd") if drops_crowds else ("boxes", "labels")
    if lacking := [name for name in needed if name not in fields]:
        raise OptionError(f"These targets need {lacking[0]!r}. Add it to the loader's fields.")
    names = [name for name in (*objects.parts, OUTLINES) if name in fields]
    each = [{name: torch.as_tensor(fields[name][at]) for name in names} for at in range(len(fields["boxes"]))]
    if drops_crowds:
        return [{name: values[own["iscrowd"] == 0] for name, values in own.items()} for own in each]
    return each


def _centred(boxes: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """Centre, width and height, as fractions of a picture of this height and width."""
    return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1) / size.flip(0).repeat(2)


def _as_coco_has_them(own: Instances) -> Instances:
    """COCO's evaluation asks for areas and crowds."""
    boxes = own["boxes"]
    return {"area": (boxes[:, 2:] - boxes[:, :2]).prod(1), "iscrowd": torch.zeros_like(own["labels"]), **own}


def _torchvision(output: RecipeOutput) -> list[dict[str, Any]]:
    """Its class 0 is the background."""
    each = zip(output.objects, output.image_ids, strict=True)
    return [_as_coco_has_them(own) | {"labels": own["labels"] + 1, "image_id": image_id} for own, image_id in each]


def _transformers(output: RecipeOutput) -> list[dict[str, Any]]:
    """As its image processors make them."""
    targets = []
    for own, frame, source_size, image_id in zip(*output[1:], strict=True):
        corner = frame[:2]
        size = (frame[2:] - corner).flip(0)
        target = _as_coco_has_them(own) | {
            "boxes": _centred(own["boxes"] - corner.repeat(2), size),
            "size": size,
            "orig_size": source_size,
        }
        target["class_labels"] = target.pop("labels")
        if isinstance(image_id, int):
            target["image_id"] = size.new_tensor([image_id])
        targets.append(target)
    return targets


def _detr(output: RecipeOutput) -> list[dict[str, Any]]:
    """The same, with the pictures alone for frames."""
    if output.frames[:, :2].any():
        cause = "DETR expects each picture in the top left corner, and loses much of its score on padding there"
        warn(f"{cause}. In place of a letterbox or a padded crop, use [RandomShortestSize, Normalize, PadToBatch].")
    return _transformers(output)


def _ultralytics(output: RecipeOutput, mask_ratio: int, overlap_mask: bool) -> dict[str, Any]:
    """The batch that its models' `loss` takes."""
    size = output.frames.new_tensor(output.images.shape[2:])
    objects = output.objects
    whole = {name: torch.cat([own[name] for own in objects]) for name in objects[0] if name != "masks"}
    counts = size.new_tensor([len(own["labels"]) for own in objects])
    batch = {"img": output.images, "bboxes": _centred(whole["boxes"], size), "cls": whole["labels"][:, None].float()}
    batch["batch_idx"] = torch.repeat_interleave(counts).float()
    if "keypoints" in whole:
        batch["keypoints"] = whole["keypoints"] / torch.cat([size.flip(0), size.new_ones(1)])
    if "masks" in objects[0]:
        masks = [_shrunk(own["masks"], mask_ratio) for own in objects]
        numbered = list(map(_numbered, masks))
        batch["masks"] = torch.stack(numbered) if overlap_mask else torch.cat(masks)
        classes = (torch.cat([size.new_zeros(1), own["labels"]]) for own in objects)
        batch["sem_masks"] = torch.stack([of[mask] for of, mask in zip(classes, numbered, strict=True)])
    return batch


def _shrunk(masks: torch.Tensor, ratio: int) -> torch.Tensor:
    """A pixel is set if at least half of the four around its centre are."""
    if ratio > min(masks.shape[1:]):
        raise OptionError(f"mask_ratio is {ratio}, which is more than a side of the image. Lower it.")
    if ratio == 1:
        return masks
    sums = masks.to(torch.uint8)
    before, after = _around_centres(masks.shape[1], ratio)
    sums = sums[:, before] + sums[:, after]
    before, after = _around_centres(masks.shape[2], ratio)
    sums = sums[:, :, before] + sums[:, :, after]
    return (sums >> 1).clamp_(max=1)


def _around_centres(side: int, ratio: int) -> tuple[Any, Any]:
    """The pixels before and after the centre of each that is `ratio` times as large."""
    if side % ratio == 0:  # slices take a third of the time
        return slice((ratio - 1) // 2, None, ratio), slice(ratio // 2, None, ratio)
    count = side // ratio
    centres = (torch.arange(count) + 0.5) * side / count - 0.5
    return centres.floor().long(), centres.ceil().long()


def _numbered(masks: torch.Tensor) -> torch.Tensor:
    """One mask, with each object's place from 1. Smaller objects lie on top."""
    out = masks.new_zeros(masks.shape[1:], dtype=torch.int32)
    for at in masks.sum((1, 2)).argsort(descending=True).tolist():
        out.masked_fill_(masks[at].bool(), at + 1)
    return out


STYLES: dict[str, Callable[..., Any]] = {
    "torchvision": _torchvision,
    "transformers": _transformers,
    "detr": _detr,
    "ultralytics": _ultralytics,
}
