"""The `dali` back end: our threads read and cut, and DALI decodes and augments, on the CPU or a GPU."""

from typing import Any

import numpy as np

from imgpack.augment import noise
from imgpack.augment.backend import Allocate, Backend, Rendering, Settings, batch_array
from imgpack.augment.dali.graph import build_pipeline, op_inputs
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe
from imgpack.errors import ImgpackError
from imgpack.images import stored_png
from imgpack.images.decode import Buffer, Decoder
from imgpack.images.examine import as_array
from imgpack.images.jpeg.cut import DECODER_TAIL
from imgpack.images.region import cut_out, needed_pixels, stored_regions


class DaliBackend(Backend):
    def __init__(self, recipe: Recipe, settings: Settings, batch_size: int) -> None:
        super().__init__(recipe, settings)
        self.dtype = "float32" if recipe.dtype == "bfloat16" else recipe.dtype  # what the graph gives
        self._batch_size = batch_size
        self._pipeline: Any = None
        self._stream: Any = None

    def start(self, plan: Plan, facts: np.ndarray, allocate: Allocate) -> Rendering:
        return _DaliRendering(self, plan, facts, allocate)

    def run(self, inputs: dict[str, Any]) -> Any:
        """One batch through the graph. The pipeline keeps nothing between batches."""
        pipeline, self._pipeline, gpu = self._pipeline, None, self.settings.gpu  # an error leaves it unusable
        pipeline = pipeline or build_pipeline(
            self.recipe, self._batch_size, self.settings.threads, gpu is not None, gpu
        )
        pipeline.build()
        for name, values in inputs.items():
            pipeline.feed_input(name, values)
        (images,) = pipeline.run()
        self._pipeline = pipeline
        return images

    def to_cuda_tensor(self, images: Any) -> Any:
        import torch
        from nvidia.dali.plugin.pytorch import feed_ndarray

        self._stream = self._stream or torch.cuda.Stream(self.settings.gpu)
        dense = images.as_tensor()
        with torch.cuda.stream(self._stream):
            tensor = torch.empty(dense.shape(), dtype=getattr(torch, self.dtype), device=self._stream.device)
            feed_ndarray(dense, tensor, cuda_stream=self._stream)
        self._stream.synchronize()
        return tensor.permute(0, 3, 1, 2) if self.recipe.channels_last else tensor


class _DaliRendering(Rendering):
    def __init__(self, backend: DaliBackend, plan: Plan, facts: np.ndarray, allocate: Allocate) -> None:
        super().__init__(plan, facts, backend.settings)
        self.backend, self.allocate, head = backend, allocate, plan.ops[0]
        self.stored = stored_regions(head.values, head.sizes, facts, head.setting, np.zeros(len(facts))).boxes
        self.boxes = needed_pixels(head.values, head.sizes, head.setting)
        self.origins = np.zeros((len(facts), 2), np.int64)  # of what DALI is given, in the upright picture
        self.items: list[Any] = [None] * len(facts)
        self.encoded: list[Any] = [None] * len(facts)
        self.noises: dict[int, list[Any]] = {
            n: [None] * len(facts) for n, op in enumerate(plan.ops) if op.kind == "noise"
        }

    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        for sample, (data, record) in enumerate(zip(items, records, strict=True), start):
            self.items[sample] = data
            if data is not None and self.facts[sample, 3] == Decoder.JPEG:
                self._give_jpeg(sample, data, record)
            else:
                self._give_pixels(sample, data)
            for number, fields in self.noises.items():
                op = self.plan.ops[number]
                (width, height), table = op.sizes[sample].tolist(), noise.quantiles(*op.setting, np.int16)
                fields[sample] = noise.draw(op.values[sample, 0], table, 3 * height * width).reshape(3, height, width)

    def _give_jpeg(self, sample: int, data: Buffer, record: Buffer) -> None:
        piece = cut_out(data, record, self.stored[sample], exif=True)
        if piece is None:
            self.encoded[sample] = as_array(data)
            return
        jpeg, (x, y, across, down) = piece
        width, height, orientation, _ = self.facts[sample].tolist()
        if orientation > 4:
            x, y, across, down = y, x, down, across
        self.encoded[sample] = jpeg[:-DECODER_TAIL].copy()
        self.origins[sample, 0] = width - x - across if orientation in (2, 3, 6, 7) else x
        self.origins[sample, 1] = height - y - down if orientation in (3, 4, 7, 8) else y

    def _give_pixels(self, sample: int, data: Buffer | None) -> None:
        """What DALI cannot decode, or would decode differently, goes in as a PPM of the pixels it needs."""
        (width, height, _, decoder), (left, top, right, bottom) = self.facts[sample].tolist(), self.boxes[sample]
        pixels: np.ndarray | None
        if data is not None and decoder == Decoder.RAW:
            pixels = as_array(data).reshape(height, width, 3)
        elif data is None or decoder != Decoder.STORED_PNG or (pixels := stored_png.view(data)) is None:
            pixels = self._upright_pixels(sample, data)
        region = (
            np.zeros((bottom - top, right - left, 3), np.uint8) if pixels is None else pixels[top:bottom, left:right]
        )
        self.encoded[sample] = as_array(b"P6\n%d %d\n255\n" % (right - left, bottom - top) + region.tobytes())
        self.origins[sample] = left, top

    def _inputs(self) -> dict[str, Any]:
        head, *rest = self.plan.ops
        axes = head.values.reshape(-1, 2, 4).copy()
        axes[..., 2], axes[..., 3] = self.boxes[:, :2], self.boxes[:, 2:]
        ops = [head._replace(values=axes - self.origins[..., None]), *rest]
        inputs: dict[str, Any] = {"encoded": self.encoded, **{f"{n}.noise": each for n, each in self.noises.items()}}
        for number, op in enumerate(ops):
            inputs |= {f"{number}.{name}": values for name, values in op_inputs(op, ops[number - 1].sizes).items()}
        return inputs

    def finish(self) -> Any:
        try:
            images = self.backend.run(self._inputs())
        except RuntimeError:  # DALI does not say which image it was; ours will, or will decode it after all
            for sample, data in enumerate(self.items):
                self._give_pixels(sample, data)
            try:
                images = self.backend.run(self._inputs())
            except RuntimeError as error:
                raise ImgpackError(f"DALI failed: {error} Run `imgpack doctor`, or use backend='cpu'.") from error
        if self.settings.gpu is not None:
            return self.backend.to_cuda_tensor(images)
        batch, memory = batch_array(self.allocate, self.plan, self.backend.dtype, self.backend.recipe.channels_last)
        for sample, image in enumerate(memory):
            image[...] = images[sample]
        return batch
