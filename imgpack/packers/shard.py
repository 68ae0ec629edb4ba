"""One shard task: prepare its samples, have the format write them, and note where each went."""

import dataclasses
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset import Dataset
from imgpack.dataset.index import NUMBER_COLUMNS
from imgpack.dataset.source import Rejection
from imgpack.images.decode import Facts
from imgpack.options import PackOptions
from imgpack.packers.base import Record, ShardInfo, packer
from imgpack.packers.plan import Plan
from imgpack.packers.prepare import Prepared, prepare_in_order
from imgpack.storage import file_checksum

_NOTED = ("position", "size", "crc", *Facts._fields, "seek_size", "seek_crc", "source_size", "source_crc")


@dataclasses.dataclass
class ShardResult:
    data: str  # file names, relative to the pack
    seek: str | None
    files: dict[str, dict[str, int]]
    rows: pa.Table  # `position` in the dataset, and the index's number columns but `shard`
    rejected: list[Rejection]
    rewritten: int = 0
    unusual: int = 0


def seal(folder: Path, names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Put these files on the disk for good, and return their manifest entries."""
    entries = {}
    for name in sorted(names):
        with (folder / name).open("rb") as file:
            os.fsync(file.fileno())
        entries[name] = {"size": (folder / name).stat().st_size, "crc32c": file_checksum(folder / name)}
    return entries


def write_shard(
    dataset: Dataset,
    plan: Plan,
    number: int,
    options: PackOptions,
    folder: Path,
    observe: Callable[[Prepared | Rejection], None],
) -> ShardResult:
    """Write shard `number` into the empty `folder`. `observe` sees every outcome, and may raise to stop."""
    indices, labels = plan.shards[number], dataset._labels_at(slice(0))
    result = ShardResult(packer(options.format).shard_name(number), f"shard-{number:05d}.seek", {}, None, [])
    path, seek_path, noted = folder / result.data, folder / str(result.seek), array("q")

    def records() -> Iterator[Record]:
        with seek_path.open("wb") as seek_file:
            for outcome in prepare_in_order(dataset, indices, options, plan.growth):
                observe(outcome)
                if isinstance(outcome, Rejection):
                    result.rejected.append(outcome)
                    continue
                record, checksum, source_size, source_crc, seek, ordinary = outcome
                noted.extend((record.position, len(record.data), checksum, *record.facts))
                noted.extend((seek_file.write(seek), crc32c(seek), source_size, source_crc))
                result.rewritten += outcome.rewritten
                result.unusual += not ordinary
                yield record

    path.parent.mkdir(parents=True, exist_ok=True)
    info = ShardInfo(dataset.classes, labels, len(indices), sum(map(len, plan.shards[:number])))
    offsets = packer(options.format).write(path, records(), info)
    columns = dict(zip(_NOTED, np.frombuffer(noted, np.int64).reshape(-1, len(_NOTED)).T, strict=True))
    columns["offset"] = np.array(offsets, np.int64)
    columns["seek_offset"] = columns["seek_size"].cumsum() - columns["seek_size"]
    result.rows = pa.table(
        {name: values.astype(NUMBER_COLUMNS.get(name, np.int64)) for name, values in columns.items()}
    )
    if seek_path.stat().st_size == 0:
        seek_path.unlink()
        result.seek = None
    result.files = seal(folder, (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()))
    return result
