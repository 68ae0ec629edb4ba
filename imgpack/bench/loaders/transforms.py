"""A Recipe as torchvision transforms. Steps have torchvision's names and parameters, so most translate directly."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from imgpack import augment
from imgpack.augment.colour import as_step
from imgpack.errors import Unsupported

ON_TENSORS = (augment.Normalize, augment.GaussianNoise, augment.RandomErasing)
_ON_BATCHES = (augment.MixUp, augment.CutMix, augment.RandomChoice)


def to_torchvision(recipe: augment.Recipe) -> Callable[[Any], Any]:
    steps = [translate(step) for step in recipe.steps]
    first = next((at for at, step in enumerate(recipe.steps) if isinstance(step, ON_TENSORS)), len(steps))
    return transforms.Compose([*steps[:first], transforms.ToTensor(), *steps[first:]])


def translate(step: Any, library: Any = transforms, mask_fill: int = 0) -> Callable[[Any], Any]:
    name = type(step).__name__
    values = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    if isinstance(step, augment.Lambda) and library is transforms:
        generator = [np.random.default_rng()] if step.random else []
        return lambda image: Image.fromarray(step.function(np.array(image), *generator))
    if isinstance(step, augment.Resize) and step.size is None:
        return v2.Resize(None, transforms.InterpolationMode(step.interpolation), step.max_size)
    kind = getattr(library, name, None) or getattr(v2, name, None)
    if kind is None or isinstance(step, (*_ON_BATCHES, augment.Lambda)):
        raise Unsupported(f"torchvision has no {name} for single images.")
    if "transforms" in values:
        values["transforms"] = [translate(as_step(inner), library, mask_fill) for inner in values["transforms"]]
    if values.get("interpolation") == "random":
        raise Unsupported("torchvision has no random interpolation.")
    if "fill" in values and library is v2:
        values["fill"] = {tv_tensors.Mask: mask_fill, "others": values["fill"]}
    if "policy" in values:
        values["policy"] = transforms.AutoAugmentPolicy(values["policy"])
    if isinstance(values.get("interpolation"), str):
        values["interpolation"] = transforms.InterpolationMode(values["interpolation"])
    if isinstance(step, augment.Normalize):
        values["inplace"] = True
    return kind(**{key: value for key, value in values.items() if value is not None})
