"""One pack to make or extend: all that a shard task needs, on this machine or another."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

import imgpack
from imgpack import hashing
from imgpack.dataset import FieldStore, Rejection, View
from imgpack.dataset.manifest import STAGING, Manifest, shard_number
from imgpack.errors import warn
from imgpack.fields import describe_fields, value_fields
from imgpack.layouts.meta import to_json
from imgpack.options import PackOptions
from imgpack.packers.formats import ShardInfo, packer
from imgpack.packers.prepare import Prepared, prepare_in_order
from imgpack.storage import join

POSITIONS_PER_SHARD = 10**9  # more than one run packs, so that each append's positions follow the last's
PER_SAMPLE_BYTES = 2048  # framing; it also bounds the samples in a shard, and so a writer's memory
_LABEL_COLUMN_BYTES = 8  # a float32, and its text in the sample's JSON

# A class list goes in every shard if it is under these bytes, or under this share of a shard.
_SHORT_CLASS_LIST = 4096
_CLASS_LIST_SHARE = 0.01

_DEFAULT_SHARD_SIZE = 10**9
_NOTABLE_GROWTH = 2
_PROBES = 24  # samples that are rewritten early, to learn how large the shards will be

# More rejections than both this count and this share suggest a wrong source, not a few bad files.
_TOLERATED = 10
_TOLERATED_SHARE = 0.01


@dataclasses.dataclass
class PackJob:
    split: str  # the pack's folder in the destination
    view: View  # in an append, only the new samples
    options: PackOptions
    earlier: Manifest | None = None  # of the pack that is appended to
    source_fields: FieldStore = dataclasses.field(default_factory=FieldStore)  # including those that edits added

    def __post_init__(self) -> None:
        """Decide, before anything is written, which samples go to which shard and in what order."""
        count = len(self.view)
        shuffled = hashing.permutation(hashing.derive(self.options.seed, count), count)
        self.growth = self._growth(shuffled[:_PROBES])
        if self.options.encode == "lossless" and self.growth > _NOTABLE_GROWTH and not self.view.bands:
            cause = "beton, --rewrite-unusual and changes of tone have some pictures stored as pixels or PNG"
            warn(f"{self.view.path}: the pack will be about {self.growth:.0f} times its size, since {cause}.")
        order = shuffled if self.options.shuffle else np.arange(count)
        self.shards = self._divided(order) if count else []

    def _growth(self, probes: np.ndarray) -> float:
        """Stored bytes for each byte of the source."""
        options = self.options
        is_rewritten = self.view.source.makes_files or self.view.bands.chosen
        if options.encode == "keep" and not (options.short_side or options.max_side or is_rewritten):
            return 1.0
        prepared = zip(prepare_in_order(self.view, probes, options), self.view.values("size", probes), strict=True)
        sizes = [
            (len(each.sample.data), each.source_size, size) for each, size in prepared if isinstance(each, Prepared)
        ]
        stored, as_files, as_listed = np.sum(sizes or [(1, 1, 1)], axis=0).tolist()
        return stored / (as_listed if self.view.source.makes_files else as_files)

    def _divided(self, order: np.ndarray) -> list[np.ndarray]:
        """Equal shards, none much over the limit, so that readers that deal out whole shards stay balanced."""
        options = self.options
        if options.shard_size is None and packer(options.format).one_file and not (options.part or options.ray):
            return [order]
        per_sample = max(PER_SAMPLE_BYTES, _LABEL_COLUMN_BYTES * self.view.labels_at(slice(0)).width)
        costs = np.rint(self.view.sizes(order) * self.growth).astype(np.int64) + per_sample
        total = int(costs.sum())
        shard_count = -(-total // int(options.shard_size or _DEFAULT_SHARD_SIZE))
        bytes_per_shard = -(-total // shard_count)
        numbers = (costs.cumsum() - costs) // bytes_per_shard
        return np.split(order, np.flatnonzero(np.diff(numbers)) + 1)

    @property
    def stage(self) -> str:
        return join(self.split, STAGING, "work")

    @functools.cached_property
    def first_shard(self) -> int:
        """The number in the name of this job's first data file."""
        return max(map(shard_number, self.earlier.data_files), default=-1) + 1 if self.earlier else 0

    @property
    def first_position(self) -> int:
        """A position above all those in earlier shards. The sample count would not do, as rejections leave gaps."""
        return self.first_shard * POSITIONS_PER_SHARD

    @functools.cached_property
    def starts(self) -> list[int]:
        """For each shard, the samples planned before it."""
        return list(itertools.accumulate(map(len, self.shards), initial=self.earlier.count if self.earlier else 0))

    @functools.cached_property
    def digest(self) -> str:
        """A hash of everything that decides the shards' bytes, except the contents of the images and blobs."""
        view = self.view
        extras = self.view.column("extras")
        recipe = [imgpack.__version__, self.options.format, self.options.recorded(), view.max_pixels]
        if view.bands:
            recipe.append(vars(view.bands))
        digest = hashlib.sha256(to_json([recipe, self.split, view.classes, self.starts, view.fingerprint()]))
        digest.update(view.values("size").astype("<i8").data)
        for start in range(0, len(extras) if extras.null_count < len(extras) else 0, 10_000):
            digest.update(to_json(extras.slice(start, 10_000).to_pylist()))
        if store := view.fields:
            digest.update(to_json([describe_fields(store.fields), view.sizes()]))
            rows = view.rows()
            for field in value_fields(store.fields):
                for start in range(0, len(rows), 10_000):
                    digest.update(to_json(store.contents_of(field, rows[start : start + 10_000])))
        digest.update(self.earlier.to_bytes() if self.earlier else b"")
        return digest.hexdigest()[:32]

    def shard_info(self, number: int) -> ShardInfo:
        """A class list that would take much of each shard's room goes in the first only."""
        labels = self.view.labels_at(slice(0)).dense()
        indices = self.shards[number]
        labels = dataclasses.replace(labels, classes=labels.classes or self.view.classes)
        room = max(_SHORT_CLASS_LIST, _CLASS_LIST_SHARE * self.growth * self.view.bytes_of(indices))
        if number and sum(len(name) + len('"",') for name in labels.classes) > room:
            labels = dataclasses.replace(labels, classes=[])
        return ShardInfo(labels, len(indices), self.starts[number], self.view.fields.fields, bool(self.view.bands))

    def check_rejections(self, rejected: Sequence[Rejection]) -> None:
        """Stops the run if more samples were rejected than the options tolerate."""
        found = self.starts[-1] + len(self.view.rejected)
        on_error = self.options.on_error
        known = self.earlier.counts.get("rejected", 0) if self.earlier else 0
        tolerated = 0 if on_error == "fail" else known + max(_TOLERATED, _TOLERATED_SHARE * found)
        if len(rejected) > tolerated and on_error != "skip" and not self.options.dry_run:
            raise self.view.source.too_many_rejected(rejected, found)
