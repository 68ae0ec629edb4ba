"""Texts that describe a picture."""

import dataclasses

import pyarrow as pa

from imgpack.fields.field import ValueField
from imgpack.images import Frame


@dataclasses.dataclass(frozen=True)
class Captions(ValueField):
    kind = "captions"

    def part(self, name: str, content: list[str], frame: Frame, max_pixels: int) -> list[str]:
        return list(content)

    def to_arrow(self, contents: list[list[str]]) -> pa.Array:
        if not all(isinstance(texts, list) and texts and None not in texts for texts in contents):
            raise ValueError("a sample has no caption")
        return pa.array(contents, pa.large_list(pa.large_string()))

    def from_arrow(self, column: pa.Array) -> list[list[str]]:
        return column.to_pylist()


def as_one_text(captions: list[str]) -> str:
    """Joins captions, one on each line, for formats whose tools expect a single text."""
    return "\n".join(captions)
