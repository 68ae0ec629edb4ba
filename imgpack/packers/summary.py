"""The summary of a `pack` call or a dry run, which accounts for every file of the source."""

import csv
import dataclasses
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.dataset import Rejection
from imgpack.dataset.index import key_text
from imgpack.dataset.mask_survey import warn_of_mask_values
from imgpack.errors import inert_cell
from imgpack.fields.mask_values import HeldValues, merged_values, values_in_words
from imgpack.images.doubts import Doubts
from imgpack.packers.job import PackJob
from imgpack.packers.prepare import prepare_in_order
from imgpack.progress import progress_bar

# Bytes that a sample takes beyond its image, seek record and JSON: framing and our index's row.
_OVERHEAD = {"webdataset": 2700, "lmdb": 2200, "tfrecord": 350}
_USUAL_OVERHEAD = 200


@dataclasses.dataclass(frozen=True)
class PackSummary:
    """What `imgpack.pack` returns. When the source has splits, these are totals and `splits` has each one's."""

    path: str
    format: str
    count: int  # samples packed
    classes: list[str]
    size: int  # bytes on disk; in a dry run, the bytes of images and seek index to expect
    rejected: list[Rejection]  # (key, cause)
    skipped: dict[str, int] = dataclasses.field(default_factory=dict)  # files that are no images, by kind
    rewritten: int = 0
    unusual: int = 0  # images that other tools' readers would show differently, or not at all
    seconds: float = 0  # of the whole call, also in each split's summary
    splits: dict[str, "PackSummary"] = dataclasses.field(default_factory=dict)
    earlier: int = 0  # samples that the pack held before an append
    resumed: int = 0  # finished shards that were kept from an interrupted run
    waiting_for: list[int] = dataclasses.field(default_factory=list)  # with `part`: the parts that are not in yet
    reading: dict[str, str] = dataclasses.field(default_factory=dict)  # how the source was read, in words
    slow: dict[str, int] = dataclasses.field(default_factory=dict)  # images that will load slowly, by kind
    compile_seconds: float = 0  # the part of `seconds` that went on compiling kernels


def rejected_csv(rejected: Sequence[Rejection]) -> bytes:
    out = io.StringIO()
    rows = ([inert_cell(key_text(cell)) for cell in rejection] for rejection in sorted(rejected))
    csv.writer(out, lineterminator="\n").writerows([("key", "cause"), *rows])
    return out.getvalue().encode()


def summarise(
    job: PackJob, path: str, count: int, size: int, rejected: list[Rejection], mask_values: HeldValues, **more: Any
) -> PackSummary:
    classes = list(job.view.classes)
    reading = job.view.how_read()
    if mask_values:
        reading["mask_values"] = values_in_words(mask_values)
    return PackSummary(path, job.options.format, count, classes, size, sorted(rejected), reading=reading, **more)


def dry_run_of(job: PackJob, path: str) -> PackSummary:
    view = job.view
    options = job.options
    rejected = list(job.view.rejected)
    count = size = rewritten = unusual = 0
    doubts = Doubts()
    slow = Counter[str]()
    mask_values: HeldValues = {}
    with progress_bar("Checking", len(view), options.progress) as advance:
        for outcome in prepare_in_order(view, np.arange(len(view)), options, job.growth):
            advance(1)
            if isinstance(outcome, Rejection):
                rejected.append(outcome)
                continue
            count += 1
            rewritten += outcome.rewritten
            unusual += not outcome.ordinary
            slow[outcome.slow] += bool(outcome.slow)
            doubts.add(outcome.sample.meta.key, outcome.look)
            mask_values = merged_values([mask_values, outcome.mask_values])
            size += len(outcome.sample.data) + len(outcome.sample.meta_json) + len(outcome.seek)
            size += sum(map(len, outcome.sample.blobs.values()))
    doubts.warn(view.path)
    warn_of_mask_values(view, mask_values)
    size += count * _OVERHEAD.get(options.format, _USUAL_OVERHEAD)
    counts = {"skipped": dict(view.skipped), "rewritten": rewritten, "unusual": unusual, "earlier": job.starts[0]}
    return summarise(job, path, count, size, rejected, mask_values, slow=dict(+slow), **counts)


def total(path: str, splits: dict[str, PackSummary]) -> PackSummary:
    parts = list(splits.values())
    summed = ("count", "size", "rewritten", "unusual", "earlier", "resumed")
    sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in summed}
    return dataclasses.replace(
        max(parts, key=lambda part: len(part.classes)),
        path=path,
        rejected=[Rejection(f"{name}/{key}", cause) for name, part in splits.items() for key, cause in part.rejected],
        skipped=dict(sum((Counter(part.skipped) for part in parts), Counter())),
        slow=dict(sum((Counter(part.slow) for part in parts), Counter())),
        splits=splits,
        **sums,
    )
