"""`from_transform`: a torchvision or timm transform as a recipe."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imgpack.augment import counterparts, field_transforms, references
from imgpack.augment.choices import RandomChoice, RandomOrder
from imgpack.augment.colour import Grayscale, RandomApply
from imgpack.augment.counterparts import Form, kind_of, name_of
from imgpack.augment.finishing import Normalize
from imgpack.augment.geometry import CenterCrop, PaddingStep
from imgpack.augment.own_transforms import as_own_step
from imgpack.augment.planner import Step
from imgpack.augment.recipe import Recipe, dtype_name
from imgpack.errors import OptionError, require, warn

_TO_BYTES = ("PILToTensor", "MaybePILToTensor", "ToImage")
_TO_FLOATS = ("ToTensor", "MaybeToTensor")
_TO_OTHER_TYPE = ("ToDtype", "ConvertImageDtype")


def from_transform(transform: Callable[..., Any] | Sequence[Any], **output: Any) -> Recipe:
    """Converts a torchvision v1 or v2 transform, a weights preset, or what `timm.data.create_transform` returns.

    A transform with no counterpart runs as your own step if it keeps an 8-bit picture's size, and else is refused.
    Fields come out as from a v2 transform, or else the loader refuses the part that cannot carry them.
    `output` is for `Recipe`. The dtype is by default the transform's, and uint8 if that leaves a PIL image. A
    `mask_fill` takes the place of the transform's own fills for masks.
    """
    require("torchvision", "torch", "from_transform")
    parts = list(_flattened(transform))
    conversion = _Conversion(_first_form(parts), keeps_mask_fills="mask_fill" not in output)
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
    elif (inner := references.wrapped_by(transform)) is not None:
        yield from _flattened(inner)
    elif kind != "Identity":
        yield transform


def _first_form(parts: list[Any]) -> Form:
    """A PIL image, as `to_torch` gives; unless the transform needs a tensor and makes none."""
    kinds = set(map(kind_of, parts))
    needs_tensor = not kinds.isdisjoint((*_TO_OTHER_TYPE, "Normalize"))
    return Form(is_wrapped=needs_tensor and kinds.isdisjoint((*_TO_BYTES, *_TO_FLOATS)))


class _Conversion:
    """Builds the steps, and tracks the image's type in the original transform.

    In the recipe, the image stays 8-bit until it is normalised.
    """

    def __init__(self, form: Form, keeps_mask_fills: bool) -> None:
        self.steps: list[Step] = []
        self.form = form
        self.dtype = "uint8"
        self._keeps_mask_fills = keeps_mask_fills
        self._fields_have_types = True  # torchvision finds fields by their types, and skips plain tensors

    def add(self, transform: Any, is_normalised_later: bool) -> None:
        kind = kind_of(transform)
        try:
            if kind in _TO_BYTES:
                self.form = self.form._replace(is_tensor=True, is_wrapped=self.form.is_wrapped or kind == "ToImage")
            elif kind in _TO_FLOATS:
                if not self.form.is_tensor:
                    self._change_type("float32", scales=True)
            elif kind == "ToPILImage" and transform.mode is None:
                self._change_type("uint8", scales=True)
                self.form = Form(channels=self.form.channels)
            elif kind in _TO_OTHER_TYPE:
                if (dtype := self._image_dtype(transform.dtype)) is not None:
                    self._change_type(dtype_name(dtype), getattr(transform, "scale", True))
                self.steps += self._on_fields(field_transforms.casts_of(transform))
            elif kind == "Normalize":
                self._normalise(transform.mean, transform.std)
            else:
                if kind in counterparts.ON_FINISHED and not is_normalised_later:
                    self.start_finishing()
                self.steps += self._steps_of(transform)
            Recipe(self.steps)  # which checks their order
        except OptionError as error:
            remedy = "To keep the transform as it is, give it to `to_torch`."
            raise OptionError(f"{name_of(transform)} cannot be converted: {error} {remedy}") from None

    def start_finishing(self) -> None:
        if self.dtype != "uint8" and not self.form.is_normalised:
            self._normalise([0], [1])

    def _image_dtype(self, given: Any) -> Any:
        """The dtype that the transform gives the image, or None if it leaves the image's dtype alone."""
        if not isinstance(given, dict):
            return given
        tensor_types = [Form(is_tensor=True, is_wrapped=is_wrapped).picture_type for is_wrapped in (True, False)]
        # Where no step has made a tensor, the dict itself shows which type it was written for.
        keys = [self.form.picture_type, "others", *tensor_types] if self.form.is_tensor else [*tensor_types, "others"]
        return next((given[key] for key in keys if key in given), None)

    def _change_type(self, dtype: str, scales: bool) -> None:
        if self.dtype != "uint8" and dtype == "uint8" and (self.form.is_normalised or scales != (self.form.white == 1)):
            raise OptionError("it would round floats to uint8 that are normalised or on another scale.")
        if (self.dtype == "uint8") != (dtype == "uint8"):
            is_float = dtype != "uint8"
            self.form = self.form._replace(is_tensor=True, is_float=is_float, white=1 if scales and is_float else 255)
        self.dtype = dtype

    def _normalise(self, mean: Any, std: Any) -> None:
        mean = tuple(float(value) / self.form.white for value in mean)
        std = tuple(float(value) / self.form.white for value in std)
        self.steps.append(Normalize(mean, std))
        self.form = self.form._replace(is_normalised=True)

    def _steps_of(self, transform: Any) -> list[Step]:
        kind = kind_of(transform)
        if isinstance(transform, Step):
            return [self._followed(transform)]
        if (steps := field_transforms.steps_of(transform)) is not None:
            return self._on_fields(steps)
        match kind:
            case "ToPureTensor":
                self.form = self.form._replace(is_wrapped=False)
                self._fields_have_types = False
                return []
            case "RGB":
                return [self._followed(Grayscale(3))] if self.form.channels == 1 else []
            case "Lambda" if getattr(transform, "types", (object,)) != (object,):
                return self._typed_lambda(transform)
            case "RandomApply":
                steps = self._branch(list(transform.transforms))
                if any(step.changes_size for step in steps):
                    return [RandomChoice([steps, []], [transform.p, 1 - transform.p])]
                return [RandomApply(steps, transform.p)]
            case "RandomChoice":
                return [RandomChoice(list(map(self._branch, transform.transforms)), transform.p)]
        try:
            step = self._counterpart(transform)
            Recipe([Normalize(), step] if self.form.is_normalised else [step])  # which checks its arguments
        except OptionError as error:
            steps, self.form = as_own_step(transform, self.form, str(error))
            return steps
        if isinstance(step, PaddingStep) and not self._keeps_mask_fills:
            step = dataclasses.replace(step, mask_fill=None)
        return [self._followed(step)]

    def _counterpart(self, transform: Any) -> Step:
        if kind_of(transform) == "RandomOrder":
            return RandomOrder(list(map(self._branch, transform.transforms)))
        return references.reference_step(transform, self.form) or counterparts.counterpart(transform, self.form)

    def _branch(self, transform: Any) -> list[Step]:
        """The steps for a transform that applies to only some images."""
        before = self.form
        try:
            return [step for part in _flattened(transform) for step in self._steps_of(part)]
        finally:
            self.form = before

    def _followed(self, step: Step) -> Step:
        if isinstance(step, Grayscale):
            self.form = self.form._replace(channels=step.num_output_channels)
        return step

    def _on_fields(self, steps: list[Step]) -> list[Step]:
        return steps if self._fields_have_types else []

    def _typed_lambda(self, transform: Any) -> list[Step]:
        on_fields = self._on_fields(field_transforms.steps_of_lambda(transform))
        if issubclass(self.form.picture_type, transform.types):
            form = self.form._replace(is_tensor=self.form.is_tensor or self.form.is_wrapped)
            on_image, self.form = as_own_step(transform, form, "imgpack has no such step.")
            return [*on_fields, *on_image]
        if not on_fields:
            wanted = ", ".join(kind.__qualname__ for kind in transform.types)
            actual = f"{self.form.picture_type.__module__}.{self.form.picture_type.__name__}"
            cause = f"A Lambda for {wanted} never runs, here or in torchvision, since the picture is a {actual} there"
            warn(f"{cause}. Give it that type, or put ToImage before it.")
        return on_fields
