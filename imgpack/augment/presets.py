"""Ready recipes."""

from collections.abc import Sequence
from typing import Any, Literal

from imgpack.augment import arguments
from imgpack.augment.arguments import Colour, Range, Size
from imgpack.augment.colour import ColorJitter, GaussianNoise, RandomBGR, RandomHSV
from imgpack.augment.finishing import IMAGENET_MEAN, IMAGENET_STD, Normalize
from imgpack.augment.geometry import CenterCrop, Pad, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from imgpack.augment.planner import Step
from imgpack.augment.recipe import Recipe, dtype_name
from imgpack.augment.scaling import GREY, Letterbox, RandomShortestSize, ScaleJitter
from imgpack.augment.turning import RandomRotation
from imgpack.augment.yolo_geometry import YoloGeometry
from imgpack.errors import check_choice
from imgpack.fields import Field, Mask, Objects
from imgpack.options import RECIPES


def _recipe(steps: list[Step], mean: Colour = IMAGENET_MEAN, std: Colour = IMAGENET_STD, **output: Any) -> Recipe:
    normalising = [] if dtype_name(output.get("dtype", "float32")) == "uint8" else [Normalize(mean, std)]
    return Recipe([*steps, *normalising], **output)


def training(size: Size, jitter: float = 0.0, *, interpolation: Any = "bilinear", **output: Any) -> Recipe:
    """Random resized crop and flip, with brightness, contrast and saturation jitter if asked.

    Every preset takes `mean`, `std`, `dtype`, `channels_last` and `mask_fill`. The default is float32 with
    ImageNet's statistics; uint8 is not normalised.
    """
    steps = [RandomResizedCrop(size, interpolation=interpolation), RandomHorizontalFlip()]
    return _recipe([*steps, *([ColorJitter(jitter, jitter, jitter)] if jitter else [])], **output)


def evaluation(size: Size, resize: Size | None = None, *, interpolation: Any = "bilinear", **output: Any) -> Recipe:
    """Resize the short side (by default to size x 256 / 224) and crop the centre."""
    resize = round(max(arguments.width_and_height(size)) * 256 / 224) if resize is None else resize
    return _recipe([Resize(resize, interpolation), CenterCrop(size)], **output)


def heavy(size: int, *, interpolation: Any = "bilinear", **output: Any) -> Recipe:
    """`training` with jitter 0.4, then padding, rotation, down- and up-sampling, and noise."""
    steps = [
        *training(size, 0.4, interpolation=interpolation, dtype="uint8").steps,
        Pad(max(size // 14, 1)),
        RandomRotation(15, "bilinear"),
        Resize((max(size // 2, 1),) * 2, interpolation),
        Resize((size, size), interpolation),
        GaussianNoise(sigma=0.03),
    ]
    return _recipe(steps, **output)


def detection(size: Size, train: bool = True, jitter: float = 0.0, **output: Any) -> Recipe:
    """Scale to between 0.5 and 1.5 times what fits `size`, flip, and crop or pad. For evaluation, letterbox."""
    scaling = ScaleJitter(arguments.width_and_height(size), (0.5, 1.5))
    return _dense(size, scaling if train else None, jitter, output)


def segmentation(size: Size, train: bool = True, jitter: float = 0.0, **output: Any) -> Recipe:
    """Scale the short side to between 0.5 and 2 times `size`, flip, and crop or pad. For evaluation, letterbox."""
    side = min(arguments.width_and_height(size))
    return _dense(size, RandomShortestSize(range(max(side // 2, 1), 2 * side + 1)) if train else None, jitter, output)


def yolo(
    size: Size = 640,
    train: bool = True,
    *,
    mosaic: float = 1.0,
    scale: Range = 0.5,
    translate: float = 0.1,
    degrees: float = 0.0,
    shear: float = 0.0,
    perspective: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float = 0.0,
    fliplr: float = 0.5,
    bgr: float = 0.0,
    mixup: float = 0.0,
    copy_paste: float = 0.0,
    copy_paste_mode: Literal["flip", "mixup"] = "flip",
    mean: Colour = 0,
    std: Colour = 1,
    **output: Any,
) -> Recipe:
    """YOLO's augmentation, with Ultralytics' names and defaults. For evaluation, letterbox. Pixels run from 0 to 1.

    mosaic, mixup, flipud, fliplr, bgr: Probabilities. Partners come from all that the epoch holds.
    scale: How far the scale may be from 1; or its least and greatest value.
    translate: The greatest shift, as a fraction of the image.
    degrees, shear, perspective: The greatest rotation and shear, in degrees; and the perspective's, such as 0.0005.
    hsv_h, hsv_s, hsv_v: As in `RandomHSV`.
    copy_paste, copy_paste_mode: The fraction of the objects that would fit that are pasted, from the image's mirror
        image or from another mosaic. Only objects that have outlines are pasted.
    """
    if not train:
        return _recipe([Letterbox(size)], mean, std, **output)
    for name, value in {"hsv_h": hsv_h, "hsv_s": hsv_s, "hsv_v": hsv_v, "bgr": bgr}.items():
        arguments.number(name, value, 0, 1)  # their steps know them by other names
    scale = tuple(scale) if isinstance(scale, Sequence) else scale
    of_the_frame = scale, translate, degrees, shear, perspective, flipud, fliplr
    steps: list[Step] = [YoloGeometry(size, mosaic, *of_the_frame, mixup, copy_paste, copy_paste_mode)]
    if hsv_h or hsv_s or hsv_v:
        steps.append(RandomHSV(hsv_h, hsv_s, hsv_v))
    if bgr:
        steps.append(RandomBGR(bgr))
    return _recipe(steps, mean, std, **output)


def _dense(size: Size, scaling: Step | None, jitter: float, output: dict[str, Any]) -> Recipe:
    if scaling is None:
        return _recipe([Letterbox(size)], **output)
    steps = [scaling, RandomHorizontalFlip(), RandomCrop(size, pad_if_needed=True, fill=GREY)]
    return _recipe([*steps, *([ColorJitter(jitter, jitter, jitter)] if jitter else [])], **output)


def suiting(fields: Sequence[Field]) -> str:
    """The name of the preset that data with these fields is usually trained with."""
    kinds = set(map(type, fields))
    if Objects in kinds:
        return "detection"
    return "segmentation" if Mask in kinds else "few"


def named(name: str, size: int, **options: Any) -> Recipe:
    """A recipe by the name that the command line and reports use."""
    check_choice("recipe", name, RECIPES)
    if name in ("few", "training", "extensive"):
        return training(size, 0.4 if name == "extensive" else 0.0, **options)
    if name == "letterbox":
        return detection(size, train=False, **options)
    presets: dict[str, Any] = {preset.__name__: preset for preset in (heavy, evaluation, detection, segmentation, yolo)}
    return presets[name](size, **options)
