"""Packs one dataset into one directory: plan, write the shards, merge their indexes, publish."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from imgpack.dataset import Dataset
from imgpack.dataset.index import NUMBER_COLUMNS, make_index, write_index
from imgpack.dataset.manifest import MANIFEST, REJECTED, Manifest
from imgpack.dataset.source import Rejection
from imgpack.errors import ImgpackError
from imgpack.options import PackOptions
from imgpack.packers.base import packer
from imgpack.packers.destination import publish, staging
from imgpack.packers.plan import plan_shards
from imgpack.packers.prepare import Prepared
from imgpack.packers.shard import ShardResult, seal, write_shard
from imgpack.packers.tally import PackSummary, check_rejections, name_some, progress_bar, rejected_csv

INDEX = "index-00000.arrow"


def _merged_index(dataset: Dataset, results: list[ShardResult]) -> pa.Table:
    rows = pa.concat_tables(result.rows for result in results)
    rows = rows.append_column("shard", [np.repeat(np.arange(len(results)), [len(result.rows) for result in results])])
    order = np.argsort(rows["position"].to_numpy())
    kept = dataset.subset(rows["position"].to_numpy()[order])
    numbers = {name: rows[name].to_numpy()[order] for name in NUMBER_COLUMNS}
    return make_index(kept._column("key"), kept.labels, kept._extras_column(), **numbers)


def pack_dataset(dataset: Dataset, folder: Path, options: PackOptions, split: str = "train") -> PackSummary:
    started, source = time.perf_counter(), dataset._source
    rejected, found = list(dataset._rejected), len(dataset) + len(dataset._rejected)
    check_rejections(source.path, rejected, found, options)
    with staging(folder) as stage, progress_bar("Packing", len(dataset), options.progress) as advance:

        def observe(outcome: Prepared | Rejection) -> None:
            advance(1)
            if isinstance(outcome, Rejection):
                rejected.append(outcome)
                check_rejections(source.path, rejected, found, options)

        plan, results, staged = plan_shards(dataset, options), [], dict[str, Path]()
        for number in range(len(plan.shards)):
            result = write_shard(dataset, plan, number, options, stage / str(number), observe)
            if len(result.rows):
                results.append(result)
                staged |= {name: stage / str(number) / name for name in result.files}
        if not results:
            raise ImgpackError(f"{source.path}: nothing could be packed ({name_some(rejected)}). Check the source.")

        shards = [{"data": result.data, "seek": result.seek, "count": len(result.rows)} for result in results]
        small = packer(options.format).describe(shards, split) | (
            {REJECTED: rejected_csv(rejected)} if rejected else {}
        )
        for name, content in small.items():
            (stage / name).write_bytes(content)
        write_index(_merged_index(dataset, results), stage / INDEX)
        files = {name: entry for result in results for name, entry in result.files.items()} | seal(
            stage, [*small, INDEX]
        )
        counts = {
            "rejected": len(rejected),
            "skipped": dataset._skipped.total(),
            "rewritten": sum(result.rewritten for result in results),
            "unusual": sum(result.unusual for result in results),
        }
        manifest = Manifest(options.format, dataset.classes, options.recorded(), shards, [INDEX], files, counts)
        (stage / MANIFEST).write_bytes(manifest.to_bytes())
        seal(stage, [MANIFEST])
        publish(folder, manifest, staged | {name: stage / name for name in (*small, INDEX, MANIFEST)})
    return PackSummary(
        path=str(folder),
        format=options.format,
        count=manifest.count,
        classes=dataset.classes,
        size=sum(entry["size"] for entry in files.values()),
        rejected=sorted(rejected),
        skipped=dict(dataset._skipped),
        rewritten=counts["rewritten"],
        unusual=counts["unusual"],
        seconds=time.perf_counter() - started,
    )
