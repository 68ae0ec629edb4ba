"""Runs a transform that has no counterpart as the user's own step, where that gives what the original would."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from imgpack import hashing
from imgpack.augment.colour import Lambda
from imgpack.augment.counterparts import Form
from imgpack.errors import OptionError

_TRIED_SHAPES = ((256, 320, 3), (333, 250, 3))
_TRIES = 4  # of each, since a transform may act only now and then


@dataclasses.dataclass(frozen=True)
class _OnArrays:
    transform: Callable[[Any], Any]
    takes_tensor: bool

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        import torch

        given = torch.from_numpy(pixels).permute(2, 0, 1) if self.takes_tensor else Image.fromarray(pixels)
        result = self.transform(given)
        if self.takes_tensor and isinstance(result, torch.Tensor):
            return result.permute(1, 2, 0).numpy()
        if not self.takes_tensor and isinstance(result, Image.Image) and result.mode == "RGB":
            return np.asarray(result)
        raise TypeError(f"it turns the picture into {getattr(result, 'mode', None) or type(result).__name__}")


def as_own_step(transform: Any, form: Form, cause: str) -> Lambda:
    """`cause` is why it has no counterpart. The caller's generators are left as they were."""
    if form.is_float:
        raise OptionError(f"{cause} Your own steps get 8-bit pixels, so it would have to come before the floats.")
    function = _OnArrays(transform, form.is_tensor)
    try:
        with hashing.seeded(0):
            pictures = (np.random.randint(0, 256, shape, np.uint8) for shape in _TRIED_SHAPES * _TRIES)
            results = [(pixels.shape, function(pixels)) for pixels in pictures]
    except Exception as error:  # it is the user's code
        raise OptionError(f"{cause} It cannot run as your own step either: {error}.") from error
    if any(result.shape != shape or result.dtype != np.uint8 for shape, result in results):
        raise OptionError(f"{cause} It changes the picture's size or type, so it cannot run as your own step either.")
    return Lambda(function)
