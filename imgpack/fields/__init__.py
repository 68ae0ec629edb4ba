"""What a sample has beside its image. Each kind of label or field is a class, which says how it behaves."""

from imgpack.fields.arrays import Array
from imgpack.fields.base import Labels, NoLabels, rows_in_a_piece
from imgpack.fields.captions import Captions, as_one_text
from imgpack.fields.classes import (
    MAX_NUMBERED_CLASSES,
    are_numbered,
    check_listed,
    distinct_names,
    is_number,
    numbered_classes,
)
from imgpack.fields.field import BlobField, Field, PaintedField, ValueField
from imgpack.fields.labels import ClassLabels, ColumnLabels, FlagLabels, NumberLabels, labels_of
from imgpack.fields.masks import Mask, class_masks
from imgpack.fields.moves import Move, Routes, stretches
from imgpack.fields.object_rows import BOX_FORMATS, ObjectRows, StoredObjects, boxes_as
from imgpack.fields.objects import OBJECTS, Objects, needs_integers, shared_ids
from imgpack.fields.outlines import OUTLINES, Outlines, as_run_lengths
from imgpack.fields.pairs import Pair, grid_of
from imgpack.fields.schema import array_fields, blob_fields, describe_fields, field_conflict, parse_fields, value_fields
