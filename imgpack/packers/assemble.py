"""Turns a job's finished shards into a whole pack, still staged: index, manifest and the format's own listings."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import Dataset
from imgpack.dataset.index import NUMBER_COLUMNS, make_index, write_index
from imgpack.dataset.manifest import MANIFEST, REJECTED, Manifest
from imgpack.errors import ImgpackError
from imgpack.packers.formats.base import packer
from imgpack.packers.job import Job
from imgpack.packers.receipt import Receipt
from imgpack.packers.shard import file_entries
from imgpack.packers.summary import PackSummary, name_some, rejected_csv
from imgpack.storage.place import Place, join


class Staged(NamedTuple):
    manifest: Manifest
    staged_at: dict[str, str]  # where each new file of the pack, and its manifest, now is in the place
    summary: PackSummary


def assemble(place: Place, job: Job, more_options: dict[str, bool]) -> Staged:
    dataset, options = job.dataset, job.options
    receipts = [_receipt(place, job, number) for number in range(len(job.plan.shards))]
    rejected = sorted([*dataset._rejected, *(each for receipt in receipts for each in receipt.rejected)])
    job.check_rejections(rejected)
    receipts = [receipt for receipt in receipts if len(receipt.rows)]
    if not receipts and not job.earlier:
        raise ImgpackError(
            f"{dataset._source.path}: nothing could be packed ({name_some(rejected)}). Check the source."
        )

    earlier = job.earlier or Manifest(options.format, [], options.recorded() | more_options, [], [], {}, {})
    shards = earlier.shards + [{"data": x.data, "seek": x.seek, "count": len(x.rows)} for x in receipts]
    indexes = [f"index-{job.first_shard:05d}.arrow"] if receipts else []
    listings = packer(options.format).describe(shards, job.split or "train")
    added = Counter(rewritten=sum(x.rewritten for x in receipts), unusual=sum(x.unusual for x in receipts))
    counts = {"rejected": len(rejected), "skipped": dataset._skipped.total()}
    counts |= {name: earlier.counts.get(name, 0) + count for name, count in added.items()}
    files = {name: entry for name, entry in earlier.files.items() if name != REJECTED}
    files |= {name: entry for receipt in receipts for name, entry in receipt.files.items()}
    staged_at = {name: join(job.stage, receipt.folder, name) for receipt in receipts for name in receipt.files}

    place.remove_tree(last := join(job.stage, "last"))
    with place.workspace(last) as folder:
        for name, content in (listings | ({REJECTED: rejected_csv(rejected)} if rejected else {})).items():
            (folder / name).write_bytes(content)
        for name in indexes:
            write_index(_merged_index(dataset, receipts, len(earlier.shards)), folder / name)
        files |= (entries := file_entries(folder))
        indexes = earlier.indexes + indexes
        manifest = Manifest(options.format, dataset.classes, earlier.options, shards, indexes, files, counts)
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
    summary = PackSummary(
        path=place.path(job.split),
        format=options.format,
        count=manifest.count - earlier.count,
        classes=dataset.classes,
        size=sum(entry["size"] for entry in files.values()),
        rejected=rejected,
        skipped=dict(dataset._skipped),
        rewritten=added["rewritten"],
        unusual=added["unusual"],
        seconds=0,
        earlier=earlier.count,
    )
    return Staged(manifest, staged_at | {name: join(last, name) for name in (*entries, MANIFEST)}, summary)


def _receipt(place: Place, job: Job, number: int) -> Receipt:
    if receipt := Receipt.load(place, job, number):
        return receipt
    raise ImgpackError(
        f"{place.path(job.stage)}: shard {number} is missing or incomplete. Check that every machine sees this "
        "destination, then run the command again without --part; it keeps the finished shards."
    )


def _merged_index(dataset: Dataset, receipts: list[Receipt], first_shard: int) -> pa.Table:
    rows = pa.concat_tables(receipt.rows for receipt in receipts)
    shards = np.arange(first_shard, first_shard + len(receipts), dtype=np.int32)
    rows = rows.append_column("shard", [shards.repeat([len(receipt.rows) for receipt in receipts])])
    order = np.argsort(rows["position"].to_numpy())
    kept = dataset.subset(rows["position"].to_numpy()[order])
    numbers = {name: rows[name].to_numpy()[order] for name in NUMBER_COLUMNS}
    return make_index(kept._column("key"), kept.labels, kept._extras_column(), **numbers)
