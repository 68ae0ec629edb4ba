"""What every kind of field can do. A field object describes a dataset's field; its methods take samples' contents."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pyarrow as pa

from imgpack.images import Frame


@dataclasses.dataclass(frozen=True)
class Field(ABC):
    """What is stored for a sample is its *content*. Content that does not fit its picture raises ImageError."""

    name: str
    kind: ClassVar[str]  # as manifests have it

    @property
    def parts(self) -> list[str]:
        """Its names in `sample.fields` and `batch.fields`."""
        return [self.name]

    @abstractmethod
    def part(self, name: str, content: Any, frame: Frame, max_pixels: int) -> Any:
        """The value of `sample.fields[name]`."""

    def packed(self, content: Any, frame: Frame, size: tuple[int, int], max_pixels: int) -> Any:
        """Checks the content, and fits it to the picture as it is stored: upright, at `size`."""
        return content

    def in_words(self) -> str:
        return self.name

    def conflict_with(self, other: Any) -> str | None:
        """Why its samples cannot be in one dataset with those of a field of the same name and kind."""
        return None if self == other else "is of another form"


class ValueField(Field):
    """Its contents are a column of the index, and part of each sample's JSON."""

    @abstractmethod
    def to_arrow(self, contents: list[Any]) -> pa.Array:
        """Takes contents, or what `to_json` made of them. Raises ValueError, TypeError or KeyError on anything else."""

    @abstractmethod
    def from_arrow(self, column: pa.Array) -> list[Any]: ...

    def to_json(self, content: Any) -> Any:
        return content


class BlobField(Field):
    """Its contents are bytes, each with a CRC, which lie in the data files as the images do."""

    is_json: ClassVar[bool] = False

    def header(self, size: int) -> bytes:
        """The header that turns a content of this size into a file, for the formats that hold files."""
        return b""


class PaintedField(BlobField):
    """Arrays of numbers that follow the geometry with nearest sampling: a mask, or instance masks."""
