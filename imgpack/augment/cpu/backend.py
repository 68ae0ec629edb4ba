"""The `cpu` back end. For each chunk it fills the placements, runs the other operations, and writes the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.augment import ops
from imgpack.augment.cpu.decoding import Decoding, FirstStage
from imgpack.augment.cpu.ops import RUNNERS, run
from imgpack.augment.cpu.output import Output
from imgpack.augment.erasing import erase_boxes, erase_on_host
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, outline
from imgpack.augment.rendering import Allocate, BackendOptions, Chunk, LibraryDecoder, Renderer, batch_array
from imgpack.images.planar import Planar
from imgpack.images.scratch import scratch
from imgpack.kernels.ahead import compile_ahead


class CpuBackend:
    def __init__(self, recipes: Sequence[Recipe], options: BackendOptions) -> None:
        self.options = options
        # A GPU is sent bytes, and normalises them itself.
        self.outputs = [Output(recipe, recipe.dtype if options.gpu is None else "uint8") for recipe in recipes]
        plans = list(map(outline, recipes))
        kernels = [RUNNERS[type(op)].kernel for plan in plans for op in FirstStage.of(plan).later_ops]
        kernels += [erase_boxes for plan in plans if plan.early_finishing]
        kernels += [output.kernel for output in self.outputs]
        compile_ahead([kernel for kernel in kernels if kernel])  # while a worker compiles the decoder

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Renderer:
        erases = self.options.gpu is None
        results = [_Result(plan, output, erases, allocate) for plan, output in zip(plans, self.outputs, strict=True)]
        return _CpuRenderer(results, LibraryDecoder(facts, self.options))


class _Result:
    """One recipe's images for one batch."""

    def __init__(self, plan: Plan, output: Output, erases: bool, allocate: Allocate) -> None:
        self.first = FirstStage.of(plan)
        self._output = output
        self._erasures = plan.early_finishing if erases else []
        self.images, memory = batch_array(allocate, plan, output.dtype, output.channels_last)
        self._memory = memory.reshape(len(memory), -1)
        self._makers = _makers(self.first)
        is_as_planar = output.dtype == np.uint8 and not output.channels_last
        # If so, the last operation that makes new images writes straight into the batch. -1 means the first stage.
        self._in_batch_from = max(self._makers, default=-1) if is_as_planar else None

    def rows_by_stage(self, images: np.ndarray) -> list[np.ndarray]:
        """The rows that these images of the batch need: of the first stage, and after each later Gather."""
        rows = [images]
        for op in reversed(self.first.later_ops):
            if isinstance(op, ops.Gather):
                rows.insert(0, op.partners_of(rows[0]))
        return rows

    def batch_for_first_stage(self, part: slice) -> np.ndarray | None:
        return self._memory[part].reshape(-1) if self._in_batch_from == -1 else None

    def complete(self, part: slice, images: Planar, rows_by_stage: list[np.ndarray], is_in_batch: bool) -> None:
        """Runs the later operations on the first stage's images, and writes the result into the batch."""
        rows, *later_rows = rows_by_stage
        turn = 0
        for at, op in enumerate(self.first.later_ops):
            out = images
            partners = None
            if isinstance(op, ops.Gather):
                gathered_rows = later_rows.pop(0)
                partners = _places_among(rows, op.partners[gathered_rows])
                rows = gathered_rows
            if at in self._makers:
                sizes = op.sizes[rows]
                is_in_batch = at == self._in_batch_from
                turn ^= 1  # two buffers serve in turn
                memory = self._memory[part] if is_in_batch else scratch(f"images{turn}", Planar.bytes_for(sizes))
                out = Planar.over(memory.reshape(-1), sizes)
            run(op, images, rows, out, partners)
            images = out
        if not is_in_batch:
            self._output.write(images.stacked(), self._memory[part])
        for erasure in self._erasures:
            erase_on_host(self.images[part], self._output.type_name, erasure, part)


def _makers(first: FirstStage) -> set[int]:
    """The places of the later operations that make new images. All others change them where they lie."""
    makers = set()
    sizes = first.sizes
    for at, op in enumerate(first.later_ops):
        if op.makes_images(sizes):
            makers.add(at)
        sizes = op.sizes
    return makers


def _places_among(rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    places = np.minimum(np.searchsorted(rows, partners), len(rows) - 1)
    return np.where(rows[places] == partners, places, -1)


class _CpuRenderer(Renderer):
    def __init__(self, results: list[_Result], library: LibraryDecoder) -> None:
        self._results = results
        self._decoding = Decoding(library, [result.first for result in results])
        self.failures = library.failures

    def render(self, chunk: Chunk) -> None:
        images = np.arange(chunk.images.start, chunk.images.stop)
        rows = [result.rows_by_stage(images) for result in self._results]
        batch = self._results[0].batch_for_first_stage(chunk.images) if len(rows) == 1 else None
        placed = self._decoding.place(chunk, [by_stage[0] for by_stage in rows], batch)
        for result, its_images, its_rows in zip(self._results, placed, rows, strict=True):
            result.complete(chunk.images, its_images, its_rows, is_in_batch=batch is not None)

    def finish(self) -> list[Any]:
        return [result.images for result in self._results]
