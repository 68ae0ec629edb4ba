"""Makes batches of the samples that it is asked for. Which those are is up to the Loader, or to torch's DataLoader."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.augment.recipe import Recipe, outline, picks_of
from imgpack.augment.rendering import BackendOptions
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import View
from imgpack.errors import ImgpackError, warn
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_recipes, fields_to_load
from imgpack.loader.delivery import Destination, Handover
from imgpack.loader.job import BatchSpec, PendingBatch, RenderedBatch, Request
from imgpack.loader.pool import ThreadPool
from imgpack.loader.process import ProcessPool
from imgpack.loader.tracks import IMAGES

_IMAGES_PER_THREAD = 48  # in flight: a few chunks each, so that no thread waits for the slowest
_LEAST_PREFETCH, _LEAST_REMOTE_PREFETCH = 3, 8  # batches; remote ones spend most of their time waiting
_MOST_BYTES = 1 << 30  # of the batches in flight, unless the least number of them is more
_SMALL_BATCH = 16  # smaller ones are not prefetched any further
_PARTNERS = 1  # a stream of random numbers, apart from those of the recipes
_VALUE_BYTES = {"uint8": 1, "float32": 4}  # the others have 2


class BatchOptions(NamedTuple):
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


def _backend_options(view: View, batch_size: int, options: BatchOptions, gpu: int | None) -> BackendOptions:
    is_dali = options.backend == "dali"
    cut = options.cut
    if cut is None:
        cut = not (is_dali and gpu is not None)
    is_packed = view.source.manifest is not None
    return BackendOptions(
        threads=options.threads or cpus_per_rank(),
        batch_size=batch_size,
        cut=cut,
        dct_scaling=options.dct_scaling,
        max_pixels=view.max_pixels,
        gpu=gpu,
        is_proven=is_packed,
        reads_records=cut or (is_dali and not is_packed),
    )


class BatchMaker:
    def __init__(
        self, view: View, recipe: Recipe | Sequence[Recipe] | None, batch_size: int, options: BatchOptions
    ) -> None:
        self.recipe = recipe
        self.options = options
        self._view = view
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        check_recipes(recipes, options.backend, options.process)
        self._parts = view.fields.chosen_parts(options.fields, view.path)
        store = fields_to_load(view, self._parts, recipes, options.on_error)
        self._destination = Destination(options.output, options.device, recipes)
        of_backend = _backend_options(view, batch_size, options, self._destination.gpu)
        prefetch = options.prefetch or _prefetch(recipes, batch_size, of_backend.threads, view.source.is_remote)
        self.spec = BatchSpec(view.source, store, self._parts, recipes, options.backend, of_backend, prefetch)
        self._picks = np.array(max(map(picks_of, recipes), key=len))
        self._pool: ThreadPool | ProcessPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def usable_pool(self) -> ThreadPool | ProcessPool:
        if self._pool is None or not self._pool.is_usable:
            self._pool = (ProcessPool if self.options.process else ThreadPool)(self.spec)
        return self._pool

    def request(self, indices: np.ndarray, positions: np.ndarray, key: int, among: np.ndarray | None = None) -> Request:
        """Any partners are drawn from the indices `among`, or else from the whole dataset."""
        if len(self._picks) > 1:
            count = len(self._view if among is None else among)
            keys = hashing.hashes(hashing.derive(key, _PARTNERS), positions)
            drawn = (hashing.hashes(keys, self._picks[:, None]) % np.uint64(count)).astype(np.int64)
            indices = np.where(self._picks[:, None] == 0, indices, drawn if among is None else among[drawn]).reshape(-1)
        return Request(self._view.rows(indices), positions, key)

    def close(self) -> None:
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def batch(self, pending: PendingBatch, indices: np.ndarray, valid: np.ndarray, skipped: list[str]) -> Batch:
        """Wait for it, and deliver it. The keys of damaged samples go to `skipped`."""
        rendered, destination = pending.result(), self._destination
        kept = np.arange(len(indices))
        if rendered.failures:
            kept = self._skip(rendered.failures, indices, skipped)
            valid = valid[kept] & ~np.isin(kept, list(rendered.failures))
            indices = indices[kept]
        by_recipe = [self._delivered(rendered, number, kept) for number in range(len(rendered.plans))]
        images: Any = [each.pop(IMAGES) for each in by_recipe]
        fields: Any = [{name: each[name] for name in self._parts} for each in by_recipe]
        if not isinstance(self.recipe, Sequence):
            images, fields = images[0], fields[0]
        labels = destination.labels(self._view.labels_at(indices), rendered.plans[0].finishing)
        places = destination.on_host(indices), destination.on_device(valid)
        return Batch(images, labels, *places, self._view, fields, rendered.plans, kept)

    def _delivered(self, rendered: RenderedBatch, number: int, kept: np.ndarray) -> dict[str, Any]:
        """One recipe's images and fields, by name."""
        spec, plan = self.spec, rendered.plans[number]
        handover = Handover(self._destination, spec.recipes[number], plan, kept, spec.backend)
        done = {track.name: track.deliver(rendered.arrays[number, track.name], handover) for track in spec.tracks}
        done |= {name: [texts[at] for at in kept.tolist()] for name, texts in rendered.captions.items()}
        if plan.objects and spec.store.objects:
            for name in plan.objects.columns.keys() & self._parts:
                done[name] = handover.by_object(plan.objects.columns[name], spec.store.objects, name)
        return done

    def _skip(self, failures: dict[int, ImgpackError], indices: np.ndarray, skipped: list[str]) -> np.ndarray:
        """The places that stay. A batch with none keeps one, which is not valid, so that the ranks stay in step."""
        first = failures[min(failures)]
        if self.options.on_error == "fail":
            raise first
        if not skipped:
            warn(f"Skipping damaged samples; loader.skipped lists them. {first}")
        skipped += self._view.keys(indices[sorted(failures)])
        return np.array([at for at in range(len(indices)) if at not in failures] or [0])
