"""The `dali` back end: our threads read and cut, and DALI decodes and augments, on the CPU or a GPU."""

import copy
import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.augment import noise, ops
from imgpack.augment.dali.graph import build_pipeline, op_inputs
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe
from imgpack.augment.rendering import Allocate, BackendOptions, Chunk, LibraryDecoder, Renderer, batch_array
from imgpack.errors import FallbackWarning, ImageError, ImgpackError, warn
from imgpack.images import MIRRORED, Buffer, Decoder, as_array, stored_png, turn
from imgpack.images.examine import examine
from imgpack.images.jpeg.crops import cut_out
from imgpack.images.jpeg.cut import DECODER_TAIL
from imgpack.images.placements import Cells, place
from imgpack.images.regions import BOX
from imgpack.images.resize.windows import make_windows, needed_pixels

_DEFINING = threading.Lock()  # DALI rewrites the source of a graph with conditions, through caches of its own
_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()
_held: list[list[Any]] = []


def _before_fork() -> None:
    """A child must never free a pipeline: it would wait for threads that it does not have."""
    _DEFINING.acquire()
    _held.append(list(_pipelines))


def _after_fork_in_parent() -> None:
    _held.pop()
    _DEFINING.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_DEFINING.release)


class DaliBackend:
    def __init__(self, recipes: Sequence[Recipe], options: BackendOptions) -> None:
        self.graphs, self.options = [_Graph(recipe, options) for recipe in recipes], options

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Renderer:
        return _DaliRenderer(self.graphs, plans, LibraryDecoder(facts, self.options), allocate)


class _Graph:
    def __init__(self, recipe: Recipe, options: BackendOptions) -> None:
        self.recipe, self.options = recipe, options
        self.dtype = "float32" if recipe.dtype == "bfloat16" else recipe.dtype  # what the graph gives
        self._own = threading.local()  # each thread has a pipeline and a stream
        self._fall_backs = itertools.count(1)

    def run(self, inputs: dict[str, Any]) -> Any:
        """One batch through the graph. The pipeline keeps nothing between batches."""
        threads, batch_size, gpu = self.options.threads, self.options.batch_size, self.options.gpu
        with _DEFINING:
            pipeline = getattr(self._own, "pipeline", None)
            pipeline = pipeline or build_pipeline(self.recipe, batch_size, threads, gpu is not None, gpu)
            _pipelines.add(pipeline)
        self._own.pipeline = None  # an error leaves it unusable
        pipeline.build()
        for name, values in inputs.items():
            pipeline.feed_input(name, values)
        (images,) = pipeline.run()
        self._own.pipeline = pipeline
        return images

    def note_fall_back(self, error: str) -> None:
        """It warns of the 1st, the 10th, the 100th and so on."""
        if str(count := next(self._fall_backs)).rstrip("0") == "1":
            cause = f"DALI could not decode {count:,} {'batches' if count > 1 else 'batch'}, so Pillow did, slowly"
            warn(f"{cause}. Run `imgpack doctor`, or use backend='cpu'. DALI said: {error}", FallbackWarning)

    def to_cuda_tensor(self, images: Any) -> Any:
        import torch
        from nvidia.dali.plugin.pytorch import feed_ndarray

        stream = self._own.stream = getattr(self._own, "stream", None) or torch.cuda.Stream(self.options.gpu)
        dense = images.as_tensor()
        with torch.cuda.stream(stream):
            tensor = torch.empty(dense.shape(), dtype=getattr(torch, self.dtype), device=stream.device)
            feed_ndarray(dense, tensor, cuda_stream=stream)
        stream.synchronize()
        return tensor.permute(0, 3, 1, 2) if self.recipe.channels_last else tensor


class _DaliRenderer(Renderer):
    def __init__(self, graphs: list[_Graph], plans: list[Plan], library: LibraryDecoder, allocate: Allocate) -> None:
        self.library, self.failures = library, library.failures
        self.views = [_DaliView(*each, library, allocate) for each in zip(graphs, plans, strict=True)]
        self.items: list[Any] = [None] * len(library.facts)

    def render(self, chunk: Chunk) -> None:
        for sample in range(chunk.images.start, chunk.images.stop):
            data, record = chunk.files.item(sample) or None, chunk.records.item(sample)
            self.items[sample] = data
            is_jpeg = data is not None and self.library.facts_of(sample).decoder == Decoder.JPEG
            if is_jpeg and (sound_record := self._record_if_sound(data, record)) is not None:
                for view in self.views:
                    view.add_jpeg(sample, data, sound_record)
            else:
                self._add_pixels(sample, self.views)
            for view in self.views:
                view.add_noise(sample)

    def finish(self) -> list[Any]:
        return list(map(self._finished, self.views))

    def _record_if_sound(self, data: Buffer, record: Buffer) -> Buffer | None:
        """DALI paints over damage, so what packing has not examined is examined here, which also gives a record."""
        options = self.library.options
        if not (options.is_proven or len(record)):
            try:
                examined = examine(data, options.max_pixels)
            except ImageError:
                return None
            if examined.damage:
                return None
            record = examined.seek
        return record if options.cut else b""

    def _finished(self, view: "_DaliView") -> Any:
        try:
            return view.finish()
        except RuntimeError as error:  # DALI does not say which image it was; ours will, or will decode it after all
            said, known = str(error).strip(), len(self.failures)
        for sample in range(len(self.items)):
            self._add_pixels(sample, [view])
        try:
            images = view.finish()
        except RuntimeError as error:
            raise ImgpackError(f"DALI failed: {error} Run `imgpack doctor`, or use backend='cpu'.") from error
        if len(self.failures) == known:
            view.graph.note_fall_back(said)
        return images

    def _add_pixels(self, sample: int, views: list["_DaliView"]) -> None:
        """For what DALI cannot decode, or would decode differently."""
        data, (width, height, _, decoder) = self.items[sample], self.library.facts_of(sample)
        pixels = None
        if data is not None and decoder == Decoder.RAW:
            pixels = as_array(data).reshape(height, width, 3)
        elif data is not None and decoder == Decoder.STORED_PNG:
            pixels = stored_png.view(data)
        elif data is not None:
            right, bottom = np.max([view.highs[sample] for view in views], axis=0)
            if found := self.library.of_png(sample, data, np.array((0, 0, right, bottom, 1), BOX)[()]):
                pixels = found[1].of(found[0])
        if pixels is None:
            pixels = self.library.upright(sample, data or b"")
        for view in views:
            view.add_pixels(sample, pixels)


class _DaliView:
    def __init__(self, graph: _Graph, plan: Plan, library: LibraryDecoder, allocate: Allocate) -> None:
        self.graph, self.plan, self.library, self.allocate = graph, plan, library, allocate
        first, count = plan.first_window, len(library.facts)
        cells = Cells.single(np.zeros_like(first.sizes), first.sizes)
        self.boxes = place(first.windows, first.sizes, first.cubic, library.facts, cells, dct_scaling=False).boxes
        self.lows, self.highs = needed_pixels(first.windows, first.sizes, first.cubic[:, None])
        self.origins = np.zeros((count, 2), np.int64)  # of what DALI is given, in the upright picture
        self.noises = {f"{number}.noise": op for number, op in enumerate(plan.ops) if isinstance(op, ops.Noise)}
        self.inputs: dict[str, Any] = {name: [None] * count for name in ("encoded", *self.noises)}

    def add_noise(self, sample: int) -> None:
        for name, op in self.noises.items():
            width, height = op.sizes[sample].tolist()
            values = noise.draw(op.seeds[sample], noise.quantiles(op.mean, op.sigma, np.int16), 3 * height * width)
            self.inputs[name][sample] = np.dstack(list(values.reshape(3, height, width)))

    def add_jpeg(self, sample: int, data: Buffer, record: Buffer) -> None:
        self.inputs["encoded"][sample] = self._cut(sample, data, record)

    def add_pixels(self, sample: int, pixels: np.ndarray | None) -> None:
        """As a PPM of those that it needs."""
        (left, top), (right, bottom) = self.lows[sample], self.highs[sample]
        shape = bottom - top, right - left, 3
        part = np.zeros(shape, np.uint8) if pixels is None else pixels[top:bottom, left:right]
        self.origins[sample] = left, top
        self.inputs["encoded"][sample] = as_array(b"P6\n%d %d\n255\n" % (right - left, bottom - top) + part.tobytes())

    def _cut(self, sample: int, data: Buffer, record: Buffer) -> np.ndarray:
        if (found := cut_out(data, record, self.boxes[sample], keep_orientation=True)) is None:
            return as_array(data)
        jpeg, piece = found
        width, height, orientation, _ = self.library.facts_of(sample)
        corner, size = turn(piece.left, piece.top, orientation), turn(piece.width, piece.height, orientation)
        self.origins[sample] = np.where(MIRRORED[orientation], np.subtract((width, height), corner) - size, corner)
        return jpeg[:-DECODER_TAIL].copy()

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
        graph = self.graph
        images = graph.run(self._inputs())
        if graph.options.gpu is not None:
            return graph.to_cuda_tensor(images)
        batch, memory = batch_array(self.allocate, self.plan, graph.dtype, graph.recipe.channels_last)
        for sample, image in enumerate(memory):
            image[...] = images[sample]
        return batch
