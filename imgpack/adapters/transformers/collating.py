"""What all the collators do: take items apart, pad their images, and number classes as the model does."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from imgpack.dataset import Dataset, View, view_of
from imgpack.dataset.items import CORNERS
from imgpack.errors import OptionError, listed
from imgpack.fields import Objects
from imgpack.loader.targets import Instances, objects_by_picture

Target = Mapping[str, Any]  # all of an item but its image
NO_CLASS = -1


def config_of(model: Any) -> Any:
    config = getattr(getattr(model, "module", model), "config", model)
    if not hasattr(config, "id2label"):
        raise OptionError(f"Expected a model of transformers or its config, not {type(model).__name__}.")
    return config


def view_behind(dataset: Any) -> View:
    """The view of a Dataset, or of what its `to_torch` returned."""
    behind = getattr(dataset, "dataset", dataset)
    if not isinstance(behind, Dataset):
        raise OptionError(f"Expected a dataset that imgpack.open gave, not {type(dataset).__name__}.")
    return view_of(behind)


def objects_of(view: View) -> Objects:
    if view.fields.objects is None:
        raise OptionError(f"{view.path} has no objects. Open or pack it with annotations.")
    return view.fields.objects


def taken_apart(items: Sequence[Any], needed: Sequence[str]) -> tuple[list[torch.Tensor], list[Target]]:
    """The images and the targets, which have all that is `needed`."""
    first = items[0]
    if isinstance(first, Mapping):
        images = [item.get("pixel_values") for item in items]
        targets = list(items)
        if any(name not in first for name in needed) and first.keys() <= {"pixel_values", "labels"}:
            cause = "The items have lost their fields, which the Trainer removes from dicts"
            raise OptionError(f"{cause}. Call to_torch without as_dict, or set remove_unused_columns=False.")
    elif isinstance(first, tuple | list) and isinstance(first[-1], Mapping):
        images = [item[0] for item in items]
        targets = [item[1] for item in items]
    else:
        raise OptionError(f"The items have no fields. Give to_torch fields={list(needed)}.")
    if lacking := [name for name in needed if name not in targets[0]]:
        raise OptionError(
            f"The items have no {lacking[0]!r}. Name it in to_torch's `fields`, with the others it needs."
        )
    if not isinstance(images[0], torch.Tensor):
        cause = f"An item's image must be one tensor, not {type(images[0]).__name__}"
        raise OptionError(f"{cause}. Give to_torch one recipe, or a transform that ends in a tensor.")
    return images, targets


def stacked(pictures: Sequence[torch.Tensor], fill: float = 0) -> torch.Tensor:
    """Stacks the pictures, padded on the right and below to the largest size."""
    size = largest(pictures)
    return torch.stack([padded(picture, size, fill) for picture in pictures])


def largest(pictures: Sequence[torch.Tensor]) -> tuple[int, int]:
    return max(picture.shape[-2] for picture in pictures), max(picture.shape[-1] for picture in pictures)


def padded(picture: torch.Tensor, size: Sequence[int], fill: float = 0) -> torch.Tensor:
    if tuple(picture.shape[-2:]) == tuple(size):
        return picture
    return torch.nn.functional.pad(
        picture, (0, size[1] - picture.shape[-1], 0, size[0] - picture.shape[-2]), value=fill
    )


def whole_bounds(size: Sequence[int]) -> torch.Tensor:
    return torch.tensor([0, 0, size[1], size[0]])


def bounds_of(images: Sequence[torch.Tensor], targets: Sequence[Target]) -> torch.Tensor:
    """N x 4: each picture's bounds in its image. Only a recipe records its padding; otherwise it is the whole image."""
    each = zip(images, targets, strict=True)
    return torch.stack([target.get("bounds", whole_bounds(image.shape[-2:])) for image, target in each])


def pixel_mask(bounds: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    mask = torch.zeros(len(bounds), *size, dtype=torch.int64)
    for own, (left, top, right, bottom) in zip(mask, bounds.tolist(), strict=True):
        own[top:bottom, left:right] = 1
    return mask


def moved(points: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """... x 2 points by ... x 3 x 3 matrices. It has no matrix product, which autocast and TF32 would round."""
    whole = (points[..., None, :] * matrices[..., :2]).sum(-1) + matrices[..., 2]
    return whole[..., :2] / whole[..., 2:]


def id_digest(image_id: Any) -> int:
    """The Trainer gathers only tensors of one shape from its ranks, and an image's id may be text of any length."""
    return int.from_bytes(hashlib.blake2b(repr(image_id).encode(), digest_size=7).digest(), "little")


def class_digests(classes: Sequence[str]) -> list[int]:
    """Classes that share a name are told apart by their order."""
    return [id_digest((name, classes[:at].count(name))) for at, name in enumerate(classes)]


def no_way_back() -> OptionError:
    cause = "Predictions can be mapped back to the source's pixels only under a recipe"
    return OptionError(f"{cause}. Evaluate on to_torch(recipe), whatever transform you train with.")


class ModelClasses:
    """Takes a dataset's classes to a model's labels and back. A pretrained head may have more, or another order."""

    def __init__(self, config: Any, view: View) -> None:
        self.objects = objects_of(view)
        classes = self.objects.classes
        labels = {name: int(label) for label, name in config.id2label.items()}
        if labels.keys() >= set(classes):
            self._labels = torch.tensor([labels[name] for name in classes], dtype=torch.int64)
        elif config.num_labels >= len(classes) and _are_in_order(classes, labels, config.num_labels):
            self._labels = torch.arange(len(classes))
        else:
            unknown = listed((repr(name) for name in classes if name not in labels), 3)
            cause = f"has {len(classes)} classes, and the model's {config.num_labels} labels lack {unknown}"
            raise OptionError(f"{view.path} {cause}. Make the model with id2label=dict(enumerate(dataset.classes)).")
        self._classes = torch.full((config.num_labels,), NO_CLASS)
        self._classes[self._labels] = torch.arange(len(classes))
        self._digests = torch.full((config.num_labels,), NO_CLASS)
        self._digests[self._labels] = torch.tensor(class_digests(classes), dtype=torch.int64)

    def objects_in(self, targets: Sequence[Target], crowds: bool) -> list[Instances]:
        """Each target's objects, with boxes as corners and labels numbered as the model's."""
        fields = {name: [target[name] for target in targets] for name in targets[0]}
        if CORNERS in targets[0]:
            fields["boxes"] = [target[CORNERS] for target in targets]
        elif (form := getattr(fields["boxes"][0], "format", None)) and form.name != "XYXY":
            raise OptionError(f"The boxes are {form.name}, not corners. Leave ConvertBoundingBoxFormat out.")
        each = objects_by_picture(fields, self.objects, crowds)
        plain = ({name: values.as_subclass(torch.Tensor) for name, values in own.items()} for own in each)
        return [own | {"labels": self._labels[own["labels"]]} for own in plain]

    def needed(self, crowds: bool) -> list[str]:
        return ["boxes", "labels", *([] if crowds or "iscrowd" not in self.objects.parts else ["iscrowd"])]

    def classes_of(self, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        """The classes of a model's labels: by number, and by name since the evaluated dataset may be renumbered."""
        tables = {"labels": self._classes, "class_digests": self._digests}
        return {name: table.to(labels.device)[labels] for name, table in tables.items()}


def _are_in_order(classes: list[str], labels: dict[str, int], count: int) -> bool:
    """Whether a model whose names differ can be taken to number the classes as the dataset does."""
    if all(name == f"LABEL_{label}" for name, label in labels.items()):  # as `num_labels` alone names them
        return True
    return count == len(classes) and all(labels.get(name, at) == at for at, name in enumerate(classes))
