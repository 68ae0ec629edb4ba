"""`from_transform`: a torchvision or timm transform as a recipe."""

from collections.abc import Callable, Iterator
from typing import Any

from imgpack.augment import counterparts
from imgpack.augment.choices import RandomChoice
from imgpack.augment.colour import RandomApply
from imgpack.augment.counterparts import Form, kind_of
from imgpack.augment.finishing import Normalize
from imgpack.augment.geometry import CenterCrop
from imgpack.augment.own_transforms import as_own_step
from imgpack.augment.plan import Step
from imgpack.augment.recipe import Recipe, dtype_name
from imgpack.errors import OptionError, require

_TO_BYTES = ("PILToTensor", "MaybePILToTensor", "ToImage")
_TO_FLOATS = ("ToTensor", "MaybeToTensor")
_WITHOUT_EFFECT = ("Identity", "RGB", "ToPureTensor", "SanitizeBoundingBoxes", "ClampBoundingBoxes")


def from_transform(transform: Callable[..., Any], **output: Any) -> Recipe:
    """From a torchvision v1 or v2 transform, a weights preset, or what `timm.data.create_transform` returns.

    A transform with no counterpart runs as your own step if it keeps an 8-bit picture's size, and else is refused.
    `output` is for `Recipe`. The dtype is by default the transform's, and uint8 if that leaves a PIL image.
    """
    require("torchvision", "torch", "from_transform")
    conversion, parts = _Conversion(), list(_flattened(transform))
    for at, part in enumerate(parts):
        conversion.add(part, is_normalised_later=any(kind_of(later) == "Normalize" for later in parts[at + 1 :]))
    conversion.start_finishing()
    return Recipe(conversion.steps, **{"dtype": conversion.dtype, **output})


def _flattened(transform: Any) -> Iterator[Any]:
    from torchvision import transforms

    kind = kind_of(transform)
    if kind in ("Compose", "Sequential") or isinstance(transform, list | tuple):
        for part in transform.transforms if kind == "Compose" else transform:
            yield from _flattened(part)
    elif kind in ("ImageClassification", "SemanticSegmentation"):
        if transform.resize_size:
            yield transforms.Resize(transform.resize_size, transform.interpolation)
        if kind == "ImageClassification":
            yield CenterCrop(transform.crop_size)
        yield from (transforms.ToTensor(), transforms.Normalize(transform.mean, transform.std))
    elif kind == "ObjectDetection":
        yield transforms.ToTensor()
    elif kind not in _WITHOUT_EFFECT:
        yield transform


class _Conversion:
    """Follows what the original's picture has become, while the recipe's stays of 8 bits until it is normalised."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.form, self.dtype = Form(), "uint8"

    def add(self, transform: Any, is_normalised_later: bool) -> None:
        kind = kind_of(transform)
        try:
            if kind in _TO_BYTES:
                self.form = self.form._replace(is_tensor=True)
            elif kind in _TO_FLOATS:
                if not self.form.is_tensor:
                    self._change_type("float32", scales=True)
            elif kind in ("ToDtype", "ConvertImageDtype"):
                self._change_type(_image_dtype(transform.dtype), getattr(transform, "scale", True))
            elif kind == "Normalize":
                self._normalise(transform.mean, transform.std)
            else:
                if kind in counterparts.ON_FINISHED and not is_normalised_later:
                    self.start_finishing()
                self.steps += self._steps_of(transform)
            Recipe(self.steps)  # which checks their order
        except OptionError as error:
            remedy = "To keep the transform as it is, give it to `to_torch`."
            raise OptionError(f"{_name(transform)} cannot be converted: {error} {remedy}") from None

    def start_finishing(self) -> None:
        if self.dtype != "uint8" and not self.form.is_normalised:
            self._normalise([0], [1])

    def _change_type(self, dtype: str, scales: bool) -> None:
        if self.dtype != "uint8" and dtype == "uint8" and (self.form.is_normalised or scales != (self.form.white == 1)):
            raise OptionError("it would round floats that are not a picture's.")
        if (self.dtype == "uint8") != (dtype == "uint8"):
            self.form = Form(is_tensor=True, is_float=dtype != "uint8", white=1 if scales and dtype != "uint8" else 255)
        self.dtype = dtype

    def _normalise(self, mean: Any, std: Any) -> None:
        self.steps.append(Normalize(*(tuple(float(value) / self.form.white for value in each) for each in (mean, std))))
        self.form = self.form._replace(is_normalised=True)

    def _steps_of(self, transform: Any) -> list[Step]:
        def inner(each: Any) -> list[Step]:
            return [step for part in _flattened(each) for step in self._steps_of(part)]

        kind = kind_of(transform)
        if isinstance(transform, Step):
            return [transform]
        if kind == "RandomApply":
            steps = inner(list(transform.transforms))
            if any(step.changes_size for step in steps):
                return [RandomChoice([steps, []], [transform.p, 1 - transform.p])]
            return [RandomApply(steps, transform.p)]
        if kind == "RandomChoice":
            return [RandomChoice(list(map(inner, transform.transforms)), transform.p)]
        try:
            step = counterparts.counterpart(transform, self.form)
            Recipe([Normalize(), step] if self.form.is_normalised else [step])  # which checks its arguments
        except OptionError as error:
            return [as_own_step(transform, self.form, str(error))]
        return [step]


def _image_dtype(dtype: Any) -> str:
    if isinstance(dtype, dict):
        from torchvision import tv_tensors

        dtype = dtype.get(tv_tensors.Image, dtype.get("others"))
    return dtype_name(dtype)


def _name(transform: Any) -> str:
    return getattr(transform, "__name__", type(transform).__name__)
