"""Decides, before anything is written, which samples go to which shard and in what order."""

from typing import NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.dataset import Dataset
from imgpack.options import PackOptions
from imgpack.packers.formats.base import packer
from imgpack.packers.prepare import Prepared, prepare_in_order

DEFAULT_SHARD_SIZE = 10**9
_PER_SAMPLE_BYTES = 2048  # framing; it also bounds the samples in a shard, and so a writer's memory
_PROBES = 24


class Plan(NamedTuple):
    shards: list[np.ndarray]  # the dataset's indices, in the order they are written
    growth: float  # stored bytes per source byte, estimated from a few samples


def plan_shards(dataset: Dataset, options: PackOptions) -> Plan:
    count = len(dataset)
    if count == 0:
        return Plan([], 1.0)
    shuffled = hashing.permutation(hashing.derive(options.seed, count), count)
    order, growth = shuffled if options.shuffle else np.arange(count), 1.0
    if options.encode != "keep" or options.short_side or options.max_side:
        probes = prepare_in_order(dataset, shuffled[:_PROBES], options)
        sizes = [(len(probe.record.data), probe.source_size) for probe in probes if isinstance(probe, Prepared)]
        growth = sum(stored for stored, _ in sizes) / sum(source for _, source in sizes) if sizes else 1.0
    if options.shard_size is None and packer(options.format).one_file and not (options.part or options.ray):
        return Plan([order], growth)
    costs = np.rint(dataset._source.values("size", dataset._rows(order)) * growth).astype(np.int64) + _PER_SAMPLE_BYTES
    # Equal shards, none much over the limit: readers that deal out whole shards stay balanced.
    total = int(costs.sum())
    share = -(-total // -(-total // int(options.shard_size or DEFAULT_SHARD_SIZE)))
    numbers = (costs.cumsum() - costs) // share
    return Plan(np.split(order, np.flatnonzero(np.diff(numbers)) + 1), growth)
