"""What a sample has beside its image. Each kind of label is a class, which says how it behaves."""

from imgpack.fields.base import Labels, NoLabels
from imgpack.fields.classes import MAX_NUMBERED_CLASSES, check_listed, is_number, numbered_classes
from imgpack.fields.labels import ClassLabels, ColumnLabels, NumberLabels, labels_of
