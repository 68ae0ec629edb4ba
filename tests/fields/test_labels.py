"""What each kind of label does for the rest of the package."""

import numpy as np
import pyarrow as pa
import pytest

from imgpack import ImgpackError
from imgpack.dataset.index import labels_in
from imgpack.fields import ClassLabels, ColumnLabels, NoLabels, NumberLabels, labels_of

CLASSES = ClassLabels(np.array([1, -1, 0]), ["cat", "dog"])
NUMBERS = NumberLabels(np.array([0.5, np.nan, 2]), [])
FLAGS = labels_of(np.float32([[1, 1], [0, 0], [0, 1]]), ["day", "wet"])
VECTORS = ColumnLabels(np.array([[0.25, 1], [0, 0], [3, 4]]), ["x", "y"])
KINDS = [CLASSES, NUMBERS, FLAGS, VECTORS, NoLabels.of(3)]


@pytest.mark.parametrize("labels", KINDS)
def test_an_index_column_gives_back_the_same_kind_and_values(labels):
    again = labels_in(pa.table({"label": labels.to_arrow()})["label"], labels.classes)
    assert (type(again), again.values.dtype) == (type(labels), labels.values.dtype)
    assert again.differ_from(labels).tolist() == [False] * 3
    assert again[np.array([2, 1, 0])].differ_from(labels).tolist() == [labels.exist, False, labels.exist]


def test_each_kind_describes_itself():
    assert [labels.text(0) for labels in KINDS] == ["1: dog", "0.5", "day, wet", "0.25, 1", "no label"]
    summaries = [("class", [1, 1]), ("targets", None), ("multi-label", [1, 2]), ("targets", None), ("none", None)]
    assert [labels.summary() for labels in KINDS] == summaries
    assert [labels.collate().dtype for labels in KINDS[:4]] == [np.int64, np.float32, np.float32, np.float32]


def test_a_class_list_renumbers_by_name():
    assert CLASSES.under(["owl", "dog", "cat"], "data").values.tolist() == [1, -1, 2]
    assert FLAGS.under(["wet", "cold", "day"], "data").dense().values.tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert NUMBERS.under(["cat"], "data") is NUMBERS
    for labels in (CLASSES, FLAGS):
        with pytest.raises(ImgpackError, match="data: --classes lacks 1"):
            labels.under(["cat", "wet"], "data")


def test_classes_with_only_numbers_keep_them_and_get_the_names():
    numbered = ClassLabels(np.array([2, 0]), ["0", "1", "2"])
    named = numbered.under(["a", "b", "c"], "data")
    assert (named.values.tolist(), named.classes) == ([2, 0], ["a", "b", "c"])
    with pytest.raises(ImgpackError, match="label 2 is past"):
        numbered.under(["a", "b"], "data")
