"""The `dali` back end: our threads read and cut, and DALI decodes and augments, on the CPU or a GPU."""

import copy
from typing import Any

import numpy as np

from imgpack.augment import noise, ops
from imgpack.augment.backend import Allocate, Rendering, Settings, batch_array
from imgpack.augment.dali.graph import build_pipeline, op_inputs
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe
from imgpack.errors import ImgpackError
from imgpack.images import MIRRORED, Buffer, Decoder, as_array, stored_png, turn
from imgpack.images.jpeg.crops import cut_out
from imgpack.images.jpeg.cut import DECODER_TAIL
from imgpack.images.regions import stored_regions
from imgpack.images.resize.windows import make_windows, needed_pixels


class DaliBackend:
    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        self.recipe, self.settings = recipe, settings
        self.dtype = "float32" if recipe.dtype == "bfloat16" else recipe.dtype  # what the graph gives
        self._pipeline: Any = None
        self._stream: Any = None

    def start(self, plan: Plan, facts: np.ndarray, allocate: Allocate) -> Rendering:
        return _DaliRendering(self, plan, facts, allocate)

    def run(self, inputs: dict[str, Any]) -> Any:
        """One batch through the graph. The pipeline keeps nothing between batches."""
        threads, batch_size, gpu = self.settings.threads, self.settings.batch_size, self.settings.gpu
        pipeline = self._pipeline or build_pipeline(self.recipe, batch_size, threads, gpu is not None, gpu)
        self._pipeline = None  # an error leaves it unusable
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
        self.backend, self.allocate = backend, allocate
        first = plan.first_window
        self.boxes = stored_regions(first.windows, first.sizes, facts, first.cubic, scalable=False).boxes
        self.lows, self.highs = needed_pixels(first.windows, first.sizes, first.cubic)
        self.origins = np.zeros((len(facts), 2), np.int64)  # of what DALI is given, in the upright picture
        self.items: list[Any] = [None] * len(facts)
        self.inputs: dict[str, Any] = {"encoded": [None] * len(facts)}
        self.noises = {f"{number}.noise": op for number, op in enumerate(plan.ops) if isinstance(op, ops.Noise)}
        self.inputs |= {name: [None] * len(facts) for name in self.noises}

    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        for sample, (data, record) in enumerate(zip(items, records, strict=True), start):
            self.items[sample] = data
            is_jpeg = data is not None and self.facts_of(sample).decoder == Decoder.JPEG
            self.inputs["encoded"][sample] = self._cut(sample, data, record) if is_jpeg else self._ppm(sample, data)
            for name, op in self.noises.items():
                width, height = op.sizes[sample].tolist()
                values = noise.draw(op.seeds[sample], noise.quantiles(op.mean, op.sigma, np.int16), 3 * height * width)
                self.inputs[name][sample] = values.reshape(3, height, width)

    def _cut(self, sample: int, data: Buffer, record: Buffer) -> np.ndarray:
        if (found := cut_out(data, record, self.boxes[sample], keep_orientation=True)) is None:
            return as_array(data)
        jpeg, piece = found
        width, height, orientation, _ = self.facts_of(sample)
        corner, size = turn(piece.left, piece.top, orientation), turn(piece.width, piece.height, orientation)
        self.origins[sample] = np.where(MIRRORED[orientation], np.subtract((width, height), corner) - size, corner)
        return jpeg[:-DECODER_TAIL].copy()

    def _ppm(self, sample: int, data: Buffer | None) -> np.ndarray:
        """What DALI cannot decode, or would decode differently, goes in as a PPM of the pixels it needs."""
        width, height, _, decoder = self.facts_of(sample)
        pixels = None
        if data is not None and decoder == Decoder.RAW:
            pixels = as_array(data).reshape(height, width, 3)
        elif data is not None and decoder == Decoder.STORED_PNG:
            pixels = stored_png.view(data)
        if pixels is None:
            pixels = self.upright_pixels(sample, data)
        (left, top), (right, bottom) = self.lows[sample], self.highs[sample]
        shape = bottom - top, right - left, 3
        part = np.zeros(shape, np.uint8) if pixels is None else pixels[top:bottom, left:right]
        self.origins[sample] = left, top
        return as_array(b"P6\n%d %d\n255\n" % (right - left, bottom - top) + part.tobytes())

    def _inputs(self) -> dict[str, Any]:
        first = copy.copy(self.plan.first_window)
        edges = first.windows["start"], first.windows["end"], self.lows, self.highs
        first.windows = make_windows(*(edge - self.origins for edge in edges))
        sizes = first.sizes
        for number, op in enumerate([first, *self.plan.ops[1:]]):
            self.inputs |= {f"{number}.{name}": values for name, values in op_inputs(op, sizes).items()}
            sizes = op.sizes
        return self.inputs

    def finish(self) -> Any:
        try:
            images = self.backend.run(self._inputs())
        except RuntimeError:  # DALI does not say which image it was; ours will, or will decode it after all
            self.inputs["encoded"] = [self._ppm(sample, data) for sample, data in enumerate(self.items)]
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
