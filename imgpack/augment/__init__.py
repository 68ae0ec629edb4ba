"""Recipes: lists of augmentations that both back ends run. Steps have torchvision's names and parameters."""

from imgpack.augment.colour import (
    ColorJitter,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    Lambda,
    RandomApply,
    RandomGrayscale,
    RandomSolarize,
)
from imgpack.augment.finishing import CutMix, Cutout, MixUp, Normalize, RandomChoice, RandomErasing
from imgpack.augment.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from imgpack.augment.policies import RandAugment, TrivialAugmentWide
from imgpack.augment.presets import evaluation, heavy, training
from imgpack.augment.recipe import Recipe

__all__ = ["Recipe", "evaluation", "heavy", "training"]
__all__ += ["CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "Resize"]
__all__ += ["RandomHorizontalFlip", "RandomRotation", "RandomVerticalFlip"]
__all__ += ["ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "RandomGrayscale", "RandomSolarize"]
__all__ += ["Lambda", "RandAugment", "RandomApply", "TrivialAugmentWide"]
__all__ += ["CutMix", "Cutout", "MixUp", "Normalize", "RandomChoice", "RandomErasing"]
