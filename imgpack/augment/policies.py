"""RandAugment and TrivialAugment: torchvision's fourteen operations at its magnitudes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import arguments
from imgpack.augment.arguments import Colour
from imgpack.augment.geometry import about, affine_setting, rotations
from imgpack.augment.plan import Planner, Step
from imgpack.errors import check_at_least

OPERATIONS = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
    *("brightness", "saturation", "contrast", "sharpness", "posterize", "solarize", "autocontrast", "equalize"),
)


class Extremes(NamedTuple):
    """What each kind of operation does at the highest magnitude."""

    shear: float
    shift: np.ndarray  # pixels, in x and y
    degrees: float
    factor: float
    bits_dropped: int


def _apply_one(planner: Planner, strength: np.ndarray, extremes: Extremes, setting: Any) -> None:
    """One random operation for each sample, at `strength` from 0 to 1 and with a random sign."""
    picks, signs = planner.uniform(2).T
    chosen = {name: (picks * len(OPERATIONS)).astype(int) == number for number, name in enumerate(OPERATIONS)}
    signed = np.where(signs < 0.5, -strength, strength)

    matrices = rotations(extremes.degrees * signed * chosen["rotate"])
    matrices[:, 0, 1] += extremes.shear * signed * chosen["shear_x"]
    matrices[:, 1, 0] += extremes.shear * signed * chosen["shear_y"]
    shifted = np.column_stack([chosen["translate_x"], chosen["translate_y"]])
    pivots = planner.sizes / 2 * chosen["rotate"][:, None]
    moved = np.any([chosen[name] for name in OPERATIONS[1:6]], axis=0)
    targets = pivots + np.trunc(np.round(extremes.shift * signed[:, None], 6)) * shifted
    planner.add("affine", about(matrices, pivots, targets), moved, setting)

    values = {"posterize": 8 - np.rint(strength * extremes.bits_dropped), "solarize": 255 * (1 - strength)}
    for name in OPERATIONS[6:]:
        planner.add(name, values.get(name, 1 + extremes.factor * signed), chosen[name])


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
        strength = np.full(planner.count, arguments.bounds("magnitude", [self.magnitude], 0, top)[0] / top)
        extremes = Extremes(0.3, planner.sizes * 150 / 331, 30, 0.9, 4)
        for _ in range(self.num_ops):
            _apply_one(planner, strength, extremes, affine_setting(self.interpolation, self.fill))


@dataclass(frozen=True)
class TrivialAugmentWide(Step):
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Colour | None = None

    def _plan(self, planner: Planner) -> None:
        check_at_least("num_magnitude_bins", self.num_magnitude_bins, 2)
        strength = np.floor(planner.between(0, self.num_magnitude_bins)) / (self.num_magnitude_bins - 1)
        extremes = Extremes(0.99, planner.each(32, 32), 135, 0.99, 6)
        _apply_one(planner, strength, extremes, affine_setting(self.interpolation, self.fill))
