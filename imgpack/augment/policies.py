"""RandAugment and TrivialAugment: torchvision's fourteen operations at its magnitudes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour
from imgpack.augment.plan import Planner, Step
from imgpack.augment.turning import about, affine, rotations
from imgpack.errors import check_at_least

_MOVES = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
_COLOURS = ("brightness", "saturation", "contrast", "sharpness", "posterize", "solarize", "autocontrast", "equalize")
OPERATIONS = ("identity", *_MOVES, *_COLOURS)


class Extremes(NamedTuple):
    """What each kind of operation does at the highest magnitude."""

    shear: float
    shift: np.ndarray  # pixels, in x and y
    degrees: float
    factor: float
    bits_dropped: int


def _apply_one(planner: Planner, strength: np.ndarray, extremes: Extremes, step: Any) -> None:
    """One random operation for each sample, at `strength` from 0 to 1 and with a random sign."""
    picks, signs = planner.uniform(2).T
    chosen = {name: (picks * len(OPERATIONS)).astype(int) == number for number, name in enumerate(OPERATIONS)}
    signed = np.where(signs < 0.5, -strength, strength)

    matrices = rotations(extremes.degrees * signed * chosen["rotate"])
    matrices[:, 0, 1] += extremes.shear * signed * chosen["shear_x"]
    matrices[:, 1, 0] += extremes.shear * signed * chosen["shear_y"]
    shifted = np.column_stack([chosen["translate_x"], chosen["translate_y"]])
    pivots = planner.sizes / 2 * chosen["rotate"][:, None]
    moved = np.any([chosen[name] for name in _MOVES], axis=0)
    targets = pivots + np.trunc(np.round(extremes.shift * signed[:, None], 6)) * shifted
    planner.add(affine(about(matrices, pivots, targets), step.interpolation, step.fill), moved)

    factors = 1 + extremes.factor * signed
    planner.add(ops.Brightness(factors), chosen["brightness"])
    planner.add(ops.Saturation(factors), chosen["saturation"])
    planner.add(ops.Contrast(factors), chosen["contrast"])
    planner.add(ops.Sharpness(factors), chosen["sharpness"])
    planner.add(ops.Posterize(8 - np.rint(strength * extremes.bits_dropped)), chosen["posterize"])
    planner.add(ops.Solarize(255 * (1 - strength)), chosen["solarize"])
    planner.add(ops.Autocontrast(), chosen["autocontrast"])
    planner.add(ops.Equalize(), chosen["equalize"])


@dataclass(frozen=True)
class RandAugment(Step):
    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Colour | None = None

    def _plan(self, planner: Planner) -> None:
        check_at_least("num_ops", self.num_ops, 0)
        check_at_least("num_magnitude_bins", self.num_magnitude_bins, 2)
        top = self.num_magnitude_bins - 1
        strength = planner.always(arguments.number("magnitude", self.magnitude, 0, top) / top)
        extremes = Extremes(shear=0.3, shift=planner.sizes * 150 / 331, degrees=30, factor=0.9, bits_dropped=4)
        for _ in range(self.num_ops):
            _apply_one(planner, strength, extremes, self)


@dataclass(frozen=True)
class TrivialAugmentWide(Step):
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Colour | None = None

    def _plan(self, planner: Planner) -> None:
        check_at_least("num_magnitude_bins", self.num_magnitude_bins, 2)
        strength = np.floor(planner.between(0, self.num_magnitude_bins)) / (self.num_magnitude_bins - 1)
        extremes = Extremes(shear=0.99, shift=planner.each(32, 32), degrees=135, factor=0.99, bits_dropped=6)
        _apply_one(planner, strength, extremes, self)
