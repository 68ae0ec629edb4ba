"""A receipt says that a shard is finished, and where its samples lie. It is written once the shard is safe."""

import dataclasses
import struct

import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.manifest import from_checked_json, to_checked_json
from imgpack.dataset.source import Rejection
from imgpack.packers.job import Job
from imgpack.storage.place import Place, join

SUFFIX = ".done"
_HEADER = struct.Struct("<QI")  # the JSON's size, and the checksum of the Arrow table that follows it


@dataclasses.dataclass
class Receipt:
    digest: str  # the job's
    folder: str  # in the job's stage. Each attempt has its own, so one that was given up for dead harms nothing
    data: str  # file names, relative to the pack
    seek: str | None
    files: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    rows: pa.Table = None  # `position` in the job's dataset, and the index's number columns but `shard`
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    rewritten: int = 0
    unusual: int = 0

    def save(self, place: Place, job: Job, number: int) -> None:
        table = pa.BufferOutputStream()
        with pa.ipc.new_stream(table, self.rows.schema) as writer:
            writer.write_table(self.rows)
        facts, rows = to_checked_json({**vars(self), "rows": None}), table.getvalue()
        place.write(_name(job, number), b"".join((_HEADER.pack(len(facts), crc32c(rows)), facts, rows)))

    @classmethod
    def load(cls, place: Place, job: Job, number: int) -> "Receipt | None":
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
        facts |= {"rows": pa.ipc.open_stream(rows).read_all(), "rejected": [Rejection(*x) for x in facts["rejected"]]}
        receipt = cls(**{field.name: facts[field.name] for field in dataclasses.fields(cls)})
        sizes = {join(job.stage, receipt.folder, name): entry["size"] for name, entry in receipt.files.items()}
        return receipt if all(place.size(name) == size for name, size in sizes.items()) else None


def _name(job: Job, number: int) -> str:
    return join(job.stage, f"{number}{SUFFIX}")
