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
from imgpack.augment.dali.graph import build_pipeline, last_fork
from imgpack.augment.dali.operators import op_inputs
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
from imgpack.images.resize.rois import make_rois, needed_pixels

_DEFINING = threading.Lock()  # DALI rewrites the source of a graph with conditions, through caches of its own
_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()
_held: list[list[Any]] = []


def as_ppm(pixels: np.ndarray) -> np.ndarray:
    return as_array(b"P6\n%d %d\n255\n" % pixels.shape[1::-1] + pixels.tobytes())


_ONE_PIXEL = as_ppm(np.zeros((1, 1, 3), np.uint8))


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
        self.graphs = [_Graph(recipe, options) for recipe in recipes]
        self.options = options

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Renderer:
        return _DaliRenderer(self.graphs, plans, LibraryDecoder(facts, self.options), allocate)


class _Graph:
    def __init__(self, recipe: Recipe, options: BackendOptions) -> None:
        self.recipe = recipe
        self.options = options
        self.dtype = "float32" if recipe.dtype == "bfloat16" else recipe.dtype  # what the graph gives
        self._own = threading.local()  # each thread has a pipeline and a stream
        self._fall_backs = itertools.count(1)

    def run(self, inputs: dict[str, Any]) -> Any:
        """One batch through the graph. The pipeline keeps nothing between batches."""
        threads = self.options.threads
        batch_size = self.options.batch_size
        gpu = self.options.gpu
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
        """Warns of the 1st fallback to Pillow, the 10th, the 100th and so on."""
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
        self.library = library
        self.failures = library.failures
        self.feeds = [_Feed(graph, plan, library, allocate) for graph, plan in zip(graphs, plans, strict=True)]
        self.files: dict[int, Buffer] = {}  # of the sources that are needed

    def render(self, chunk: Chunk) -> None:
        for source in chunk.sources.tolist():
            if source not in self.files:  # a mosaic's chunks may share one
                self.files[source] = chunk.files.item(source)
                self._add(source, chunk.records.item(source))
        for feed in self.feeds:
            feed.add_noise(chunk.images)

    def _add(self, source: int, record: Buffer) -> None:
        data = self.files[source]
        feeds = [feed for feed in self.feeds if source < len(feed.encoded)]
        is_jpeg = len(data) and self.library.facts_of(source).decoder == Decoder.JPEG
        if is_jpeg and (sound_record := self._record_if_sound(data, record)) is not None:
            for feed in feeds:
                feed.add_jpeg(source, data, sound_record)
        else:
            self._add_pixels(source, feeds)

    def finish(self) -> list[Any]:
        return list(map(self._finished, self.feeds))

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

    def _finished(self, feed: "_Feed") -> Any:
        try:
            return feed.run()
        except RuntimeError as error:  # DALI does not say which image it was; ours will, or will decode it after all
            said = str(error).strip()
            known = len(self.failures)
        for source in self.files.keys() & range(len(feed.encoded)):
            self._add_pixels(source, [feed])
        try:
            images = feed.run()
        except RuntimeError as error:
            raise ImgpackError(f"DALI failed: {error} Run `imgpack doctor`, or use backend='cpu'.") from error
        if len(self.failures) == known:
            feed.graph.note_fall_back(said)
        return images

    def _add_pixels(self, source: int, feeds: list["_Feed"]) -> None:
        """For what DALI cannot decode, or would decode differently."""
        data = self.files[source]
        width, height, _, decoder = self.library.facts_of(source)
        pixels = None
        if len(data) and decoder == Decoder.RAW:
            pixels = as_array(data).reshape(height, width, 3)
        elif len(data) and decoder == Decoder.STORED_PNG:
            pixels = stored_png.view(data)
        elif len(data):
            right, bottom = np.max([feed.highs[source] for feed in feeds], axis=0)
            if found := self.library.of_png(source, data, np.array((0, 0, right, bottom, 1), BOX)[()]):
                pixels = found[1].of(found[0])
        if pixels is None:
            pixels = self.library.upright(source, data)
        for feed in feeds:
            feed.add_pixels(source, pixels)


class _Feed:
    """All that one recipe's graph is fed for one batch."""

    def __init__(self, graph: _Graph, plan: Plan, library: LibraryDecoder, allocate: Allocate) -> None:
        self.graph = graph
        self.plan = plan
        self.library = library
        self.allocate = allocate
        first = plan.first_roi
        cells = Cells.single(np.zeros_like(first.sizes), first.sizes)
        self.boxes = place(first.rois, first.sizes, first.cubic, library.facts, cells, dct_scaling=False).boxes
        self.lows, self.highs = needed_pixels(first.rois, first.sizes, first.cubic[:, None])
        self.origins = np.zeros_like(first.sizes)  # of what DALI is given, in the upright picture
        self.encoded = [_ONE_PIXEL] * len(first.sizes)  # which stands in for the sources that do not show
        self.noises: dict[int, list[Any]] = {
            number: [None] * len(op.sizes) for number, op in enumerate(plan.ops) if isinstance(op, ops.Noise)
        }

    def add_noise(self, images: slice) -> None:
        for number, noises in self.noises.items():
            op: Any = self.plan.ops[number]
            for image in range(images.start, images.stop):
                width, height = op.sizes[image].tolist()
                values = noise.draw(op.seeds[image], noise.quantiles(op.mean, op.sigma, np.int16), 3 * height * width)
                noises[image] = np.dstack(list(values.reshape(3, height, width)))

    def add_jpeg(self, source: int, data: Buffer, record: Buffer) -> None:
        self.encoded[source] = self._cut(source, data, record)

    def add_pixels(self, source: int, pixels: np.ndarray | None) -> None:
        """Feeds the part of the decoded picture that the recipe needs."""
        (left, top) = self.lows[source]
        (right, bottom) = self.highs[source]
        shape = bottom - top, right - left, 3
        self.origins[source] = left, top
        self.encoded[source] = as_ppm(np.zeros(shape, np.uint8) if pixels is None else pixels[top:bottom, left:right])

    def _cut(self, source: int, data: Buffer, record: Buffer) -> np.ndarray:
        crop = cut_out(data, record, self.boxes[source], keep_orientation=True)
        if crop is None:
            return as_array(data)
        jpeg, piece = crop
        width, height, orientation, _ = self.library.facts_of(source)
        corner = turn(piece.left, piece.top, orientation)
        size = turn(piece.width, piece.height, orientation)
        self.origins[source] = np.where(MIRRORED[orientation], np.subtract((width, height), corner) - size, corner)
        return jpeg[:-DECODER_TAIL].copy()

    def _inputs_by_op(self) -> list[dict[str, Any]]:
        """The graph's inputs for each operation, with a row for each of that operation's images."""
        first = copy.copy(self.plan.first_roi)
        edges = first.rois["start"], first.rois["end"], self.lows, self.highs
        first.rois = make_rois(*(edge - self.origins for edge in edges))
        first.rois[[data is _ONE_PIXEL for data in self.encoded]] = 0, 1, 0, 1
        chain = [first, *self.plan.ops[1:]]
        inputs: list[dict[str, Any]] = [
            op_inputs(op, before.sizes) for op, before in zip(chain, [first, *chain], strict=False)
        ]
        inputs[0]["encoded"] = self.encoded
        for number, op in enumerate(chain):
            if number in self.noises:
                inputs[number]["noise"] = self.noises[number]
            elif isinstance(op, ops.Overlay) and op.shapes:
                inputs[number]["stencil"] = op.shapes.stencils(op.partners[:, 1], op.sizes[0])[..., None].copy()
        return inputs

    def run(self) -> Any:
        graph = self.graph
        images = graph.run(_named_inputs(self.plan.ops, self._inputs_by_op(), np.arange(len(self.plan.sizes))))
        if graph.options.gpu is not None:
            return graph.to_cuda_tensor(images)
        batch, memory = batch_array(self.allocate, self.plan, graph.dtype, graph.recipe.channels_last)
        for at, image in enumerate(memory):
            image[...] = images[at]
        return batch


def _named_inputs(
    chain: list[ops.Op], by_op: list[dict[str, Any]], rows: np.ndarray, prefix: str = ""
) -> dict[str, Any]:
    """The inputs by their names in the graph, for these rows of the chain's last operation."""
    fork = last_fork(chain)
    named = {}
    for number in range(fork, len(chain)):
        for name, values in by_op[number].items():
            named[f"{prefix}{number}.{name}"] = (
                [values[row] for row in rows] if isinstance(values, list) else values[rows]
            )
    if isinstance(op := chain[fork], ops.Gather):
        for partner, its_rows in enumerate(op.partners[rows].T):
            named |= _named_inputs(chain[:fork], by_op, its_rows, f"{prefix}{partner}/")
    return named
