"""Recipes: lists of augmentations that both back ends run. Steps have torchvision's names and parameters."""

from imgpack.augment.colour import (
    ColorJitter,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    Lambda,
    RandomApply,
    RandomGrayscale,
    RandomPhotometricDistort,
    RandomSolarize,
)
from imgpack.augment.finishing import CutMix, Cutout, MixUp, Normalize, RandomChoice, RandomErasing
from imgpack.augment.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from imgpack.augment.objects import Mosaic, RandomIoUCrop
from imgpack.augment.policies import RandAugment, TrivialAugmentWide
from imgpack.augment.presets import detection, evaluation, heavy, segmentation, training
from imgpack.augment.recipe import Recipe
from imgpack.augment.scaling import AspectBuckets, Letterbox, PadToBatch, RandomShortestSize, RandomZoomOut, ScaleJitter
from imgpack.augment.turning import RandomAffine, RandomRotate90, RandomRotation

__all__ = ["Recipe", "detection", "evaluation", "heavy", "segmentation", "training"]
__all__ += ["CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "Resize"]
__all__ += ["RandomAffine", "RandomHorizontalFlip", "RandomRotate90", "RandomRotation", "RandomVerticalFlip"]
__all__ += ["AspectBuckets", "Letterbox", "PadToBatch", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"]
__all__ += ["Mosaic", "RandomIoUCrop", "RandomPhotometricDistort"]
__all__ += ["ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "RandomGrayscale", "RandomSolarize"]
__all__ += ["Lambda", "RandAugment", "RandomApply", "TrivialAugmentWide"]
__all__ += ["CutMix", "Cutout", "MixUp", "Normalize", "RandomChoice", "RandomErasing"]
