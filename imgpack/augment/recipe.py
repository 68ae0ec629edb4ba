"""Recipe: the steps, and the form in which the batch comes out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import arguments
from imgpack.augment.colour import as_step
from imgpack.augment.finishing import Normalize
from imgpack.augment.plan import Plan, Planner, Step, UnfitImage
from imgpack.errors import OptionError, check_choice

DTYPES = ("float32", "float16", "bfloat16", "uint8")
_LARGE_SIDE = 1 << 15  # of an image that every crop fits


def dtype_name(dtype: Any) -> str:
    """From a name, or from NumPy's or torch's type."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, DTYPES)
    return name


@dataclass(frozen=True, init=False)
class Recipe:
    """Steps, applied in order. Float batches run from 0 to 1 unless a step normalises them.

    With `channels_last`, tensors keep the shape N x 3 x H x W and lie in memory as N x H x W x 3.
    """

    steps: tuple[Step, ...]
    dtype: str
    channels_last: bool

    def __init__(self, steps: Iterable[Any] = (), *, dtype: Any = "float32", channels_last: bool = False) -> None:
        object.__setattr__(self, "steps", tuple(map(as_step, steps)))
        object.__setattr__(self, "dtype", dtype_name(dtype))
        object.__setattr__(self, "channels_last", channels_last)
        statistics(self)
        try:
            needs_floats = outline(self).finishing or any(isinstance(step, Normalize) for step in self.steps)
        except UnfitImage as error:
            raise OptionError(f"No image can pass this recipe: {error.cause}.") from None
        if needs_floats and self.dtype == "uint8":
            raise OptionError("uint8 batches are neither normalised nor mixed. Choose a float dtype.")


def draw_plan(recipe: Recipe, key: int, positions: np.ndarray, sizes: np.ndarray) -> Plan:
    """For images of these sizes, at these positions of the epoch that `key` stands for."""
    planner = Planner(key, positions, sizes)
    for step in recipe.steps:
        planner.step = step
        step._plan(planner)
    return planner.finish()


def outline(recipe: Recipe) -> Plan:
    """The plan for one large image: it checks every argument, and has the shape that all plans have."""
    return draw_plan(recipe, 0, np.zeros(1, np.int64), np.full((1, 2), _LARGE_SIDE))


def statistics(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation that it normalises by."""
    step = next((step for step in recipe.steps if isinstance(step, Normalize)), Normalize(0, 1))
    mean, std = arguments.channels("mean", step.mean, -np.inf), arguments.channels("std", step.std, 1e-9)
    return np.array(mean, np.float32), np.array(std, np.float32)
