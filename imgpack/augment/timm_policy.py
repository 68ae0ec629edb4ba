"""timm's RandAugment, which differs from torchvision's in its operations, their magnitudes and their chances."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import ops
from imgpack.augment.arguments import Colour
from imgpack.augment.planner import Planner, Step
from imgpack.augment.turning import about, rotations, warp
from imgpack.errors import OptionError

_MOVES = ("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel")
_FACTORS = {"Color": ops.Saturation, "Contrast": ops.Contrast, "Brightness": ops.Brightness, "Sharpness": ops.Sharpness}
INCREASING = ("Posterize", "Solarize", *_FACTORS)  # which `inc1` makes stronger with the magnitude
OPERATIONS = ("AutoContrast", "Equalize", "Invert", "SolarizeAdd", *INCREASING, *_MOVES)
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_FULL = 10  # the magnitude at which operations have their nominal strength
_UNIFORM_FROM = 100  # a greater `mstd` draws magnitudes evenly from 0


@dataclass(frozen=True)
class TimmRandAugment(Step):
    """`config` is timm's: `rand`, and then any of `-m`, `-n`, `-p`, `-mstd`, `-mmax` and `-inc`, each with a number."""

    config: str = "rand-m9-mstd0.5-inc1"
    interpolation: Any = "random"
    fill: Colour = (124, 116, 104)  # ImageNet's mean

    def _plan(self, planner: Planner) -> None:
        settings = self._settings()
        for _ in range(int(settings["n"])):
            picks, signs, first, second = planner.uniform(4).T
            if settings["mstd"] > _UNIFORM_FROM:
                magnitudes = settings["m"] * first
            else:
                normal = np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
                magnitudes = settings["m"] + settings["mstd"] * normal
            names = np.take(OPERATIONS, (picks * len(OPERATIONS)).astype(int))
            names[~planner.chance(settings["p"])] = ""
            levels = magnitudes.clip(0, settings["mmax"] or _FULL) / _FULL
            apply_operations(planner, names, levels, np.where(signs < 0.5, -1, 1), settings["inc"] > 0, self)

    def _settings(self) -> dict[str, float]:
        kind, *parts = str(self.config).split("-")
        given = [re.fullmatch(rf"({'|'.join(_DEFAULTS)})(\d+\.?\d*)", part) for part in parts]
        if kind != "rand" or not all(given):
            expected = f"such as 'rand-m9-mstd0.5-inc1', with any of {', '.join(_DEFAULTS)}"
            raise OptionError(f"config is {self.config!r}; expected one {expected}.")
        return _DEFAULTS | {part[1]: float(part[2]) for part in given if part}


def apply_operations(
    planner: Planner, names: np.ndarray, levels: np.ndarray, signs: np.ndarray, is_increasing: bool, step: Any
) -> None:
    """Applies each sample's named operation, if it has one. A level of 1 is the nominal strength."""
    signed = levels * signs
    turn, shear_x, shear_y, *shifts = (signed * (names == name) for name in _MOVES)
    matrices = rotations(30 * turn)
    matrices[:, 0, 1] += 0.3 * shear_x
    matrices[:, 1, 0] += 0.3 * shear_y
    pivots = planner.sizes / 2 * (names == "Rotate")[:, None]
    affine = about(matrices, pivots + 0.45 * np.column_stack(shifts) * planner.sizes, pivots)
    homographies = np.concatenate([affine, planner.each(0, 0, 1)[:, None]], axis=1)
    planner.add(warp(planner, homographies, step.interpolation, step.fill), np.isin(names, _MOVES))

    factors = np.maximum(1 + 0.9 * signed, 0.1) if is_increasing else 0.1 + 1.8 * levels
    for name, kind in _FACTORS.items():
        planner.add(kind(factors), names == name)
    bits = np.floor(4 * levels)
    thresholds = np.minimum(np.floor(256 * levels), 256)
    if is_increasing:
        bits = 4 - bits
        thresholds = 256 - thresholds
    planner.add(ops.Posterize(bits.clip(0, 8)), names == "Posterize")
    planner.add(ops.Solarize(thresholds * (names != "Invert")), np.isin(names, ("Solarize", "Invert")))
    planner.add(ops.Lighten(np.minimum(np.floor(110 * levels), 128)), names == "SolarizeAdd")
    planner.add(ops.Autocontrast(), names == "AutoContrast")
    planner.add(ops.Equalize(), names == "Equalize")
