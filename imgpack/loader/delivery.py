"""The last stage, in the consumer's thread: to tensors, to the device, then erasing and mixing."""

from typing import Any

import numpy as np

from imgpack.augment.plan import Op
from imgpack.augment.recipe import Recipe
from imgpack.errors import ImgpackError, OptionError, check_choice, require


class Delivery:
    """Works on torch tensors, or on NumPy arrays without importing torch."""

    def __init__(self, output: str, device: Any, recipes: tuple[Recipe, ...], classes: int) -> None:
        check_choice("output", output, ("torch", "numpy"))
        self._arguments = output, device, recipes, classes
        self.gpu: int | None = None
        self._classes, self._stream = classes, None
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
        return Delivery, self._arguments

    def on_host(self, array: np.ndarray) -> Any:
        return array if self._torch is None else self._torch.from_numpy(array)

    def on_device(self, array: Any) -> Any:
        torch, tensor = self._torch, self.on_host(array) if isinstance(array, np.ndarray) else array
        if self._stream is None:
            return tensor if torch is None else tensor.to(self._device)
        current = torch.cuda.current_stream(self._device)
        if not tensor.is_cuda:
            with torch.cuda.stream(self._stream):  # so that the copy overlaps the step that is still running
                tensor = tensor.pin_memory().to(self._device, non_blocking=True)
            current.wait_stream(self._stream)
        tensor.record_stream(current)
        return tensor

    def images(self, array: Any, recipe: Recipe) -> Any:
        if self._torch is None:
            return array
        if array.dtype == np.uint16:
            return self.on_device(array.view(np.int16)).view(self._torch.bfloat16)
        tensor = self.on_device(array)
        if tensor.dtype == self._torch.uint8 and recipe.dtype != "uint8":
            mean, std = (self.on_device(255 * values).view(3, 1, 1) for values in recipe._statistics())
            tensor = tensor.float().sub_(mean).div_(std)
        return tensor.to(getattr(self._torch, recipe.dtype))

    def labels(self, labels: np.ndarray | None, ops: list[Op]) -> Any:
        if labels is None:
            return None
        for op in (op for op in ops if op.kind != "erase"):
            if labels.dtype.kind == "i":
                labels = self._one_hot(labels, op.setting or self._classes)
            if op.active is None or op.active[0]:
                labels = op.values[0, 0] * labels + (1 - op.values[0, 0]) * np.roll(labels, 1, axis=0)
        return self.on_device(labels if labels.dtype.kind == "i" else labels.astype(np.float32))

    def finish(self, images: Any, ops: list[Op], kept: np.ndarray) -> Any:
        """Apply the finishing operations. `kept` has the images' places in the batch that was planned."""
        roll = np.roll if self._torch is None else self._torch.roll
        for op in ops:
            if op.kind == "erase":
                for at in np.flatnonzero(op.active[kept]):  # type: ignore[index]
                    left, top, width, height, seed = op.values[kept[at]].astype(np.int64).tolist()
                    images[at, :, top : top + height, left : left + width] = self._patch(op, seed, height, width)
            elif op.active is not None and not op.active[0]:
                continue
            elif op.kind == "mixup":
                others = roll(images, 1, 0)
                others *= 1 - op.values[0, 0].item()
                images *= op.values[0, 0].item()
                images += others
            else:
                left, top, right, bottom = op.values[0, 1:].astype(int).tolist()
                images[..., top:bottom, left:right] = roll(images[..., top:bottom, left:right], 1, 0)
        return images

    def _patch(self, op: Op, seed: int, height: int, width: int) -> Any:
        from imgpack.augment import noise

        if op.setting is not None:
            return self.on_device(np.array(op.setting, np.float32).reshape(3, 1, 1))
        values = noise.draw(float(seed), noise.quantiles(0, 1, np.float32), 3 * height * width)
        return self.on_device(values.reshape(3, height, width))

    @staticmethod
    def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
        if not 0 <= labels.min() <= labels.max() < classes:
            raise OptionError(f"Mixing met labels {labels.min()} to {labels.max()} with num_classes={classes}.")
        return (labels[:, None] == np.arange(classes)).astype(np.float32)
