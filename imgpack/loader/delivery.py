"""The last stage, in the consumer's thread: to tensors, to the device, then erasing and mixing."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.augment.limits import BOXES, is_of
from imgpack.augment.ops import Blend, Erase, Op, Paste
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, statistics
from imgpack.errors import ImgpackError, OptionError, check_choice, require
from imgpack.fields import Captions, Field, Labels, PaintedField, Pair, boxes_as
from imgpack.loader.work import Rendered

_FIRST = slice(1)  # mixing is for a whole batch, so its first sample's draw decides


def only(array: Any, kept: np.ndarray) -> Any:
    return array if len(kept) == len(array) else array[kept]


class Delivery:
    """Works on torch tensors, or on NumPy arrays without importing torch."""

    def __init__(self, output: str, device: Any, recipes: tuple[Recipe, ...]) -> None:
        check_choice("output", output, ("torch", "numpy"))
        self.arguments = output, device, recipes
        self.gpu: int | None = None
        self._stream = None
        self._torch: Any = None
        if output == "numpy":
            if str(device) != "cpu" or any(recipe.dtype == "bfloat16" for recipe in recipes):
                raise OptionError("NumPy has neither devices nor bfloat16. Use output='torch' for those.")
            return
        self._torch = torch = require("torch", "torch", "A Loader that gives tensors (not output='numpy')")
        try:
            self._device = torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise OptionError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'.") from error
        if self._device.type == "cuda":
            if (self._device.index or 0) >= torch.cuda.device_count():
                raise ImgpackError(f"device is {device!r}, but torch finds no such GPU. Run `imgpack doctor`.")
            self.gpu = torch.cuda.current_device() if self._device.index is None else self._device.index
            self._device, self._stream = torch.device("cuda", self.gpu), torch.cuda.Stream(self.gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return Delivery, self.arguments

    def on_host(self, array: np.ndarray) -> Any:
        return array if self._torch is None else self._torch.from_numpy(array)

    def on_device(self, array: Any) -> Any:
        torch = self._torch
        tensor = self.on_host(array) if isinstance(array, np.ndarray) else array
        if self._stream is None:
            return tensor if torch is None else tensor.to(self._device)
        with torch.cuda.device(self.gpu):  # or leaving the stream would open a context on the thread's own GPU
            if not tensor.is_cuda:
                # Beside the step that is still running. It is waited for, since its source is used again once dropped.
                with torch.cuda.stream(self._stream):
                    tensor = tensor.to(self._device)
            tensor.record_stream(torch.cuda.current_stream(self.gpu))
        return tensor

    def images(self, array: Any, recipe: Recipe) -> Any:
        if self._torch is None:
            return array
        if array.dtype == np.uint16:
            return self.on_device(array.view(np.int16)).view(self._torch.bfloat16)
        tensor = self.on_device(array)
        if tensor.dtype == self._torch.uint8 and recipe.dtype != "uint8":
            mean, std = (self.on_device(255 * values).view(3, 1, 1) for values in statistics(recipe))
            tensor = tensor.float().sub_(mean).div_(std)
        return tensor.to(getattr(self._torch, recipe.dtype))

    def labels(self, labels: Labels, ops: list[Op]) -> Any:
        for op in ops:
            if isinstance(op, Blend):
                labels = labels.mixable(op.classes)
                if op.applies(_FIRST).all():
                    mixed = op.share * labels.values + (1 - op.share) * np.roll(labels.values, 1, axis=0)
                    labels = dataclasses.replace(labels, values=mixed)
        values = labels.collate()
        return None if values is None else self.on_device(values)

    def fields(self, rendered: Rendered, view: int, recipe: Recipe, fields: Sequence[Field], kept: np.ndarray) -> dict:
        """One view's, for the samples that are `kept`."""
        plan, done = rendered.plans[view], dict[str, Any]()
        for field in fields:
            array: Any = rendered.arrays.get((view, field.name))
            if isinstance(field, Captions):
                done[field.name] = [rendered.captions[field.name][at] for at in kept]
            elif isinstance(field, Pair):
                images = self.images(only(array, kept), recipe)
                done[field.name] = self.finish(images, plan.for_pair(field).finishing, kept)
            elif isinstance(field, PaintedField) and not field.is_per_object:
                done[field.name] = self._part(only(array, kept), field, field.name, plan)
            elif objects := plan.objects:
                spans = [objects.span(at) for at in kept.tolist()]
                for name, values in (objects.columns if array is None else {field.name: array}).items():
                    whole = self._part(values, field, name, plan)  # in one copy, of which each sample has a view
                    done[name] = [whole[span] for span in spans]
        return done

    def _part(self, values: np.ndarray, field: Field, name: str, plan: Plan) -> Any:
        """On the device, in the format and the type that the recipe asks for."""
        if is_of((BOXES,), field, name):
            values = boxes_as(plan.box_format, values)
        part = self.on_device(values)
        for kinds, dtype in plan.casts:
            if is_of(kinds, field, name):
                part = part.astype(dtype, copy=False) if self._torch is None else part.to(getattr(self._torch, dtype))
        return part

    def finish(self, images: Any, ops: list[Op], kept: np.ndarray) -> Any:
        """Apply the finishing operations. `kept` has the images' places in the batch that was planned."""
        roll = np.roll if self._torch is None else self._torch.roll
        for op in ops:
            if isinstance(op, Erase):
                for at in np.flatnonzero(op.applies(kept)):
                    self._erase(images[at], op, kept[at])
            elif isinstance(op, Paste) and op.applies(_FIRST).all():
                images[..., op.rows, op.columns] = roll(images[..., op.rows, op.columns], 1, 0)
            elif isinstance(op, Blend) and op.applies(_FIRST).all():
                others = roll(images, 1, 0)
                others *= 1 - op.share.item()
                images *= op.share.item()
                images += others
        return images

    def channels(self, images: Any, count: int) -> Any:
        if count == images.shape[1]:
            return images
        return np.ascontiguousarray(images[:, :count]) if self._torch is None else images[:, :count].contiguous()

    def _erase(self, image: Any, op: Erase, sample: int) -> None:
        from imgpack.augment import noise

        (left, top), (width, height) = op.corners[sample].tolist(), op.extents[sample].tolist()
        if op.fill is None:
            values = noise.draw(op.seeds[sample], noise.quantiles(0, 1, np.float32), 3 * height * width)
            fill = values.reshape(3, height, width)
        else:
            fill = np.array(op.fill, np.float32).reshape(3, 1, 1)
        image[:, top : top + height, left : left + width] = self.on_device(fill)
