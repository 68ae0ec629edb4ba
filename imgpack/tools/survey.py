"""Reads every sample once, for what an index holds besides byte ranges: checksum, facts and seek record."""

import contextlib
import itertools
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.dataset import Rejection, View
from imgpack.dataset.index import as_columns
from imgpack.errors import ImageError, MissingExtraError
from imgpack.images import UNKNOWN_FACTS, Buffer, Decoder, Facts, extension, frame_of, opened, upright_size
from imgpack.images.decode import NATIVE_KINDS
from imgpack.images.examine import Examined, examine
from imgpack.options import ANY_SIZE
from imgpack.parallel import ordered_map

_NOTED = ("crc", *Facts._fields, "seek_size", "seek_crc")


class Survey(NamedTuple):
    columns: dict[str, np.ndarray]  # in the order of the samples that were asked for
    undecodable: list[Rejection]
    unusual: int
    damaged: list[Rejection]  # they decode all the same


def survey(view: View, indices: np.ndarray, seek_path: Path | None, advance: Callable[[int], None]) -> Survey:
    """The seek records go to the end of `seek_path`. That file is left out if there are none."""
    tasks = ordered_map(lambda task: _examine_task(view, task), view.in_tasks(indices), bytes_of=view.bytes_of)
    noted = array("q")
    undecodable = []
    unusual = 0
    damaged = []
    with seek_path.open("ab") if seek_path else contextlib.nullcontext() as seek_file:
        start = seek_file.tell() if seek_file else 0
        for at, (checksum, found, cause) in enumerate(itertools.chain.from_iterable(tasks)):
            size = seek_file.write(found.seek) if seek_file else 0
            noted.extend((checksum, *found.facts, size, crc32c(found.seek[:size])))
            unusual += not found.ordinary
            if cause:
                undecodable.append(Rejection(view.keys([indices[at]])[0], cause))
            if found.damage:
                damaged.append(Rejection(view.keys([indices[at]])[0], found.damage))
            advance(1)
    columns = as_columns(noted, _NOTED)
    columns["seek_offset"] += start
    if seek_path and seek_path.stat().st_size == 0:
        seek_path.unlink()
    return Survey(columns, undecodable, unusual, damaged)


def _examine_task(view: View, indices: np.ndarray) -> list[tuple[int, Examined, str]]:
    """Each sample's checksum, what it is, and why it does not decode."""
    outcomes = []
    facts = view.source.facts(view.rows(indices))
    for at, data in enumerate(view.source.read(view.rows(indices))):
        if facts is not None and facts["decoder"][at] == Decoder.RAW:
            outcomes.append((crc32c(data), Examined(Facts(*facts[at].tolist())), ""))
            continue
        try:
            outcomes.append((crc32c(data), examine(data, view.max_pixels, view.bands), ""))
        except ImageError as error:
            outcomes.append((crc32c(data), Examined(_header_facts(data), ordinary=False), str(error)))
    return outcomes


def _header_facts(data: Buffer) -> Facts:
    """The size of a refused image, from its header. A loader with a higher pixel limit may still load it."""
    with contextlib.suppress(ImageError, MissingExtraError):
        if extension(data) in ("tiff", *NATIVE_KINDS):
            return Facts(*frame_of(data, ANY_SIZE).size)
        with opened(data, ANY_SIZE) as image:
            return Facts(*upright_size(image))
    return UNKNOWN_FACTS
