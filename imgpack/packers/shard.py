"""One shard task: prepare its samples, have the format write them, and note where each went."""

import contextlib
import threading
import uuid
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.index import NUMBER_COLUMNS
from imgpack.dataset.source import Rejection
from imgpack.images.decode import Facts
from imgpack.packers.compare import checksums
from imgpack.packers.formats.base import Record, ShardInfo, packer
from imgpack.packers.job import Job
from imgpack.packers.prepare import Prepared, prepare_in_order
from imgpack.packers.receipt import Receipt
from imgpack.storage import file_checksum
from imgpack.storage.place import LocalPlace, Place, join, sync

_NOTED = ("position", "size", "crc", *Facts._fields, "seek_size", "seek_crc", "source_size", "source_crc")
_FLUSH_SECONDS = 0.5


class Outcome(NamedTuple):
    state: Literal["written", "kept", "rewritten"]  # the last, if its source changed after it was finished
    count: int  # type: ignore[assignment]
    size: int
    rejected: list[Rejection]


def file_entries(folder: Path) -> dict[str, dict[str, int]]:
    """The manifest's entries for all files in a folder."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: {"size": path.stat().st_size, "crc32c": file_checksum(path)} for name, path in sorted(files.items())}


def make_shard(
    place: Place, job: Job, number: int, observe: Callable[[Prepared | Rejection], None]
) -> Callable[[], Outcome]:
    """Write shard `number` unless it is finished. `observe` sees every sample's fate, and may raise to stop.

    What is returned makes the shard safe: it checksums, flushes or uploads, and can overlap the next shard.
    """
    before = Receipt.load(place, job, number)
    if before and _source_is_unchanged(job, number, before):
        return lambda: _outcome("kept", before)
    attempts = join(job.stage, str(number))
    place.remove_tree(attempts)
    name, seek = packer(job.options.format).shard_name(job.first_shard + number), f"{job.first_shard + number:05d}"
    receipt = Receipt(job.digest, f"{number}/{uuid.uuid4().hex}", name, f"shard-{seek}.seek")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(place.workspace(join(job.stage, receipt.folder)))
        with _flushing(folder / name) if isinstance(place, LocalPlace) else contextlib.nullcontext():
            _write(job, number, folder, receipt, observe)
        workspace = stack.pop_all()

    def seal() -> Outcome:
        with workspace:
            receipt.files = file_entries(folder)
        receipt.save(place, job, number)
        return _outcome("rewritten" if before else "written", receipt)

    return seal


def _outcome(state: Literal["written", "kept", "rewritten"], receipt: Receipt) -> Outcome:
    return Outcome(state, len(receipt.rows), sum(entry["size"] for entry in receipt.files.values()), receipt.rejected)


def _source_is_unchanged(job: Job, number: int, receipt: Receipt) -> bool:
    packed = receipt.rows["position"].to_numpy()
    if not np.array_equal(checksums(job.dataset, packed), receipt.rows["source_crc"].to_numpy()):
        return False
    planned = job.plan.shards[number]
    return list(prepare_in_order(job.dataset, planned[~np.isin(planned, packed)], job.options)) == receipt.rejected


@contextlib.contextmanager
def _flushing(path: Path) -> Iterator[None]:
    """Keep the disk busy while the file grows, so that little is left to wait for at its end."""
    written = threading.Event()

    def flush() -> None:
        while not written.wait(_FLUSH_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                sync(path)

    with ThreadPoolExecutor(1, "imgpack-flush") as pool:
        flusher = pool.submit(flush)
        try:
            yield
        finally:
            written.set()
    flusher.result()  # the system reports a failed write only once


def _write(
    job: Job, number: int, folder: Path, receipt: Receipt, observe: Callable[[Prepared | Rejection], None]
) -> None:
    dataset, indices, first = job.dataset, job.plan.shards[number], job.first_position
    path, seek_path, noted = folder / receipt.data, folder / str(receipt.seek), array("q")

    def records() -> Iterator[Record]:
        with seek_path.open("wb") as seek_file:
            for outcome in prepare_in_order(dataset, indices, job.options, job.plan.growth, first):
                observe(outcome)
                if isinstance(outcome, Rejection):
                    receipt.rejected.append(outcome)
                    continue
                record, checksum, source_size, source_crc, seek, ordinary = outcome
                noted.extend((record.position - first, len(record.data), checksum, *record.facts))
                noted.extend((seek_file.write(seek), crc32c(seek), source_size, source_crc))
                receipt.rewritten += outcome.rewritten
                receipt.unusual += not ordinary
                yield record

    path.parent.mkdir(parents=True, exist_ok=True)
    info = ShardInfo(dataset.classes, dataset._labels_at(slice(0)), len(indices), job.starts[number])
    offsets = packer(job.options.format).write(path, records(), info)
    columns = dict(zip(_NOTED, np.frombuffer(noted, np.int64).reshape(-1, len(_NOTED)).T, strict=True))
    columns["offset"] = np.array(offsets, np.int64)
    columns["seek_offset"] = columns["seek_size"].cumsum() - columns["seek_size"]
    receipt.rows = pa.table(
        {name: values.astype(NUMBER_COLUMNS.get(name, np.int64)) for name, values in columns.items()}
    )
    if seek_path.stat().st_size == 0:
        seek_path.unlink()
        receipt.seek = None
