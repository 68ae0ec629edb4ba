"""A remote shard as the scanners see it while it is streamed, with any compression around it taken off."""

import dataclasses
from collections.abc import Iterator

from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import NotStreamable
from imgpack.readers.formats.registry import Beside
from imgpack.storage.remote.blocks import BlockFile, ForwardFile

_UNKNOWN_SIZE = 2**62


@dataclasses.dataclass(kw_only=True)
class StreamedFile(DataFile):
    files: ForwardFile
    read_beside: Beside
    is_streamed = True

    @classmethod
    def of(cls, blocks: BlockFile, size: int, read_beside: Beside) -> "StreamedFile":
        return cls(blocks.paths[0], files=blocks, size=size, read_beside=read_beside)

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or not 0 <= size <= self.size - offset:
            self.section(offset, size)  # which raises
        return self.files.read_one(offset, size)

    def beside(self, name: str) -> bytes | None:
        return self.read_beside(name)

    def content(self) -> "StreamedFile":
        """Returns the decompressed file.

        If it was compressed, its size is unknown, and a read at its end gives fewer bytes.
        """
        if (pieces := self.inflated()) is None:
            return self
        return dataclasses.replace(self, files=_Inflated(self.path, pieces), size=_UNKNOWN_SIZE)


class _Inflated(ForwardFile):
    def __init__(self, path: str, pieces: Iterator[bytes]) -> None:
        super().__init__(path)
        self._pieces = pieces
        self._held = bytearray()
        self._start = 0  # of what is held

    def read_one(self, offset: int, size: int) -> bytes:
        if offset < self._start:
            raise NotStreamable("it is compressed, and a sample refers back to an earlier one's bytes")
        while self._start + len(self._held) < offset + size and (piece := next(self._pieces, None)) is not None:
            self._held += piece
        return bytes(self._held[offset - self._start : offset - self._start + size])

    def release(self, offset: int) -> None:
        done = min(max(offset - self._start, 0), len(self._held))
        del self._held[:done]
        self._start += done
