"""The `cpu` back end: decodes each image's first window, runs the other operations, and writes into the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.augment.backend import Allocate, Pictures, Rendering, Settings, batch_array
from imgpack.augment.cpu.decoding import Decoding
from imgpack.augment.cpu.ops import RUNNERS, run, tiles
from imgpack.augment.cpu.output import Output
from imgpack.augment.ops import Tiles
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, outline
from imgpack.images import Buffer
from imgpack.kernels.ahead import compile_ahead


class CpuBackend:
    def __init__(self, recipes: Sequence[Recipe], settings: Settings) -> None:
        self.settings = settings
        # A GPU is sent bytes, and normalises them itself.
        self.outputs = [Output(recipe, recipe.dtype if settings.gpu is None else "uint8") for recipe in recipes]
        later = (op for recipe in recipes for op in outline(recipe).ops[1:] if type(op) in RUNNERS)
        kernels = [*(RUNNERS[type(op)].kernel for op in later), *(output.kernel for output in self.outputs)]
        compile_ahead([kernel for kernel in kernels if kernel])  # while a worker compiles the decoder

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Rendering:
        views = [_CpuView(*each, allocate) for each in zip(plans, self.outputs, strict=True)]
        return _CpuRendering(views, Pictures(facts, self.settings))


class _CpuView:
    """What follows the first window."""

    def __init__(self, plan: Plan, output: Output, allocate: Allocate) -> None:
        self.first, self.output = plan.first_window, output
        self.is_uniform = all((op.sizes == op.sizes[0]).all() for op in plan.ops[:-1])
        self.tiles = next((op for op in plan.ops if isinstance(op, Tiles)), None)
        cut = next((at for at, op in enumerate(plan.ops) if op is self.tiles), len(plan.ops))
        self.before_tiles, self.after_tiles = plan.ops[1:cut], plan.ops[cut + 1 :]
        self.waiting: dict[int, np.ndarray] = {}  # images that are yet to be tiles
        self.images, memory = batch_array(allocate, plan, output.dtype, output.channels_last)
        self.rows = memory.reshape(len(memory), -1)
        is_plain = output.dtype == np.uint8 and not output.channels_last and not self.tiles
        self.takes_window = is_plain and (self.first.sizes == plan.sizes).all()  # straight into the batch

    def add(self, part: slice, images: np.ndarray) -> None:
        images = run(self.before_tiles, images, part)
        if self.tiles:
            self.waiting.update(enumerate(images.copy(), part.start))
        elif not np.may_share_memory(images, self.images):
            self.output.write(images, self.rows[part])

    def combine(self, part: slice) -> None:
        assert self.tiles
        for sample in range(len(self.images))[part]:
            one = slice(sample, sample + 1)
            images = run(self.after_tiles, tiles(self.tiles, self.waiting, sample), one)
            self.output.write(images, self.rows[one])


class _CpuRendering(Rendering):
    def __init__(self, views: list[_CpuView], pictures: Pictures) -> None:
        self.views, self.failures = views, pictures.failures
        self.decoding = Decoding(pictures, [view.first for view in views])
        self.combines = any(view.tiles for view in views)

    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        if all(view.is_uniform for view in self.views):
            self._render(slice(start, start + len(items)), items, records)
        else:  # operations take images of one size
            for at, (item, record) in enumerate(zip(items, records, strict=True), start):
                self._render(slice(at, at + 1), [item], [record])

    def combine(self, part: slice) -> None:
        for view in self.views:
            if view.tiles:
                view.combine(part)

    def finish(self) -> list[Any]:
        return [view.images for view in self.views]

    def _render(self, part: slice, items: list[Any], records: list[Buffer]) -> None:
        only, *others = self.views
        out = only.images[part] if only.takes_window and not others else None
        for view, images in zip(self.views, self.decoding.render(part, items, records, out), strict=True):
            view.add(part, images)
