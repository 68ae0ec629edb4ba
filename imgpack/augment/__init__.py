"""Recipes: lists of augmentations that both back ends run. Steps have torchvision's names and parameters."""

from imgpack.augment.box_steps import FilterBoxes, RefitBoxes
from imgpack.augment.choices import RandomChoice
from imgpack.augment.colour import (
    ColorJitter,
    GaussianBlur,
    GaussianNoise,
    Grayscale,
    Lambda,
    RandomApply,
    RandomGamma,
    RandomGrayscale,
    RandomHSV,
    RandomPhotometricDistort,
    RandomSolarize,
    ValueRange,
)
from imgpack.augment.converting import from_transform
from imgpack.augment.finishing import CutMix, Cutout, MixUp, Normalize, RandomErasing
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
from imgpack.augment.policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from imgpack.augment.presets import detection, evaluation, heavy, segmentation, training, yolo
from imgpack.augment.recipe import Recipe
from imgpack.augment.scaling import AspectBuckets, Letterbox, PadToBatch, RandomShortestSize, RandomZoomOut, ScaleJitter
from imgpack.augment.timm_policy import TimmRandAugment
from imgpack.augment.turning import RandomAffine, RandomPerspective, RandomRotate90, RandomRotation

__all__ = ["Recipe", "detection", "evaluation", "heavy", "segmentation", "training", "yolo"]
__all__ += ["CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "Resize"]
__all__ += ["RandomAffine", "RandomHorizontalFlip", "RandomRotate90", "RandomRotation", "RandomVerticalFlip"]
__all__ += ["AspectBuckets", "Letterbox", "PadToBatch", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"]
__all__ += ["FilterBoxes", "Mosaic", "RandomHSV", "RandomIoUCrop", "RandomPhotometricDistort", "RefitBoxes"]
__all__ += ["ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "RandomGrayscale", "RandomSolarize"]
__all__ += ["Lambda", "RandAugment", "RandomApply", "RandomGamma", "TrivialAugmentWide", "ValueRange"]
__all__ += ["CutMix", "Cutout", "MixUp", "Normalize", "RandomChoice", "RandomErasing"]
__all__ += ["AugMix", "AutoAugment", "RandomPerspective", "TimmRandAugment", "from_transform"]
