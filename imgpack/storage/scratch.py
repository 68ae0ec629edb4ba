"""Bytes that may be too many for memory. They go to a temporary file, whose pages the system can drop."""

import os
import tempfile
from typing import IO, Any

import pyarrow as pa

from imgpack.errors import warn

MOST_HELD = 1 << 20  # bytes; fewer never reach a file


class Scratch:
    """A growing buffer. Its file has no name, so nothing can change it while mapped, and it needs no clean-up."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self._written = 0
        self._has_room = True

    def __len__(self) -> int:
        return self._written + len(self._held)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def write(self, data: Any) -> None:
        self._held += memoryview(data)
        if self._has_room and len(self._held) > MOST_HELD:
            self._flush()

    def finish(self) -> pa.Buffer:
        """All that was written."""
        if self._file:
            self._flush()
        if self._file is None:
            return pa.py_buffer(self._held)
        with self._file, pa.memory_map(f"/dev/fd/{self._file.fileno()}") as mapping:  # which keeps no descriptor
            return mapping.read_buffer()

    def _flush(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            while self._held:
                count = os.write(self._file.fileno(), self._held)
                self._written += count
                del self._held[:count]
        except OSError as error:
            cause = f"No temporary file can be written ({error.strerror}), so the samples' metadata stays in memory"
            warn(f"{cause}. Set TMPDIR to a folder with room.")
            self._take_back()

    def _take_back(self) -> None:
        if self._file:
            with self._file:
                self._file.seek(0)
                self._held[:0] = self._file.read()
        self._file = None
        self._written = 0
        self._has_room = False
