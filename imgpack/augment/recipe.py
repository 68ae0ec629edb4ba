"""Recipe: the steps, and the form in which the batch comes out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpack.augment import arguments
from imgpack.augment.colour import as_step
from imgpack.augment.finishing import Normalize
from imgpack.augment.ops import UnfitImage
from imgpack.augment.plan import Plan
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, check_choice
from imgpack.fields import ObjectRows

if TYPE_CHECKING:
    from imgpack.fields.outline_table import OutlineTable

DTYPES = ("float32", "float16", "bfloat16", "uint8")
IGNORED = 255  # the class that losses for segmentation usually pass over
_LARGE_SIDE = 1 << 15  # of an image that every crop fits
_UNLIKE_SIZES = np.array([(32768, 32768), (49152, 24576), (24576, 40960)] * 8)


def dtype_name(dtype: Any) -> str:
    """Reads a dtype that is a name, or NumPy's or torch's type."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    check_choice("dtype", name, DTYPES)
    return name


@dataclass(frozen=True, init=False)
class Recipe:
    """Steps, applied in order. Float batches run from 0 to 1 unless a step normalises them.

    With `channels_last`, tensors keep the shape N x 3 x H x W and lie in memory as N x H x W x 3.
    `mask_fill` is what padding puts in masks: one number, or one for each of some masks by name.
    """

    steps: tuple[Step, ...]
    dtype: str
    channels_last: bool
    mask_fill: float | dict[str, float] = IGNORED

    def __init__(
        self,
        steps: Iterable[Any] = (),
        *,
        dtype: Any = "float32",
        channels_last: bool = False,
        mask_fill: float | Mapping[str, float] = IGNORED,
    ) -> None:
        for fill in mask_fill.values() if isinstance(mask_fill, Mapping) else [mask_fill]:
            if not isinstance(fill, Real) or abs(fill) >= 2**31:
                raise OptionError(f"mask_fill is {mask_fill!r}; expected a number, or numbers by the masks' names.")
        object.__setattr__(self, "mask_fill", dict(mask_fill) if isinstance(mask_fill, Mapping) else mask_fill)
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


def picks_of(recipe: Recipe) -> tuple[int, ...]:
    """See `Step.picks`. A batch's sources are its samples' first picks, then their second, and so on."""
    return recipe.steps[0].picks if recipe.steps else (0,)


def draw_plan(
    recipe: Recipe,
    key: int,
    positions: np.ndarray,
    sizes: np.ndarray,
    grid: int = 1,
    objects: ObjectRows | None = None,
    outlines: "OutlineTable | None" = None,
) -> Plan:
    """Plans the samples at these positions of the epoch that `key` stands for. Other arguments describe the sources.

    Sizes that are too few for the recipe's sources are repeated. Sources that it has no use for are passed over.
    """
    count = len(positions) * len(picks_of(recipe))
    if count != len(sizes):
        sizes = np.resize(sizes, (count, 2))
        objects = objects and objects[objects.owners < count]
    planner = Planner(key, positions, sizes, grid, objects, outlines)
    for number, step in enumerate(recipe.steps):
        planner.step_number = number
        planner.step = step
        step._plan(planner)
    return planner.finish()


def outline(recipe: Recipe, grid: int = 1) -> Plan:
    """The plan for one large image: it checks every argument, and has the shape that all plans have."""
    return draw_plan(recipe, 0, np.zeros(1, np.int64), np.full((1, 2), _LARGE_SIDE * grid), grid)


def has_one_size(recipe: Recipe, grid: int) -> bool:
    """Whether its images are of one size, whatever the pictures and whichever of them share a batch."""
    try:
        plan = draw_plan(recipe, 0, np.arange(len(_UNLIKE_SIZES)), _UNLIKE_SIZES * grid, grid)
    except UnfitImage:  # a mix of images needs them alike
        return True
    sizes = plan.sizes if plan.unpadded_sizes is None else plan.unpadded_sizes
    return bool((sizes == sizes[0]).all())


def mask_fill_of(recipe: Recipe, name: str) -> float:
    return recipe.mask_fill.get(name, IGNORED) if isinstance(recipe.mask_fill, dict) else recipe.mask_fill


def statistics(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation that it normalises by."""
    step = next((step for step in recipe.steps if isinstance(step, Normalize)), Normalize(0, 1))
    mean = arguments.channels("mean", step.mean)
    std = arguments.channels("std", step.std, 1e-9)
    return np.array(mean, np.float32), np.array(std, np.float32)
