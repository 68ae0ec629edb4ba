"""Gets one batch's bytes from one source: that of its images, or of a field's blobs."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from imgpack.augment.backend import Settings
from imgpack.dataset import Source, around_damage
from imgpack.errors import DamagedError, ImageError
from imgpack.images import FACTS, UNKNOWN_FACTS

_MOST_HELD = 24 << 20  # of a batch's bytes that were read for their headers; more are read again when needed
Fail = Callable[[int, DamagedError | ImageError], None]  # is told a place in the batch, and what is wrong there


class Fetch:
    def __init__(
        self, source: Source, rows: np.ndarray, settings: Settings, fail: Fail, as_files: bool = False
    ) -> None:
        """`as_files` is for what no back end decodes: raw pixels get a file's framing, and there are no records."""
        self._source, self._rows, self._settings, self._fail, self._as_files = source, rows, settings, fail, as_files
        self._items: list[Any] | None = None
        self._records: list[Any] | None = None
        self._coming: tuple[Future[list[Any]], ...] = ()

    def start(self, readers: Executor) -> None:
        """All of a remote batch's requests go out together, so that it waits once."""
        if self._source.is_remote:
            self._coming = readers.submit(self._read, 0, self._rows), readers.submit(self._seek_records, self._rows)
        else:
            self._source.read_ahead(self._rows)

    def wait(self) -> None:
        if self._coming:
            self._items, self._records = (each.result() for each in self._coming)
            self._coming = ()

    def facts(self) -> np.ndarray:
        """From the index, or else from the images' headers."""
        facts = self._source.facts(self._rows)
        return self._probed() if facts is None else facts

    def chunk(self, part: slice) -> tuple[list[Any], list[Any]]:
        """These samples' bytes, with None for each damaged one; and their seek records."""
        rows = self._rows[part]
        items = self._items[part] if self._items else self._read(part.start, rows)
        return items, self._records[part] if self._records else self._seek_records(rows)

    def _seek_records(self, rows: np.ndarray) -> list[Any]:
        are_wanted = self._settings.reads_records and not self._as_files
        return self._source.seek_records(rows) if are_wanted else [b""] * len(rows)

    def _read(self, start: int, rows: np.ndarray) -> list[Any]:
        read = self._source.encoded if self._as_files else self._source.read
        items = around_damage(lambda some: read(some, bulk=True), rows)
        for at, item in enumerate(items):
            if isinstance(item, DamagedError):
                self._fail(start + at, item)
                items[at] = None
        return items

    def _probed(self) -> np.ndarray:
        """It holds on to the images if they are few enough bytes."""
        from imgpack.images.examine import probe

        rows, facts = self._rows, {}
        if self._items is None and self._source.values("size", rows).sum() <= _MOST_HELD:
            self._items = self._read(0, rows)
        for at in range(len(rows)):
            if (data := self._items[at] if self._items else self._read(at, rows[at : at + 1])[0]) is not None:
                try:
                    facts[at] = probe(data, self._settings.max_pixels)
                except ImageError as error:
                    self._fail(at, error)
        stand_in = next(iter(facts.values()), UNKNOWN_FACTS)
        return np.array([facts.get(at, stand_in) for at in range(len(rows))], FACTS)
