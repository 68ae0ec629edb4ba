"""One shard task: prepare its samples, have the format write them, and leave a receipt that says where each went."""

import contextlib
import dataclasses
import functools
import struct
import threading
import uuid
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset import Rejection, View
from imgpack.dataset.index import FIELDS_CRC, ORIGINAL_SIZE, as_columns, make_index
from imgpack.dataset.manifest import SEEK_NAME, from_checked_json, to_checked_json
from imgpack.fields import blob_fields
from imgpack.fields.mask_values import HeldValues, merged_values
from imgpack.images import Facts
from imgpack.images.doubts import Doubts
from imgpack.packers.compare import checksums, field_checksums
from imgpack.packers.field_rows import FieldRows
from imgpack.packers.formats import PackedSample, ShardInfo, packer
from imgpack.packers.job import PackJob
from imgpack.packers.prepare import Prepared, prepare_in_order
from imgpack.packers.proof import proven_entry
from imgpack.storage import LocalPlace, Place, file_checksum, join, sync

_OF_THE_SOURCE = ("source_size", "source_crc", *ORIGINAL_SIZE)
_NOTED = ("position", "size", "crc", *Facts._fields, "seek_size", "seek_crc", *_OF_THE_SOURCE)
Observer = Callable[[Prepared | Rejection], None]  # sees every sample's fate, and may raise to stop
_FLUSH_SECONDS = 0.5  # often enough that the last flush is short
RECEIPT_SUFFIX = ".done"
_HEADER = struct.Struct("<QI")  # the JSON's size, and the checksum of the Arrow table that follows it


@dataclasses.dataclass
class Receipt:
    """The record of a finished shard. It is saved only after the shard has been read back and flushed."""

    digest: str  # the job's
    folder: str  # under the job's staging folder. Each attempt has its own, so an abandoned one harms nothing
    data: str  # file names, relative to the pack
    seek: str | None
    files: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    rows: pa.Table = None  # `position` in the job's view, and the index's own columns but those of shards
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    rewritten: int = 0
    unusual: int = 0
    slow: dict[str, int] = dataclasses.field(default_factory=dict)
    doubts: Doubts = dataclasses.field(default_factory=Doubts)
    mask_values: HeldValues = dataclasses.field(default_factory=dict)

    def save(self, place: Place, job: PackJob, number: int) -> None:
        table = pa.BufferOutputStream()
        with pa.ipc.new_stream(table, self.rows.schema) as writer:
            writer.write_table(self.rows)
        facts = to_checked_json({**vars(self), "rows": None, "doubts": vars(self.doubts)})
        rows = table.getvalue()
        place.write(_name(job, number), b"".join((_HEADER.pack(len(facts), crc32c(rows)), facts, rows)))

    @classmethod
    def load(cls, place: Place, job: PackJob, number: int) -> "Receipt | None":
        """None unless this very job finished the shard and its files are all there."""
        data = place.read(_name(job, number)) or b""
        try:
            size, checksum = _HEADER.unpack_from(data)
            facts = from_checked_json(data[_HEADER.size : _HEADER.size + size], place.path(_name(job, number)))
        except (ValueError, struct.error):
            return None
        rows = pa.py_buffer(data)[_HEADER.size + size :]
        if facts["digest"] != job.digest or crc32c(rows) != checksum:
            return None
        facts |= {
            "rows": pa.ipc.open_stream(rows).read_all(),
            "rejected": [Rejection(*pair) for pair in facts["rejected"]],
        }
        facts["doubts"] = Doubts(**facts.get("doubts", {}))
        receipt = cls(**{field.name: facts[field.name] for field in dataclasses.fields(cls) if field.name in facts})
        sizes = {join(job.stage, receipt.folder, name): entry["size"] for name, entry in receipt.files.items()}
        return receipt if all(place.size(name) == size for name, size in sizes.items()) else None


def _name(job: PackJob, number: int) -> str:
    return join(job.stage, f"{number}{RECEIPT_SUFFIX}")


class Outcome(NamedTuple):
    state: Literal["written", "kept", "rewritten"]  # "rewritten" if the source changed since a first write
    count: int  # type: ignore[assignment]
    size: int
    rejected: list[Rejection]


def file_entry(path: Path) -> dict[str, int]:
    """The file's size and checksum, as the manifest lists them."""
    return {"size": path.stat().st_size, "crc32c": file_checksum(path)}


def file_entries(folder: Path, known: dict[str, dict[str, int]] | None = None) -> dict[str, dict[str, int]]:
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: (known or {}).get(name) or file_entry(files[name]) for name in sorted(files)}


def proven_entries(folder: Path, format: str, receipt: Receipt, view: View) -> dict[str, dict[str, int]]:
    """Reads a shard back, and returns its files' manifest entries. `view` has its samples, in the receipt's order."""
    if len(view) == 0:  # all were rejected, and the shard is not used
        return file_entries(folder)
    columns = dict(zip(receipt.rows.column_names, receipt.rows.columns, strict=True))
    rows = make_index(view.column("key"), view.labels, view.column("extras"), **columns)
    entry = proven_entry(LocalPlace(str(folder)), receipt.data, format, rows, view.fields.fields)
    return file_entries(folder, {receipt.data: entry})


def make_shard(place: Place, job: PackJob, number: int, observe: Observer) -> Callable[[], Outcome]:
    """Write shard `number` unless it is finished.

    What is returned makes the shard safe: it reads it back, flushes or uploads, and can overlap the next shard.
    """
    before = Receipt.load(place, job, number)
    if before and not _files_are_unchanged(place, job, before):
        before = None
    if before and _source_is_unchanged(job, number, before):
        return lambda: _outcome("kept", before)
    attempts = join(job.stage, str(number))
    place.remove_tree(attempts)
    name = packer(job.options.format).shard_name(job.first_shard + number)
    receipt = Receipt(job.digest, f"{number}/{uuid.uuid4().hex}", name, SEEK_NAME.format(job.first_shard + number))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(place.workspace(join(job.stage, receipt.folder)))
        with _flushing(folder / name) if isinstance(place, LocalPlace) else contextlib.nullcontext():
            outcomes = _observed(job, number, receipt, observe)
            write_shard(job.options.format, job.shard_info(number), outcomes, folder, receipt, job.first_position)
        workspace = stack.pop_all()

    def finish() -> Outcome:
        with workspace:
            packed = job.view.subset(receipt.rows["position"].to_numpy())
            receipt.files = proven_entries(folder, job.options.format, receipt, packed)
        receipt.save(place, job, number)
        return _outcome("rewritten" if before else "written", receipt)

    return finish


def _outcome(state: Literal["written", "kept", "rewritten"], receipt: Receipt) -> Outcome:
    return Outcome(state, len(receipt.rows), sum(entry["size"] for entry in receipt.files.values()), receipt.rejected)


def _files_are_unchanged(place: Place, job: PackJob, receipt: Receipt) -> bool:
    """Checks the shard's files again, since they may have changed after an earlier run checked them."""
    for name, entry in receipt.files.items():
        pieces = place.pieces(join(job.stage, receipt.folder, name))
        if functools.reduce(lambda checksum, piece: crc32c(piece, checksum), pieces, 0) != entry["crc32c"]:
            return False
    return True


def _source_is_unchanged(job: PackJob, number: int, receipt: Receipt) -> bool:
    packed = receipt.rows["position"].to_numpy()
    if not np.array_equal(checksums(job.view, packed), receipt.rows["source_crc"].to_numpy()):
        return False
    if job.view.fields and not np.array_equal(field_checksums(job.view, packed), receipt.rows[FIELDS_CRC].to_numpy()):
        return False
    planned = job.shards[number]
    return list(prepare_in_order(job.view, planned[~np.isin(planned, packed)], job.options)) == receipt.rejected


@contextlib.contextmanager
def _flushing(path: Path) -> Iterator[None]:
    """Keep the disk busy while the file grows, so that little is left to wait for at its end."""
    written = threading.Event()

    def flush() -> None:
        while not written.wait(_FLUSH_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                sync(path)

    with ThreadPoolExecutor(1, "imgpack-flush") as pool:
        try:
            flusher = pool.submit(flush)  # in here, or a Ctrl-C as it starts would leave it running for ever
            yield
        finally:
            written.set()
    flusher.result()  # the system reports a failed write only once


def _observed(job: PackJob, number: int, receipt: Receipt, observe: Observer) -> Iterator[Prepared]:
    """Yields the shard's valid samples, and records counts, doubts and rejections on the receipt."""
    for outcome in prepare_in_order(job.view, job.shards[number], job.options, job.growth, job.first_position):
        observe(outcome)
        if isinstance(outcome, Rejection):
            receipt.rejected.append(outcome)
            continue
        receipt.rewritten += outcome.rewritten
        receipt.unusual += not outcome.ordinary
        if outcome.slow:
            receipt.slow[outcome.slow] = receipt.slow.get(outcome.slow, 0) + 1
        receipt.doubts.add(outcome.sample.meta.key, outcome.look)
        receipt.mask_values = merged_values([receipt.mask_values, outcome.mask_values])
        yield outcome


def write_shard(
    format: str, info: ShardInfo, outcomes: Iterable[Prepared], folder: Path, receipt: Receipt, first: int = 0
) -> None:
    """Writes the files that the receipt names, and fills in its rows, whose positions count from `first`."""
    path = folder / receipt.data
    seek_path = folder / str(receipt.seek)
    noted = array("q")
    fields = FieldRows(info.fields)

    def samples() -> Iterator[PackedSample]:
        with seek_path.open("wb") as seek_file:
            for outcome in outcomes:
                sample, checksum, source_size, source_crc, seek, *_ = outcome
                noted.extend((sample.meta.position - first, len(sample.data), checksum, *sample.facts))
                noted.extend((seek_file.write(seek), crc32c(seek), source_size, source_crc))
                noted.extend(sample.meta.original_size or (0, 0))
                yield fields.noted(outcome)
            fields.write_seek_records(seek_file)

    path.parent.mkdir(parents=True, exist_ok=True)
    written = packer(format).write(path, samples(), info)
    offsets, *blob_offsets = np.array(written, np.int64).reshape(-1, 1 + len(blob_fields(info.fields))).T
    receipt.rows = pa.table({**as_columns(noted, _NOTED), "offset": offsets, **fields.columns(blob_offsets)})
    if seek_path.stat().st_size == 0:
        seek_path.unlink()
        receipt.seek = None
