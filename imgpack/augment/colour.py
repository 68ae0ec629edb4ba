"""Steps that change pixels' values and leave them where they are."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import arguments, motion, ops
from imgpack.augment.arguments import Colour, Range, Size
from imgpack.augment.limits import PLACED, TO_TORCH, Limit
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, check_choice

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ColorJitter(Step):
    """The four changes come in a random order, drawn for each image."""

    brightness: Range | None = None
    contrast: Range | None = None
    saturation: Range | None = None
    hue: Range | None = None

    def _plan(self, planner: Planner) -> None:
        kinds = {"brightness": ops.Brightness, "contrast": ops.Contrast, "saturation": ops.Saturation, "hue": ops.Hue}
        amounts = {}
        for name, kind in kinds.items():
            if span := getattr(self, name):
                if not np.ndim(span):
                    span = (-span, span) if name == "hue" else (max(1 - span, 0), 1 + span)
                limits = (-0.5, 0.5) if name == "hue" else (0, np.inf)
                amounts[kind] = planner.between(*arguments.bounds(name, span, *limits))
        for turn in planner.uniform(len(amounts)).argsort(axis=1).T:
            for number, kind in enumerate(amounts):
                planner.add(kind(amounts[kind]), turn == number)


@dataclass(frozen=True)
class RandomPhotometricDistort(Step):
    """SSD's colour augmentation. Each of the four changes, and a shuffle of the channels, has probability `p`."""

    brightness: Range = (0.875, 1.125)
    contrast: Range = (0.5, 1.5)
    saturation: Range = (0.5, 1.5)
    hue: Range = (-0.05, 0.05)
    p: float = 0.5

    def _plan(self, planner: Planner) -> None:
        def amounts(name: str, *limits: float) -> np.ndarray:
            return planner.between(*arguments.bounds(name, getattr(self, name), *limits))

        contrasts = amounts("contrast", 0)
        has_contrast = planner.chance(self.p)
        comes_early = planner.between(0, 1) < 0.5
        planner.add(ops.Brightness(amounts("brightness", 0)), planner.chance(self.p))
        planner.add(ops.Contrast(contrasts), has_contrast & comes_early)
        planner.add(ops.Saturation(amounts("saturation", 0)), planner.chance(self.p))
        planner.add(ops.Hue(amounts("hue", -0.5, 0.5)), planner.chance(self.p))
        planner.add(ops.Contrast(contrasts), has_contrast & ~comes_early)
        planner.add(ops.Permute(planner.uniform(3).argsort(axis=1)), planner.chance(self.p))


@dataclass(frozen=True)
class RandomHSV(Step):
    """YOLO's colour augmentation.

    The hue moves by up to `hue` of a full turn, and saturation and value change by up to these fractions.
    """

    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4

    def _plan(self, planner: Planner) -> None:
        most = [arguments.number(name, getattr(self, name), 0, 1) for name in ("hue", "saturation", "value")]
        planner.add(ops.Hsv((2 * planner.uniform(3) - 1) * most + (0, 1, 1)))


@dataclass(frozen=True)
class RandomBGR(Step):
    p: float

    def _plan(self, planner: Planner) -> None:
        planner.add(ops.Permute(planner.each(2, 1, 0)), planner.chance(self.p))


@dataclass(frozen=True)
class Grayscale(Step):
    """With one channel, the batch is N x 1 x H x W."""

    num_output_channels: int = 3

    def _plan(self, planner: Planner) -> None:
        check_choice("num_output_channels", self.num_output_channels, (1, 3))
        if planner.channels == 3:
            planner.add(ops.Grey() if self.num_output_channels == 1 else ops.Saturation(planner.always(0)))
        elif not planner.is_finishing:  # only the first channel counts, and noise may have made the others differ
            planner.add(ops.Permute(planner.each(0, 0, 0)))
        planner.channels = self.num_output_channels


@dataclass(frozen=True)
class RandomGrayscale(Step):
    p: float = 0.1

    def _plan(self, planner: Planner) -> None:
        planner.add(ops.Saturation(planner.always(0)), planner.chance(self.p))


@dataclass(frozen=True)
class RandomSolarize(Step):
    """`threshold` is out of 255."""

    threshold: float
    p: float = 0.5

    def _plan(self, planner: Planner) -> None:
        threshold = arguments.number("threshold", self.threshold, 0, 255)
        planner.add(ops.Solarize(planner.always(threshold)), planner.chance(self.p))


@dataclass(frozen=True)
class GaussianBlur(Step):
    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    def _plan(self, planner: Planner) -> None:
        down, across = arguments.width_and_height(self.kernel_size)  # here torchvision's order is x, y
        if across % 2 == 0 or down % 2 == 0:
            raise OptionError(f"kernel_size is {self.kernel_size!r}; expected odd numbers.")
        planner.add(ops.Blur(planner.between(*arguments.bounds("sigma", self.sigma, 1e-6)), across, down))


@dataclass(frozen=True)
class GaussianNoise(Step):
    """`mean` and `sigma` are fractions of full scale, and the result is clipped to that.

    For native pixels with no ValueRange before it, they are in the files' units, and nothing is clipped.
    """

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    def _plan(self, planner: Planner) -> None:
        check_choice("clip", self.clip, (True,))
        mean = arguments.number("mean", self.mean, -np.inf)
        sigma = arguments.number("sigma", self.sigma, 0)
        planner.add(ops.Noise(planner.seeds(), 255 * mean, 255 * sigma))


@dataclass(frozen=True)
class RandomGamma(Step):
    """Raises values from 0 to 1 to a power from the range `gamma`.

    For native pixels with no ValueRange before it, 0 and 1 are each band's least and greatest value in the image.
    """

    gamma: Range = (0.8, 1.25)
    p: float = 1.0

    def _plan(self, planner: Planner) -> None:
        planner.add(ops.Gamma(planner.between(*arguments.bounds("gamma", self.gamma, 1e-6))), planner.chance(self.p))


@dataclass(frozen=True)
class ValueRange(Step):
    """For native pixels: `low` becomes 0 and `high` 1, and what lies beyond is clipped. Each may be given by band.

    With `percentiles`, they are percentiles of each band of the image as the steps before have left it.
    """

    low: Colour
    high: Colour
    percentiles: bool = False
    changes_size = True  # so that RandomApply refuses it: it must apply to all images or none

    def _plan(self, planner: Planner) -> None:
        limits = (0, 100) if self.percentiles else (-_LARGEST, _LARGEST)
        low = arguments.channels("low", self.low, *limits)
        high = arguments.channels("high", self.high, *limits)
        most = max(len(low), len(high))
        if (np.resize(low, most) >= np.resize(high, most)).any():
            raise OptionError(f"{self!r} has a low that is not below its high. Swap them.")
        planner.add(ops.Stretch(low, high, self.percentiles))


class WrappedTransform(ABC):
    """A function that wraps another library's transform, and so can name it and say which fields it cannot carry."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def __call__(self, pixels: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def limits(self) -> list[Limit]: ...


@dataclass(frozen=True)
class Lambda(Step):
    """Your own function, on the `cpu` back end: from uint8 height x width x 3 to the same shape and type.

    Native pixels come as float32, height x width x bands, with NaN for no data.
    It is called from several threads. With `random`, its second argument is a NumPy generator for this sample.
    Fields cannot follow it, so a loader with boxes, masks or pairs refuses a function that moves pixels. Unless
    `moves_pixels` says whether it does, such a loader first tries it on some test patterns.
    """

    function: Callable[..., Any]
    random: bool = False
    moves_pixels: bool | None = None

    def _plan(self, planner: Planner) -> None:
        planner.add(ops.Call(planner.seeds(), self.function, self.random))
        name = f"Your own step {getattr(self.function, '__name__', type(self.function).__name__)}"
        remedy = "Use a step of imgpack.augment (or Lambda(function, moves_pixels=False), if it moves none)"
        if isinstance(self.function, WrappedTransform):
            name = self.function.name
            remedy = TO_TORCH
            for limit in self.function.limits():
                planner.cannot_carry(limit)
        if self.moves_pixels is not False:
            cause = "it moves pixels, and they cannot follow"
            trial = None if self.moves_pixels else functools.partial(motion.moves_pixels, self._call, planner.sizes[0])
            planner.cannot_carry(Limit(name, PLACED, cause, remedy, trial))

    def _call(self, pixels: np.ndarray, generator: np.random.Generator) -> Any:
        return self.function(pixels, generator) if self.random else self.function(pixels)


def as_step(step: Any) -> Step:
    if isinstance(step, Step):
        return step
    if any(kind.__module__.partition(".")[0] in ("torch", "torchvision", "timm") for kind in type(step).__mro__):
        raise OptionError(f"{step!r} is not a step. Convert the whole transform with augment.from_transform.")
    if isinstance(step, type) or not callable(step):
        raise OptionError(f"{step!r} is not a step. Use those of imgpack.augment, or a function of a NumPy image.")
    return Lambda(step)


@dataclass(frozen=True)
class RandomApply(Step):
    """With probability `p`, applies all of `transforms`. They may not change the image's size."""

    transforms: Sequence[Any]
    p: float = 0.5

    def _plan(self, planner: Planner) -> None:
        with planner.only(planner.chance(self.p)):
            for step in map(as_step, self.transforms):
                if step.changes_size:
                    raise OptionError(f"{step!r} cannot be applied to only some images. Move it out of RandomApply.")
                step._plan(planner)
