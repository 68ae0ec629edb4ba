"""A dataset's fields, as manifests and data files describe them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import msgspec

from imgpack.fields.arrays import Array
from imgpack.fields.captions import Captions
from imgpack.fields.field import BlobField, Field, ValueField
from imgpack.fields.masks import Mask
from imgpack.fields.objects import Objects
from imgpack.fields.outlines import Outlines
from imgpack.fields.pairs import Pair
from imgpack.options import FIELD_NAME

KINDS = {kind.kind: kind for kind in (Objects, Outlines, Mask, Pair, Captions, Array)}


def describe_fields(fields: Sequence[Field]) -> list[dict[str, Any]]:
    return [{"kind": field.kind, **dataclasses.asdict(field)} for field in fields]


def parse_fields(described: list[dict[str, Any]]) -> list[Field]:
    """Raises ValueError on anything malformed."""
    try:
        fields: list[Any] = [msgspec.convert(entry, KINDS[entry["kind"]]) for entry in described]
    except (KeyError, TypeError, msgspec.MsgspecError) as error:
        raise ValueError("its list of fields is malformed") from error
    if not all(FIELD_NAME.fullmatch(field.name) for field in fields):  # names become those of files
        raise ValueError("a field's name is malformed")
    return fields


def blob_fields(fields: Sequence[Field]) -> list[BlobField]:
    return [field for field in fields if isinstance(field, BlobField)]


def array_fields(fields: Sequence[Field]) -> list[Array]:
    return [field for field in fields if isinstance(field, Array)]


def value_fields(fields: Sequence[Field]) -> list[ValueField]:
    return [field for field in fields if isinstance(field, ValueField)]


def field_conflict(fields: Sequence[Field], others: Sequence[Field], other_path: str) -> str | None:
    """Why samples with these fields cannot be in one dataset with those at `other_path`."""
    by_name = {field.name: field for field in others}
    if {(field.name, field.kind) for field in fields} != {(field.name, field.kind) for field in others}:
        return f"its fields ({_parts_of(fields)}) are not those of {other_path} ({_parts_of(others)})"
    for field in fields:
        if cause := field.conflict_with(by_name[field.name]):
            return f"its field {field.name!r} {cause}, unlike that of {other_path}"
    return None


def _parts_of(fields: Sequence[Field]) -> str:
    return ", ".join(part for field in fields for part in field.parts) or "none"
