"""Makes batches of the samples that it is asked for. Which those are is up to the Loader, or to torch's DataLoader."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.backend import Settings
from imgpack.augment.recipe import Recipe, outline
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import View
from imgpack.errors import ImgpackError, warn
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_recipes, fields_to_load
from imgpack.loader.delivery import Delivery, only
from imgpack.loader.pool import Pool
from imgpack.loader.process import ProcessPool
from imgpack.loader.work import IMAGES, Rendered, Request, Setup

_IMAGES_PER_THREAD = 48  # in flight: a few chunks each, so that no thread waits for the slowest
_LEAST_PREFETCH, _LEAST_REMOTE_PREFETCH = 3, 8  # batches; remote ones spend most of their time waiting
_MOST_BYTES = 1 << 30  # of the batches in flight, unless the least number of them is more
_SMALL_BATCH = 16  # smaller ones are not prefetched any further
_VALUE_BYTES = {"uint8": 1, "float32": 4}  # the others have 2


class Making(NamedTuple):
    """The Loader's options of these names."""

    fields: Sequence[str] | None = None
    backend: str = "cpu"
    device: Any = "cpu"
    output: str = "torch"
    threads: int | None = None
    prefetch: int | None = None
    process: bool = False
    cut: bool | None = None
    dct_scaling: bool = True
    on_error: str = "fail"


def _prefetch(recipes: Sequence[Recipe], batch_size: int, threads: int, is_remote: bool) -> int:
    batch_bytes = sum(batch_size * 3 * int(outline(x).sizes[0].prod()) * _VALUE_BYTES.get(x.dtype, 2) for x in recipes)
    wanted = math.ceil(_IMAGES_PER_THREAD * threads / max(batch_size, _SMALL_BATCH))
    return max(min(wanted, _MOST_BYTES // batch_bytes), _LEAST_REMOTE_PREFETCH if is_remote else _LEAST_PREFETCH)


class Maker:
    def __init__(self, view: View, recipe: Recipe | Sequence[Recipe] | None, batch_size: int, how: Making) -> None:
        self.recipe, self.how, self._view = recipe, how, view
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        check_recipes(recipes, how.backend, how.process)
        self._parts = view.fields.chosen_parts(how.fields, view.path)
        store = fields_to_load(view, self._parts, recipes, how.on_error)
        self._delivery = Delivery(how.output, how.device, recipes)
        gpu, source, threads = self._delivery.gpu, view.source, how.threads or cpus_per_rank()
        cut = how.backend == "cpu" or gpu is None if how.cut is None else how.cut
        prefetch = how.prefetch or _prefetch(recipes, batch_size, threads, source.is_remote)
        is_packed = source.manifest is not None
        reads_records = cut or (how.backend == "dali" and not is_packed)
        settings = Settings(threads, batch_size, cut, how.dct_scaling, view.max_pixels, gpu, is_packed, reads_records)
        self.setup = Setup(source, store, recipes, how.backend, settings, prefetch)
        self._pool: Pool | ProcessPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def usable_pool(self) -> Pool | ProcessPool:
        if self._pool is None or not self._pool.is_usable:
            self._pool = (ProcessPool if self.how.process else Pool)(self.setup)
        return self._pool

    def request(self, indices: np.ndarray, positions: np.ndarray, key: int) -> Request:
        return Request(self._view.rows(indices), positions, key)

    def close(self) -> None:
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def batch(self, task: Any, indices: np.ndarray, valid: np.ndarray, skipped: list[str]) -> Batch:
        """From what a pool's `submit` returned. The keys of damaged samples go to `skipped`."""
        rendered: Rendered = task.result()
        delivery, kept = self._delivery, np.arange(len(indices))
        if rendered.failures:
            kept = self._skip(rendered.failures, indices, skipped)
            valid = valid[kept] & ~np.isin(kept, list(rendered.failures))
            indices = indices[kept]
        images, fields = [], []
        for view, (recipe, plan) in enumerate(zip(self.setup.recipes, rendered.plans, strict=True)):
            pixels = only(delivery.images(rendered.arrays[view, IMAGES], recipe), kept)
            images.append(delivery.channels(delivery.finish(pixels, plan.finishing, kept), plan.channels))
            carried = delivery.fields(rendered, view, recipe, self.setup.store.fields, kept)
            fields.append({name: carried[name] for name in self._parts})
        labels = delivery.labels(self._view.labels_at(indices), rendered.plans[0].finishing)
        shown: Any = slice(None) if isinstance(self.recipe, Sequence) else 0
        places = delivery.on_host(indices), delivery.on_device(valid)
        return Batch(images[shown], labels, *places, self._view, fields[shown], rendered.plans, kept)

    def _skip(self, failures: dict[int, ImgpackError], indices: np.ndarray, skipped: list[str]) -> np.ndarray:
        """The places that stay. A batch with none keeps one, black and not valid, so that the ranks stay in step."""
        first = failures[min(failures)]
        if self.how.on_error == "fail":
            raise first
        if not skipped:
            warn(f"Skipping damaged samples; loader.skipped lists them. {first}")
        skipped += self._view.keys(indices[sorted(failures)])
        return np.array([at for at in range(len(indices)) if at not in failures] or [0])
