"""A dataset for torch's own DataLoader."""

import functools
import gc
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imgpack.dataset.albumentations import AlbumentationsCall, is_albumentations, size_of
from imgpack.dataset.items import CORNERS, OF_THE_SOURCE, ItemDict, as_tensors, image_ids, split_choice
from imgpack.dataset.sanitizing import dropping_whole_objects
from imgpack.dataset.view import Indices, Sample, View, contents_of
from imgpack.errors import require, warn
from imgpack.fields import Array, Field, Objects, Outlines, PaintedField, Pair

Names = Sequence[str] | None  # of the image and the label, if items are dicts


class MapDataset:
    """What `Dataset.to_torch` returns."""

    _kinds: dict[str, Field] = {}  # noqa: RUF012  # an earlier release's pickles have none of these
    _names: Names = None
    _asked: Sequence[str] = ()  # the metadata that `fields` named
    _call: AlbumentationsCall | None = None

    def __init__(self, dataset: Any, transform: Any, fields: Sequence[str] | None, names: Names) -> None:
        self._names = names
        self.dataset = dataset
        self.transform = transform
        self.classes = dataset.classes
        self._pid = os.getpid()
        self._choose(fields)

    def _choose(self, fields: Sequence[str] | None) -> None:
        store = self._view.fields
        known = (*OF_THE_SOURCE, "size") if is_albumentations(self.transform) else OF_THE_SOURCE
        fields, self._asked = split_choice(fields, store.parts, known)
        parts = store.chosen_parts(fields, self._view.path)
        self._kinds = {part: field for part in parts for field in store.fields if part in field.parts}
        self._albumentations()

    @property
    def _view(self) -> View:
        return self.dataset._view

    @functools.cached_property
    def targets(self) -> np.ndarray | None:
        return self.dataset.labels

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self._item(self.dataset[index], index)

    def __getitems__(self, indices: Indices) -> list[Any]:
        return list(map(self._item, self.dataset.read(indices), indices))

    def freeze_in_a_worker(self) -> None:
        """A forked worker's first garbage collection would touch, and so copy, every object of its parent."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            gc.freeze()

    def item(self, image: Any, label: Any, fields: dict[str, Any], metadata: Mapping[str, Any] | None = None) -> Any:
        if not (self._names or fields or metadata):
            return image if label is None else (image, label)
        entries = {self._names[0]: image, **fields} if self._names else dict(fields)
        if label is not None:
            entries[self._names[1] if self._names else "label"] = label
        if metadata:
            entries = ItemDict(entries | self._asked_of(metadata), metadata)
        return entries if self._names else (image, entries)

    def _asked_of(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {name: as_tensors(metadata[name]) for name in self._asked if name in metadata}

    def _item(self, sample: Sample, index: int) -> Any:
        self.freeze_in_a_worker()
        image, size = self._picture(sample)
        label = sample.label if sample.label is None or isinstance(sample.label, int) else np.float32(sample.label)
        if call := self._albumentations():
            given = image.permute(1, 2, 0).numpy() if self._view.bands else image
            pixels, fields = call(np.array(given, order="C"), sample, index)
            if not (fields or self._asked):
                return self.item(pixels, label, {})
            metadata = self._of_the_source(index, size) | {"size": np.array(size_of(pixels))}
            if CORNERS in fields:
                metadata[CORNERS] = np.asarray(fields.pop(CORNERS))
            return self.item(pixels, label, fields, metadata)
        asked = self._asked_of(self._of_the_source(index, size)) if self._asked else {}
        if not self._kinds:
            return self.item(image if self.transform is None else self.transform(image), label, asked)
        target = self._target(sample, size[::-1]) | asked | ({} if label is None else {"label": label})
        done = (image, target) if self.transform is None else self._transformed(image, target)
        return self.item(done[0], done[1].pop("label", None), done[1]) if self._names else done

    def _picture(self, sample: Sample) -> tuple[Any, tuple[int, int]]:
        """The image, and its width and height. No PIL image can hold native pixels, so those come as a tensor."""
        if not self._view.bands:
            return (image := sample._image()), image.size
        pixels = sample.decode()
        return _as_tensor(pixels.astype(np.float32)), (pixels.shape[1], pixels.shape[0])

    def _albumentations(self) -> AlbumentationsCall | None:
        """The call for an Albumentations transform, or None. `transform` can be reassigned, as in ImageFolder."""
        if self._call and self._call.transform is self.transform:
            return self._call
        self._call = None
        if is_albumentations(self.transform):
            self._call = AlbumentationsCall(self.transform, self._view.fields, list(self._kinds), self._view.path)
        return self._call

    def _of_the_source(self, index: int, stored_size: tuple[int, int]) -> dict[str, Any]:
        indices = self._view.checked([index])
        width, height = self._view.original_sizes(indices)[0] or stored_size
        return {"image_id": image_ids(self._view, indices)[0], "orig_size": np.array([height, width])}

    def _transformed(self, image: Any, target: dict[str, Any]) -> Any:
        of_objects = [part for part, field in self._kinds.items() if isinstance(field, Objects | Outlines)]
        if "boxes" not in of_objects:
            return self.transform(image, target)
        of_objects += ["visibility"] if "keypoints" in of_objects else []
        done = dropping_whole_objects(self.transform, of_objects)(image, target)
        if isinstance(done, tuple | list) and len(done) == 2 and isinstance(done[1], dict):
            _check_one_row_each({part: done[1].get(part) for part in of_objects})
        return done

    def _target(self, sample: Sample, canvas: tuple[int, ...]) -> dict[str, Any]:
        torch, tv_tensors = (require(name, "torch", "to_torch") for name in ("torch", "torchvision.tv_tensors"))
        target: dict[str, Any] = {}
        for name, field in self._kinds.items():
            if isinstance(field, Array):
                target[name] = field.tensor(field.stored(contents_of(sample)[name]).copy())
                continue
            value = sample.fields[name]
            if isinstance(field, PaintedField):  # torch does little with uint16
                target[name] = tv_tensors.Mask(value.astype(np.int32) if value.dtype == np.uint16 else value)
            elif isinstance(field, Pair):
                target[name] = _as_tensor(value.astype(np.float32) if self._view.bands else value)
            elif name == "boxes":
                target[name] = tv_tensors.BoundingBoxes(value, format="XYXY", canvas_size=canvas)
            elif name == "keypoints" and hasattr(tv_tensors, "KeyPoints"):  # since torchvision 0.23
                target[name] = tv_tensors.KeyPoints(value[..., :2], canvas_size=canvas)
                target["visibility"] = torch.from_numpy(value[..., 2])
            else:
                target[name] = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        return target


def _as_tensor(pixels: np.ndarray) -> Any:
    return require("torchvision.tv_tensors", "torch", "to_torch").Image(pixels.transpose(2, 0, 1))


def _check_one_row_each(values: dict[str, Any]) -> None:
    counts = {part: len(rows) for part, rows in values.items() if getattr(rows, "ndim", 0)}
    if "boxes" in counts and (unlike := [part for part in counts if counts[part] != counts["boxes"]]):
        cause = f"The transform changed the number of boxes but not of {', '.join(unlike)}, which no longer line up"
        warn(f"{cause}. Filter those too, or leave them out with `fields=[...]`.")
