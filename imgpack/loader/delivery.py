"""The last stage, in the consumer's thread: to tensors, to the device, then mixing and any erasing that is left."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from imgpack.augment.limits import BOXES, is_of
from imgpack.augment.ops import Blend, Erase, Op, Paste
from imgpack.augment.pixel_types import BFLOAT16_BITS
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, statistics
from imgpack.errors import ImgpackError, OptionError, check_choice, require
from imgpack.fields import Array, Field, Labels, Pair, boxes_as
from imgpack.former_homes import Discarded

_FIRST = slice(1)  # mixing is for a whole batch, so its first sample's draw decides


class Destination:
    """Where batches go: to torch tensors on some device, or to NumPy arrays without importing torch."""

    def __init__(self, output: str, device: Any, recipes: tuple[Recipe, ...]) -> None:
        check_choice("output", output, ("torch", "numpy"))
        self.arguments = output, device, recipes
        self.gpu: int | None = None
        self._stream = None
        self._torch: Any = None
        if output == "numpy":
            if str(device) != "cpu":
                raise OptionError("NumPy has no devices. Use output='torch', or move the arrays yourself.")
            if any(recipe.dtype == "bfloat16" for recipe in recipes):
                require("ml_dtypes", "bfloat16", "bfloat16 in NumPy")  # which gives NumPy a type of that name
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
            self._device = torch.device("cuda", self.gpu)
            self._stream = torch.cuda.Stream(self.gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return Destination, self.arguments

    def on_host(self, array: np.ndarray) -> Any:
        return array if self._torch is None else self._torch.from_numpy(array)

    def on_device(self, array: Any) -> Any:
        torch = self._torch
        tensor = self.on_host(array) if isinstance(array, np.ndarray) else array
        if self._stream is None:
            return tensor if torch is None or self._device.type == "cpu" else tensor.to(self._device)
        with torch.cuda.device(self.gpu):  # or leaving the stream would open a context on the thread's own GPU
            if not tensor.is_cuda:
                # The copy overlaps the running training step. It blocks, because its host memory is reused afterwards.
                with torch.cuda.stream(self._stream):
                    tensor = tensor.to(self._device)
            tensor.record_stream(torch.cuda.current_stream(self.gpu))
        return tensor

    def images(self, array: Any, recipe: Recipe) -> Any:
        if self._torch is None:
            return array.view(recipe.dtype) if array.dtype == BFLOAT16_BITS else array.astype(recipe.dtype, copy=False)
        if array.dtype == BFLOAT16_BITS:
            return self.on_device(array.view(np.int16)).view(self._torch.bfloat16)
        tensor = self.on_device(array)
        if tensor.dtype == self._torch.uint8 and recipe.dtype != "uint8":
            mean, std = (self.on_device(255 * values).view(3, 1, 1) for values in statistics(recipe))
            tensor = tensor.float().sub_(mean).div_(std)
        return tensor.to(getattr(self._torch, recipe.dtype))

    def array(self, stored: np.ndarray, field: Array) -> Any:
        return field.typed(stored) if self._torch is None else self.on_device(field.tensor(stored))

    def labels(self, labels: Labels, ops: list[Op]) -> Any:
        for op in ops:
            if isinstance(op, Blend):
                labels = labels.mixable(op.classes)
                if op.applies(_FIRST).all():
                    mixed = op.share * labels.values + (1 - op.share) * np.roll(labels.values, 1, axis=0)
                    labels = dataclasses.replace(labels, values=mixed)
        values = labels.collate()
        return None if values is None else self.on_device(values)

    def cast(self, values: Any, dtype: str) -> Any:
        return values.astype(dtype, copy=False) if self._torch is None else values.to(getattr(self._torch, dtype))

    def split(self, values: Any, ends: list[int]) -> list[Any]:
        """Views of the rows from each of `ends` to the next."""
        if self._torch is None:
            return [values[start:end] for start, end in itertools.pairwise(ends)]
        return list(values.tensor_split(ends[1:-1]))

    def first_channel(self, images: Any) -> Any:
        return np.ascontiguousarray(images[:, :1]) if self._torch is None else images[:, :1].contiguous()

    def channels_last(self, images: Any) -> Any:
        if self._torch is None:
            return np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        return images.permute(0, 2, 3, 1).contiguous()

    def scattered(self, parts: list[Any], places: Any, fill: int) -> Any:
        """An array with the rows of all parts where `places` is true, and `fill` elsewhere."""
        rows = (np if self._torch is None else self._torch).concatenate(parts)
        shape = *places.shape, *rows.shape[1:]
        whole = np.full(shape, fill, rows.dtype) if self._torch is None else rows.new_full(shape, fill)
        whole[places] = rows
        return whole

    def mix(self, images: Any, op: Blend) -> None:
        roll = np.roll if self._torch is None else self._torch.roll
        if isinstance(op, Paste):
            images[..., op.rows, op.columns] = roll(images[..., op.rows, op.columns], 1, 0)
            return
        others = roll(images, 1, 0)
        others *= 1 - op.share.item()
        images *= op.share.item()
        images += others

    def erase(self, images: Any, dtype: str, op: Erase, rows: np.ndarray) -> None:
        from imgpack.augment.erasing import erase_on_device, erase_on_host

        if self._torch is None:
            erase_on_host(images, dtype, op, rows)
        elif images.is_cpu:
            erase_on_host(
                images.view(self._torch.int16 if dtype == "bfloat16" else images.dtype).numpy(), dtype, op, rows
            )
        else:
            erase_on_device(images, op, rows, self.on_device)


@dataclasses.dataclass
class Handover:
    """Delivers what one recipe made of one batch."""

    destination: Destination
    recipe: Recipe
    plan: Plan
    kept: np.ndarray  # the batch's places among the job's samples
    backend: str
    layout: str

    def images(self, array: Any) -> Any:
        pictures = self._pictures(array, self.plan, self.backend)
        return self._laid_out(self.destination.first_channel(pictures) if self.plan.channels == 1 else pictures)

    def pair(self, array: np.ndarray, pair: Pair) -> Any:
        plan = self.plan.for_pair(pair) if self.plan.finishing else self.plan
        return self._laid_out(self._pictures(array, plan, "cpu"))

    def by_image(self, values: np.ndarray, field: Field) -> Any:
        return self._kept_of(self._as_asked(values[self._span], field, field.name))

    def by_object(self, values: np.ndarray, field: Field, part: str) -> list[Any]:
        """Copies all objects' values to the device at once, and returns a view for each image."""
        ends = self._object_ends
        own = self._as_asked(values[ends[0] : ends[-1]], field, part)
        each = self.destination.split(own, [end - ends[0] for end in ends])
        return each if len(self.kept) == len(each) else [each[at] for at in (self.kept - self.kept[0]).tolist()]

    @functools.cached_property
    def _object_ends(self) -> list[int]:
        """Where the objects of each image start, from the first that is kept to the last; and where those end."""
        assert self.plan.objects
        return self.plan.objects.owners.searchsorted(np.arange(self.kept[0], self.kept[-1] + 2)).tolist()

    @property
    def _span(self) -> slice:
        return slice(int(self.kept[0]), int(self.kept[-1]) + 1)

    def _kept_of(self, spanned: Any) -> Any:
        """Selects the kept rows.

        Call it after `on_device`, which registers the tensor with the consumer's CUDA stream.
        """
        return spanned if len(spanned) == len(self.kept) else spanned[self.kept - self.kept[0]]

    def _pictures(self, array: Any, plan: Plan, backend: str) -> Any:
        images = self._kept_of(self.destination.images(array[self._span], self.recipe))
        has_erased = backend == "cpu" and self.destination.gpu is None  # in its workers
        for op in plan.finishing[len(plan.early_finishing) if has_erased else 0 :]:
            if isinstance(op, Erase):
                self.destination.erase(images, self.recipe.dtype, op, self.kept)
            elif isinstance(op, Blend) and op.applies(_FIRST).all():
                self.destination.mix(images, op)
        return images

    def _laid_out(self, pictures: Any) -> Any:
        return self.destination.channels_last(pictures) if self.layout == "NHWC" else pictures

    def _as_asked(self, values: np.ndarray, field: Field, part: str) -> Any:
        """On the device, in the format and the type that the recipe asks for."""
        if self.plan.box_format != "XYXY" and is_of((BOXES,), field, part):
            values = boxes_as(self.plan.box_format, values)
        delivered = self.destination.on_device(values)
        for kinds, dtype in self.plan.casts:
            if is_of(kinds, field, part):
                delivered = self.destination.cast(delivered, dtype)
        return delivered


Delivery = Discarded  # as pickles of an earlier release call it
