"""The public face of a Stream."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.dataset.dataset import Dataset
from imgpack.dataset.held import IMAGE
from imgpack.dataset.stream import Stream
from imgpack.dataset.stream_reader import StreamReader
from imgpack.dataset.view import Sample, View
from imgpack.errors import LeftOutError, OptionError, warn

_BYTES_AT_ONCE = 16 << 20  # that iterating reads
_MOST_AT_ONCE = 1024  # samples


class StreamDataset(Dataset):
    """What `imgpack.open(..., stream=True)` returns. It has a length, classes and fields, but no random access."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    @property
    def _view(self) -> View:  # type: ignore[override]
        raise needs_whole_table(self._stream, "choosing, listing or packing samples")

    def __len__(self) -> int:
        return len(self._stream)

    def __repr__(self) -> str:
        formats = "+".join(dict.fromkeys(part.format for part in self._stream.parts))
        return f"<Dataset {self._stream.path!r}: {formats}, streamed, {len(self)} samples, {len(self.classes)} classes>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_stream": self._stream}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._stream = state["_stream"]

    @property
    def classes(self) -> list[str]:
        return self._specimen.classes

    @property
    def fields(self) -> list[str]:
        return self._specimen.fields

    @property
    def category_ids(self) -> list[int | None] | None:
        return self._specimen.category_ids

    def __iter__(self) -> Iterator[Sample]:
        stream = self._stream
        step = min(max(_BYTES_AT_ONCE // max(part.sample_bytes for part in stream.parts), 1), _MOST_AT_ONCE)
        with contextlib.closing(StreamReader(stream)) as reader:
            for start in range(0, len(self), step):
                stop = min(start + step, len(self))
                finished = range(*stream.pieces_of(np.array([start, stop])).tolist())
                held, surplus = reader.read(np.arange(start, stop), finished)
                view = held.view()
                for at, image in enumerate(held.blobs[IMAGE]):
                    if isinstance(image, LeftOutError):
                        warn(str(image))
                    else:
                        yield from view.read(np.array([at]))
                if surplus:
                    raise surplus[0].error

    @property
    def _specimen(self) -> Dataset:
        return Dataset(self._stream.specimen.view())


def stream_of(dataset: Dataset) -> Stream | None:
    return dataset._stream if isinstance(dataset, StreamDataset) else None


def needs_whole_table(stream: Stream, what: str) -> OptionError:
    cause = f"{what} needs the whole table of samples, which a stream does not have"
    remedy = "Open it without stream=True; after `imgpack index`, other tools' shards are then read by range"
    return OptionError(f"{stream.path}: {cause}. {remedy}.")
