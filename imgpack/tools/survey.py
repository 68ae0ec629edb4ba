"""Reads every sample once for what an index holds beyond places: checksum, facts and seek record."""

import contextlib
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.cpus import usable_cpus
from imgpack.dataset.index import NUMBER_COLUMNS
from imgpack.dataset.source import Rejection, Source
from imgpack.errors import ImageError
from imgpack.images.decode import Buffer, Decoder, Facts, opened, orientation
from imgpack.images.examine import Examined, examine
from imgpack.readers.formats.scan import UNKNOWN_FACTS

_NOTED = ("crc", *Facts._fields, "seek_size", "seek_crc")
_TASK_BYTES, _TASK_SAMPLES = 2 << 20, 64
_Outcome = tuple[int, Examined, str]  # the checksum, and why the image does not decode


class Survey(NamedTuple):
    columns: dict[str, np.ndarray]  # in the order of the rows that were asked for
    undecodable: list[Rejection]
    unusual: int


def survey(
    source: Source, rows: np.ndarray, seek_path: Path | None, max_pixels: int, advance: Callable[[int], None]
) -> Survey:
    """The seek records go to `seek_path`, end to end. That file is left out if there are none."""
    noted, undecodable, unusual = array("q"), [], 0
    with seek_path.open("wb") if seek_path else contextlib.nullcontext() as seek_file:
        for at, (checksum, found, cause) in enumerate(_in_order(source, rows, max_pixels)):
            size = seek_file.write(found.seek) if seek_file else 0
            noted.extend((checksum, *found.facts, size, crc32c(found.seek[:size])))
            unusual += not found.ordinary
            if cause:
                undecodable.append(Rejection(source.keys(rows[at : at + 1])[0], cause))
            advance(1)
    columns = dict(zip(_NOTED, np.frombuffer(noted, np.int64).reshape(-1, len(_NOTED)).T, strict=True))
    columns["seek_offset"] = columns["seek_size"].cumsum() - columns["seek_size"]
    if seek_path and not columns["seek_size"].any():
        seek_path.unlink()
    return Survey({name: values.astype(NUMBER_COLUMNS[name]) for name, values in columns.items()}, undecodable, unusual)


def _in_order(source: Source, rows: np.ndarray, max_pixels: int) -> Iterator[_Outcome]:
    workers = usable_cpus()
    tasks = np.maximum(source.values("size", rows), _TASK_BYTES // _TASK_SAMPLES).cumsum() // _TASK_BYTES
    pool, pending = ThreadPoolExecutor(workers, "imgpack-index"), deque[Future[list[_Outcome]]]()
    try:
        for task in np.split(rows, np.flatnonzero(np.diff(tasks)) + 1):
            pending.append(pool.submit(_examine_rows, source, task, max_pixels))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _examine_rows(source: Source, rows: np.ndarray, max_pixels: int) -> list[_Outcome]:
    outcomes, facts = [], source.facts(rows)
    for at, data in enumerate(source.read(rows)):
        if facts is not None and (known := Facts(*facts[at].tolist())).decoder == Decoder.RAW:
            outcomes.append((crc32c(data), Examined(known, b"", True), ""))
            continue
        try:
            outcomes.append((crc32c(data), examine(data, max_pixels), ""))
        except ImageError as error:
            outcomes.append((crc32c(data), Examined(_header_facts(data), b"", False), str(error)))
    return outcomes


def _header_facts(data: Buffer) -> Facts:
    """For an image that was refused. The loader's own pixel limit may let it through, so its size must be right."""
    try:
        with opened(data, 2**60) as image:
            return Facts(*(image.size[::-1] if orientation(image) > 4 else image.size), 1, Decoder.PILLOW)
    except ImageError:
        return UNKNOWN_FACTS
