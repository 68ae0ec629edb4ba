"""What a sample has beside its image. Each kind of label is a class, which says how it behaves."""

from imgpack.fields.base import Labels, NoLabels, rows_in_a_piece
from imgpack.fields.classes import (
    MAX_NUMBERED_CLASSES,
    are_numbered,
    check_listed,
    distinct_names,
    is_number,
    numbered_classes,
)
from imgpack.fields.labels import ClassLabels, ColumnLabels, FlagLabels, NumberLabels, labels_of
