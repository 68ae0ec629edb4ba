"""Reads one torchvision or timm transform's settings into the step that does the same."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from imgpack.augment import colour, finishing, geometry, objects, ops, policies, scaling, timm_policy, turning
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, require

ON_FINISHED = ("RandomErasing", "timm.RandomErasing", "MixUp", "CutMix")
_LIBRARIES = {"torchvision": "", "timm": "timm.", "torch": ""}
_PILLOWS_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
# Steps that have the same name as a transform, and whose parameters are that transform's attributes.
_NAMESAKES = {
    step.__name__: step
    for step in (
        *(geometry.CenterCrop, geometry.Pad, geometry.RandomCrop, geometry.RandomResizedCrop, geometry.Resize),
        *(geometry.RandomHorizontalFlip, geometry.RandomVerticalFlip),
        *(turning.RandomAffine, turning.RandomPerspective, turning.RandomRotation),
        *(scaling.RandomShortestSize, scaling.RandomZoomOut, scaling.ScaleJitter, objects.RandomIoUCrop),
        *(colour.ColorJitter, colour.GaussianBlur, colour.GaussianNoise, colour.Grayscale, colour.RandomGrayscale),
        *(colour.RandomPhotometricDistort, colour.RandomSolarize),
        *(policies.AugMix, policies.AutoAugment, policies.RandAugment, policies.TrivialAugmentWide),
        *(finishing.CutMix, finishing.MixUp, finishing.RandomErasing),
    )
}
_OTHER_NAMES = {"sampler_options": "options"}  # of attributes


class Form(NamedTuple):
    """The type and range of the image at some point of the original transform."""

    is_tensor: bool = False
    is_float: bool = False
    white: int = 255
    is_normalised: bool = False
    is_wrapped: bool = False  # in tv_tensors.Image
    channels: int = 3

    @property
    def picture_type(self) -> type:
        """The type by which torchvision looks up the image's fill or dtype."""
        if self.is_wrapped:
            return tv_type("Image")
        return require("torch", "torch", "from_transform").Tensor if self.is_tensor else Image.Image


@dataclasses.dataclass(frozen=True)
class _Sometimes(Step):
    kind: type[ops.Op]
    amount: float | None
    p: float

    def _plan(self, planner: Planner) -> None:
        amounts = [] if self.amount is None else [planner.always(self.amount)]
        planner.add(self.kind(*amounts), planner.chance(self.p))


def kind_of(transform: Any) -> str:
    """Its class's name, if that is a library's own. A user's subclass may do anything, so it has none."""
    library = type(transform).__module__.partition(".")[0]
    name = type(transform).__name__
    if library not in _LIBRARIES:
        return ""
    return name if name.startswith("Maybe") else _LIBRARIES[library] + name


def name_of(transform: Any) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def is_v2(transform: Any) -> bool:
    """The older transforms take no fields, and so say nothing about them."""
    return ".v2." in type(transform).__module__


def tv_type(name: str) -> type:
    """A class of `tv_tensors`. If this torchvision lacks it, NoneType, which matches no field."""
    return getattr(require("torchvision.tv_tensors", "torch", "from_transform"), name, type(None))


def for_type(given: Any, kind: type) -> Any:
    """Reads one setting, or a dict of settings by type. As in torchvision, a defaultdict's default is not used."""
    return given.get(kind, given.get("others")) if isinstance(given, dict) else given


def fills_of(given: Any, form: Form) -> tuple[Any, float | None]:
    """The picture's fill out of 255, and the masks'. Masks have none if it is a colour, which torchvision refuses."""
    fill = np.multiply(for_type(given, form.picture_type) or 0, 255 / form.white).tolist()
    mask_fills = np.ravel(for_type(given, tv_type("Mask")) or 0).tolist()
    return fill, mask_fills[0] if len(mask_fills) == 1 else None


def counterpart(transform: Any, form: Form) -> Step:
    """The step that does the same as the transform. Raises OptionError if there is none."""
    kind = kind_of(transform)
    if kind in _NAMESAKES:
        return _namesake(_NAMESAKES[kind], transform, form)
    match kind:
        case "RandomInvert":
            return _Sometimes(ops.Solarize, 0, transform.p)
        case "RandomPosterize":
            return _Sometimes(ops.Posterize, transform.bits, transform.p)
        case "RandomAdjustSharpness":
            return _Sometimes(ops.Sharpness, transform.sharpness_factor, transform.p)
        case "RandomAutocontrast":
            return _Sometimes(ops.Autocontrast, None, transform.p)
        case "RandomEqualize":
            return _Sometimes(ops.Equalize, None, transform.p)
        case "RandomResize":
            sides = range(transform.min_size, transform.max_size)
            return _namesake(scaling.RandomShortestSize, transform, form, min_size=sides, max_size=None)
        case "timm.RandomResizedCropAndInterpolation":
            return _namesake(geometry.RandomResizedCrop, transform, form)
        case "timm.RandAugment":
            return _timms_rand_augment(transform)
        case "timm.RandomErasing":
            return _timms_erasing(transform)
    raise OptionError("imgpack has no such step.")


def _namesake(kind: Any, transform: Any, form: Form, **other_values: Any) -> Step:
    if form.is_tensor and getattr(transform, "antialias", True) is not True:
        raise OptionError("imgpack's resize is always antialiased.")
    values = {}
    for name in (field.name for field in dataclasses.fields(kind) if field.name != "antialias"):
        value = getattr(transform, name if hasattr(transform, name) else _OTHER_NAMES.get(name, name), ...)
        if value is not ...:
            values[name] = tuple(value) if isinstance(value, list) else value
    if "interpolation" in values:
        values["interpolation"] = _filter_name(values["interpolation"])
    if kind is geometry.RandomCrop and values["padding"] and is_v2(transform):
        left, right, top, bottom = values["padding"]  # as v2 keeps it
        values["padding"] = left, top, right, bottom
    fill, mask_fill = fills_of(values.get("fill"), form)
    if "fill" in values:
        values["fill"] = fill
    if issubclass(kind, geometry.PaddingStep) and is_v2(transform):
        values["mask_fill"] = mask_fill
    if kind is finishing.RandomErasing and values["value"] is None:
        values["value"] = "random"
    for name in ("threshold", "value"):
        if values.get(name) not in (None, "random") and not form.is_normalised:
            values[name] = np.multiply(values[name], 255 / form.white).tolist()
    return kind(**values | other_values)


def _filter_name(given: Any) -> str:
    if isinstance(given, list | tuple):
        return "random" if sorted(map(_filter_name, given)) == ["bicubic", "bilinear"] else repr(given)
    return _PILLOWS_FILTERS[given] if isinstance(given, int) else getattr(given, "value", given)


def _timms_rand_augment(transform: Any) -> Step:
    first = transform.ops[0]
    names = [op.name for op in transform.ops]
    is_increasing = "ColorIncreasing" in names
    suffixes = dict.fromkeys(timm_policy.INCREASING, "Increasing" if is_increasing else "")
    is_usual = sorted(names) == sorted(name + suffixes.get(name, "") for name in timm_policy.OPERATIONS)
    are_alike = len({repr((op.prob, op.magnitude, op.hparams)) for op in transform.ops}) == 1
    if not (is_usual and are_alike) or transform.choice_weights is not None or "translate_pct" in first.hparams:
        raise OptionError("imgpack has it only with its usual operations.")
    settings = {"m": first.magnitude, "n": transform.num_layers, "p": first.prob, "mstd": min(first.magnitude_std, 101)}
    settings |= {"mmax": first.magnitude_max or 10, "inc": int(is_increasing)}
    config = "-".join(["rand", *(f"{name}{value:g}" for name, value in settings.items())])
    return timm_policy.TimmRandAugment(config, _filter_name(first.kwargs["resample"]), first.kwargs["fillcolor"])


def _timms_erasing(transform: Any) -> Step:
    if transform.max_count != 1 or transform.rand_color:
        raise OptionError("imgpack erases one box, with a constant or with noise. Give re_count=1 and another re_mode.")
    areas = (transform.min_area, transform.max_area)
    ratios = tuple(map(math.exp, transform.log_aspect_ratio))
    return finishing.RandomErasing(transform.probability, areas, ratios, "random" if transform.per_pixel else 0)
