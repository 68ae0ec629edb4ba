"""One pack to make or extend: all that a shard task needs, on this machine or another."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Sequence

import numpy as np

import imgpack
from imgpack.dataset import Dataset
from imgpack.dataset.manifest import STAGING, Manifest
from imgpack.dataset.source import Rejection
from imgpack.options import PackOptions
from imgpack.packers.formats.base import to_json
from imgpack.packers.plan import Plan
from imgpack.packers.summary import check_rejections
from imgpack.storage.place import join

POSITIONS_PER_SHARD = 10**9


@dataclasses.dataclass
class Job:
    split: str  # the pack's folder in the destination
    dataset: Dataset  # in an append, only the new samples
    options: PackOptions
    plan: Plan
    earlier: Manifest | None = None  # of the pack that is appended to

    @property
    def stage(self) -> str:
        return join(self.split, STAGING, "work")

    @functools.cached_property
    def first_shard(self) -> int:
        """The number in the name of this job's first data file."""
        names = [shard["data"] for shard in self.earlier.shards] if self.earlier else []
        return max((int(re.findall(r"[0-9]{5,}", "00000 " + name)[-1]) + 1 for name in names), default=0)

    @property
    def first_position(self) -> int:
        """Above every position in the earlier shards. Rejections leave gaps, so their count would not do."""
        return self.first_shard * POSITIONS_PER_SHARD

    @functools.cached_property
    def starts(self) -> list[int]:
        """For each shard, the samples planned before it."""
        return list(itertools.accumulate(map(len, self.plan.shards), initial=self.earlier.count if self.earlier else 0))

    @functools.cached_property
    def digest(self) -> str:
        """Of all that decides the shards' bytes, except the images' own."""
        dataset, extras = self.dataset, self.dataset._extras_column()
        recipe = [imgpack.__version__, self.options.format, self.options.recorded(), dataset._max_pixels]
        digest = hashlib.sha256(to_json([recipe, self.split, dataset.classes, self.starts, dataset._fingerprint()]))
        digest.update(dataset._source.values("size", dataset._rows(np.arange(len(dataset)))).astype("<i8").data)
        for start in range(0, len(extras) if extras.null_count < len(extras) else 0, 10_000):
            digest.update(to_json(extras.slice(start, 10_000).to_pylist()))
        digest.update(self.earlier.to_bytes() if self.earlier else b"")
        return digest.hexdigest()[:32]

    def check_rejections(self, rejected: Sequence[Rejection]) -> None:
        found = self.starts[-1] + len(self.dataset._rejected)
        known = self.earlier.counts.get("rejected", 0) if self.earlier else 0
        check_rejections(self.dataset._source.path, rejected, found, self.options, known)
