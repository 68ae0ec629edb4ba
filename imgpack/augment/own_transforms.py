"""Runs a transform that has no counterpart as the user's own step, where that gives what the original would."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from imgpack import hashing
from imgpack.augment.colour import Grayscale, Lambda, WrappedTransform
from imgpack.augment.counterparts import Form, kind_of, name_of
from imgpack.augment.limits import BOXES, KEYPOINTS, MASKS, OF_OBJECTS, TO_TORCH, Limit
from imgpack.augment.planner import Step
from imgpack.errors import OptionError

_TRIED_SHAPES = ((256, 320, 3), (333, 250, 3))
_TRIES = 4  # of each, since a transform may act only now and then
_SHAPE_WITH_FIELDS = (128, 160, 3)
_TRIES_WITH_FIELDS = 16
_KINDS = {"boxes": (BOXES,), "keypoints": (KEYPOINTS,), "mask": MASKS, "masks": MASKS}
_KINDS |= dict.fromkeys(("labels", "iscrowd", "area"), OF_OBJECTS)


def tried_target(height: int, width: int) -> dict[str, Any]:
    """Fields as `to_torch` gives them to a transform: a large object, a tiny one, and a crowd at the edge."""
    import torch
    from torchvision import tv_tensors

    corners = torch.tensor([[0.1, 0.2, 0.6, 0.9], [0.7, 0.1, 0.705, 0.105], [0.5, 0.6, 1, 1]])
    corners *= torch.tensor([width, height, width, height])
    values = (torch.arange(height * width).reshape(height, width) % 256).byte()
    target = {
        "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width)),
        "labels": torch.arange(len(corners)),
        "iscrowd": torch.tensor([0, 0, 1]),
        "area": (corners[:, 2:] - corners[:, :2]).prod(1),
        "mask": tv_tensors.Mask(values),
        "masks": tv_tensors.Mask(torch.stack([values % 3 == number for number in range(len(corners))]).byte()),
    }
    if hasattr(tv_tensors, "KeyPoints"):  # since torchvision 0.23
        target["keypoints"] = tv_tensors.KeyPoints(corners.reshape(-1, 2, 2).clone(), canvas_size=(height, width))
    return target


@dataclasses.dataclass(frozen=True)
class _OnArrays(WrappedTransform):
    transform: Callable[..., Any]
    takes_tensor: bool
    is_wrapped: bool = False  # in tv_tensors.Image
    takes_grey: bool = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        result = self.as_array(self.transform(self.picture(pixels)))
        return result.repeat(3, axis=2) if self.takes_grey and result.shape[2] == 1 else result

    @property
    def name(self) -> str:
        return name_of(self.transform)

    def picture(self, pixels: np.ndarray) -> Any:
        """The pixels as the type that the original transform would get."""
        import torch
        from torchvision import tv_tensors

        if not self.takes_tensor:
            return Image.fromarray(pixels[..., 0] if self.takes_grey else pixels)
        tensor = torch.from_numpy(pixels[..., :1] if self.takes_grey else pixels).permute(2, 0, 1)
        return tv_tensors.Image(tensor) if self.is_wrapped else tensor

    def as_array(self, result: Any) -> np.ndarray:
        import torch

        if self.takes_tensor and isinstance(result, torch.Tensor):
            return result.permute(1, 2, 0).numpy()
        modes = ("RGB", "L") if self.takes_grey else ("RGB",)
        if not self.takes_tensor and isinstance(result, Image.Image) and result.mode in modes:
            return np.atleast_3d(np.asarray(result))
        kind = result.mode if isinstance(result, Image.Image) else type(result).__name__
        raise TypeError(f"it turns the picture into {kind}")

    def limits(self) -> list[Limit]:
        cause = "it changes them, and imgpack can run it only on the image"
        remedy = TO_TORCH
        if kind_of(self.transform) == "Lambda":
            remedy = "If it is meant for the image alone, give it the image's type"
        return [
            Limit(self.name, kinds, cause, remedy, functools.partial(self._changes, key))
            for key, kinds in _KINDS.items()
        ]

    def _changes(self, key: str) -> bool:
        return key in self._changed_keys

    @functools.cached_property
    def _changed_keys(self) -> set[str]:
        """The fields that the transform changes.

        They are tried together, and if the transform fails on that, one by one.
        """
        keys = list(tried_target(1, 1))
        changed = self._changed_among(keys)
        if changed is None:
            return {key for key in keys if self._changed_among([key])}
        return changed

    def _changed_among(self, keys: list[str]) -> set[str] | None:
        """None if the transform does not take these fields."""
        changed: set[str] = set()
        with contextlib.suppress(Exception), warnings.catch_warnings(), hashing.seeded(0):
            warnings.simplefilter("ignore")  # which would be about fields that are not the user's
            pixels = np.random.randint(0, 256, _SHAPE_WITH_FIELDS, np.uint8)
            before = tried_target(*pixels.shape[:2])
            for _ in range(_TRIES_WITH_FIELDS):
                _, after = self.transform(self.picture(pixels.copy()), {key: before[key].clone() for key in keys})
                has_others = not after.keys() <= set(keys)  # which it must have worked out from these
                changed |= {key for key in keys if has_others or not _is_same(after.get(key), before[key])}
            return changed
        return changed or None


def _is_same(value: Any, tensor: Any) -> bool:
    return getattr(value, "dtype", None) == tensor.dtype and value.equal(tensor)


def as_own_step(transform: Any, form: Form, cause: str) -> tuple[list[Step], Form]:
    """Its steps, and the form afterwards. `cause` is why it has no counterpart.

    The caller's generators are left as they were.
    """
    from torchvision import tv_tensors

    if form.is_float:
        raise OptionError(f"{cause} Your own steps get 8-bit pixels, so it would have to come before the floats.")
    function = _OnArrays(transform, form.is_tensor, form.is_wrapped, takes_grey=form.channels == 1)
    shapes = _TRIED_SHAPES * _TRIES
    try:
        with hashing.seeded(0):
            results = [transform(function.picture(np.random.randint(0, 256, shape, np.uint8))) for shape in shapes]
        arrays = list(map(function.as_array, results))
    except Exception as error:  # it is the user's code
        raise OptionError(f"{cause} It cannot run as your own step either: {error}.") from error
    channels = 1 if function.takes_grey and arrays[0].shape[2] == 1 else 3
    if any(x.shape != (*shape[:2], channels) or x.dtype != np.uint8 for shape, x in zip(shapes, arrays, strict=True)):
        raise OptionError(f"{cause} It changes the picture's size or type, so it cannot run as your own step either.")
    # A library's transform that interpolates moves pixels, though perhaps too little for a trial to show it.
    resamples = bool(kind_of(transform)) and hasattr(transform, "interpolation")
    steps: list[Step] = [Lambda(function, moves_pixels=True if resamples else None)]
    if channels != form.channels:
        steps.insert(0, Grayscale(3))
    if form.is_tensor:
        form = form._replace(is_wrapped=isinstance(results[0], tv_tensors.Image))
    return steps, form._replace(channels=channels)
