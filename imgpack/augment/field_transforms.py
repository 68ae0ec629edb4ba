"""Converts torchvision's transforms that act only on fields into steps, or into reasons to refuse those fields."""

from typing import Any

from imgpack.augment.counterparts import for_type, is_v2, kind_of, tv_type
from imgpack.augment.field_steps import CastFields, ConvertBoundingBoxFormat, SanitizeBoundingBoxes, Unconverted
from imgpack.augment.limits import BOXES, KEYPOINTS, MASKS, OF_OBJECTS, TO_TORCH, Limit
from imgpack.augment.planner import Step

_KINDS = {"BoundingBoxes": (BOXES,), "KeyPoints": (KEYPOINTS,), "Mask": MASKS}  # by their classes in tv_tensors


def steps_of(transform: Any) -> list[Step] | None:
    """The steps for a transform that acts only on fields, or None for any other transform."""
    match kind_of(transform):
        case "SanitizeBoundingBoxes":
            return [SanitizeBoundingBoxes(transform.min_size, getattr(transform, "min_area", 1.0))]
        case "ConvertBoundingBoxFormat":
            return [ConvertBoundingBoxFormat(getattr(transform.format, "name", transform.format).upper())]
        case "SetClampingMode" if transform.clamping_mode is None:
            return _unconverted(transform, (BOXES,), "imgpack always clips boxes to the image")
        case "ClampBoundingBoxes" | "SetClampingMode":
            return []  # boxes are clipped after every step anyway
        case "ClampKeyPoints":
            return _unconverted(transform, (KEYPOINTS,), "imgpack marks a point that leaves the image as absent")
        case "SanitizeKeyPoints":
            return _unconverted(transform, OF_OBJECTS, "imgpack keeps an object when some of its points leave")
    return None


def steps_of_lambda(transform: Any) -> list[Step]:
    """For a Lambda that names the types that it takes."""
    kinds = tuple(kind for name in _KINDS if issubclass(tv_type(name), transform.types) for kind in _KINDS[name])
    return _unconverted(transform, kinds, "imgpack runs your functions only on the image") if kinds else []


def casts_of(transform: Any) -> list[Step]:
    """ToDtype changes the fields that its dict covers. v2's ConvertImageDtype changes them all."""
    if not is_v2(transform) or (kind_of(transform) == "ToDtype" and not isinstance(transform.dtype, dict)):
        return []
    steps: list[Step] = []
    for name, kinds in _KINDS.items():
        dtype = for_type(transform.dtype, tv_type(name))
        if dtype is None:
            continue
        if kinds == MASKS or dtype.is_floating_point:
            steps.append(CastFields(kinds, str(dtype).removeprefix("torch.")))
        else:
            steps += _unconverted(transform, kinds, f"imgpack moves positions as floats, not as {dtype}")
    return steps


def _unconverted(transform: Any, kinds: tuple[str, ...], cause: str) -> list[Step]:
    return [Unconverted(Limit(kind_of(transform), kinds, cause, TO_TORCH))]
