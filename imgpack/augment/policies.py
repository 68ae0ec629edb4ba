"""RandAugment, TrivialAugment, AutoAugment and AugMix: torchvision's operations at its magnitudes."""

import functools
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour
from imgpack.augment.limits import OF_OBJECTS, PLACED, Limit
from imgpack.augment.planner import Planner, Step
from imgpack.augment.turning import about, affine, rotations
from imgpack.errors import check_at_least, check_choice, require

_MOVES = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
_COLOURS = ("brightness", "saturation", "contrast", "sharpness", "posterize", "solarize", "autocontrast", "equalize")
OPERATIONS = ("identity", *_MOVES, *_COLOURS)
_ENHANCING = _COLOURS[:4]  # which AugMix may leave out, since ImageNet-C has their like
_BINS = 10  # of AutoAugment's and AugMix's magnitudes


class Extremes(NamedTuple):
    """What each kind of operation does at the highest magnitude."""

    shear: float
    shift: np.ndarray  # pixels, in x and y
    degrees: float
    factor: float
    bits_dropped: int
    bits: int = 8  # at the lowest


def _usual_extremes(planner: Planner) -> Extremes:
    return Extremes(shear=0.3, shift=planner.sizes * 150 / 331, degrees=30, factor=0.9, bits_dropped=4)


def _apply_one(
    planner: Planner, strength: np.ndarray, extremes: Extremes, step: Any, among: tuple[str, ...] = OPERATIONS
) -> None:
    """One random operation for each sample, with a random sign."""
    picks, signs = planner.uniform(2).T
    apply_named(planner, np.take(among, (picks * len(among)).astype(int)), strength, signs < 0.5, extremes, step)


def apply_named(
    planner: Planner, names: np.ndarray, strength: np.ndarray, is_negative: np.ndarray, extremes: Extremes, step: Any
) -> None:
    """Each sample's operation, at `strength` from 0 to 1."""
    chosen = {name: names == name for name in (*OPERATIONS, "invert")}
    signed = np.where(is_negative, -strength, strength)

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
    planner.add(ops.Posterize(extremes.bits - np.rint(strength * extremes.bits_dropped)), chosen["posterize"])
    planner.add(ops.Solarize(255 * (1 - strength) * chosen["solarize"]), chosen["solarize"] | chosen["invert"])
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
        for _ in range(self.num_ops):
            _apply_one(planner, strength, _usual_extremes(planner), self)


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


@dataclass(frozen=True)
class AutoAugment(Step):
    """`policy` is "imagenet", "cifar10" or "svhn". Their tables are read from torchvision."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Colour | None = None

    def _plan(self, planner: Planner) -> None:
        name = getattr(self.policy, "value", self.policy)
        check_choice("policy", name, ("imagenet", "cifar10", "svhn"))
        names, chances, bins = _policy(name)
        rows = planner.between(0, len(names)).astype(int)
        for turn in range(names.shape[1]):
            draws, signs = planner.uniform(2).T
            chosen = np.where(draws < chances[rows, turn], names[rows, turn], "identity")
            apply_named(planner, chosen, bins[rows, turn] / (_BINS - 1), signs < 0.5, _usual_extremes(planner), self)


@functools.cache
def _policy(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of operations: their names, chances and magnitudes."""
    transforms = require("torchvision.transforms", "torch", "AutoAugment")
    table = np.array(transforms.AutoAugment(transforms.AutoAugmentPolicy(name)).policies, object)
    our_names = {ours.replace("_", ""): ours for ours in (*OPERATIONS, "invert")} | {"color": "saturation"}
    names = np.array([[our_names[theirs.lower()] for theirs in pair] for pair in table[..., 0]])
    return names, table[..., 1].astype(float), np.nan_to_num(table[..., 2].astype(float))


@dataclass(frozen=True)
class AugMix(Step):
    """Mixes the image with several chains of operations on it. A `chain_depth` of -1 draws one from 1 to 3."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Any = "bilinear"
    fill: Colour | None = None

    def _plan(self, planner: Planner) -> None:
        check_choice("severity", self.severity, tuple(range(1, _BINS + 1)))
        check_at_least("mixture_width", self.mixture_width, 1)
        alpha = arguments.number("alpha", self.alpha, 1e-3)
        planner.cannot_carry(Limit("AugMix", (*OF_OBJECTS, *PLACED)))
        fractions = np.array([self._fractions(random.Random(int(seed)), alpha) for seed in planner.seeds()])
        planner.add(ops.Mixture([self._chain(planner) for _ in range(self.mixture_width)], fractions))

    def _fractions(self, generator: random.Random, alpha: float) -> list[float]:
        kept = generator.betavariate(alpha, alpha)
        weights = [generator.gammavariate(alpha, 1) + 1e-300 for _ in range(self.mixture_width)]  # Dirichlet's
        return [kept, *((1 - kept) * weight / sum(weights) for weight in weights)]

    def _chain(self, planner: Planner) -> list[ops.Op]:
        among = tuple(name for name in OPERATIONS[1:] if self.all_ops or name not in _ENHANCING)
        extremes = _usual_extremes(planner)._replace(shift=planner.sizes / 3, bits=4)
        depths = planner.always(self.chain_depth) if self.chain_depth > 0 else np.floor(planner.between(1, 4))
        with planner.apart() as chain:
            for depth in range(self.chain_depth if self.chain_depth > 0 else 3):
                with planner.only(depth < depths):
                    strength = np.floor(planner.between(0, self.severity)) / (_BINS - 1)
                    _apply_one(planner, strength, extremes, self, among)
        return chain
