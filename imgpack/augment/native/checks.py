"""Rejects a recipe that cannot run on the dataset's kind of pixels."""

import numpy as np

from imgpack.augment import ops
from imgpack.augment.finishing import IMAGENET_MEAN
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, outline, statistics
from imgpack.errors import OptionError, counted
from imgpack.images.rasters import Bands


def check_fits_pixels(recipe: Recipe, bands: Bands, backend: str, path: str) -> None:
    plan = outline(recipe)
    if bands:
        _check_native(recipe, plan, backend, path)
    else:
        _check_rgb(plan, path)
    mean, std = statistics(recipe)
    given = [("mean", tuple(mean.tolist())), ("std", tuple(std.tolist()))]
    given += [("A fill", fill) for op in plan.all_ops if (fill := getattr(op, "fill", None))]
    stretches = [op for op in plan.ops if isinstance(op, ops.Stretch)]
    given += [("ValueRange", end) for op in stretches for end in (op.low, op.high)]
    for name, values in given:
        if len(values) != bands.count and not (len(values) == 3 and len(set(values)) == 1):
            cause = f"{name} has {len(values)} numbers, and the pictures of {path} have {counted(bands.count, 'band')}"
            raise OptionError(f"{cause}. Give one number, or one for each.")


def _check_native(recipe: Recipe, plan: Plan, backend: str, path: str) -> None:
    is_native = f"{path} has pixels='native'"
    if backend != "cpu":
        raise OptionError(f"The {backend} back end takes only 8-bit RGB, and {is_native}. Use backend='cpu'.")
    if step := plan.steps_by_pixels.get(ops.RGB_ONLY):
        raise OptionError(f"{step!r} needs 8-bit RGB, and {is_native}. Leave the step out.")
    if recipe.dtype == "uint8":
        raise OptionError(f"uint8 batches are for 8-bit RGB, and {is_native}. Choose a float dtype.")
    is_stretched = ops.NATIVE_ONLY in plan.steps_by_pixels
    if np.array_equal(statistics(recipe)[0], np.array(IMAGENET_MEAN, np.float32)) and not is_stretched:
        cause = f"ImageNet's mean and std are for values from 0 to 1, and {is_native}, in the files' own units"
        raise OptionError(f"{cause}. Give those of `imgpack info --stats`, or put ValueRange before Normalize.")


def _check_rgb(plan: Plan, path: str) -> None:
    if step := plan.steps_by_pixels.get(ops.NATIVE_ONLY):
        raise OptionError(f"{step!r} is for pictures in their own numbers. Open {path} with pixels='native'.")
    for op in plan.ops:
        if (fill := getattr(op, "fill", None)) and not 0 <= min(fill) <= max(fill) <= 255:
            raise OptionError(f"A fill or value is {fill!r}; for 8-bit RGB, expected numbers from 0 to 255.")
        if isinstance(op, ops.Noise) and (abs(op.mean) > 255 or op.sigma > 10 * 255):
            raise OptionError("GaussianNoise's mean and sigma are fractions of 255 for 8-bit RGB. Give smaller ones.")
