"""Goes through a dataset as packing would, and writes nothing."""

import numpy as np

from imgpack.dataset.source import Rejection
from imgpack.packers.job import Job
from imgpack.packers.prepare import prepare_in_order
from imgpack.packers.summary import PackSummary, progress_bar

# Bytes that a sample takes beyond its image, seek record and JSON: framing and our index's row.
_OVERHEAD = {"webdataset": 2700, "lmdb": 2200, "tfrecord": 350}
_USUAL_OVERHEAD = 200


def dry_run(job: Job, path: str) -> PackSummary:
    dataset, options, rejected = job.dataset, job.options, list(job.dataset._rejected)
    count = size = rewritten = unusual = 0
    with progress_bar("Checking", len(dataset), options.progress) as advance:
        for outcome in prepare_in_order(dataset, np.arange(len(dataset)), options, job.plan.growth):
            advance(1)
            if isinstance(outcome, Rejection):
                rejected.append(outcome)
                continue
            count, rewritten, unusual = count + 1, rewritten + outcome.rewritten, unusual + (not outcome.ordinary)
            size += len(outcome.record.data) + len(outcome.record.meta) + len(outcome.seek)
    size += count * _OVERHEAD.get(options.format, _USUAL_OVERHEAD)
    facts = path, options.format, count, dataset.classes, size, sorted(rejected), dict(dataset._skipped)
    return PackSummary(*facts, rewritten, unusual, 0, earlier=job.starts[0])
