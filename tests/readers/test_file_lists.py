"""Lists of image files, labels in memory, and the sizes in `table`."""

import numpy as np
import pandas as pd
import pytest
import torch

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import encoded, picture, write_files

KEYS = ["owl/002.jpg", "cat/000.jpg", "dog/001.jpg", "cat/003.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "values", "classes"),
    [
        (None, [2, 0, 1, 0], ["cat", "dog", "owl"]),
        ([3, 0, 1, 1], [3, 0, 1, 1], list("0123")),
        (torch.tensor([1, 0, 1, 1]), [1, 0, 1, 1], list("01")),
        (pd.Series(list("baab"), index=[9, 8, 7, 6]), [1, 0, 0, 1], ["a", "b"]),
        (np.array([0.5, 1, 2, 3]), [0.5, 1, 2, 3], []),
        ([["a", "b"], [], ["b"], ["a"]], [[1, 1], [0, 0], [0, 1], [1, 0]], ["a", "b"]),
        (pd.DataFrame({"label": [2, 0, 1, 1]}).values, [2, 0, 1, 1], list("012")),
        (np.eye(4, 2, dtype=int), np.eye(4, 2).tolist(), ["0", "1"]),
    ],
)
def test_a_list_keeps_its_order_and_its_labels(photos, tmp_path, labels, values, classes):
    files = [photos / key for key in KEYS]
    imgpack.pack(files, tmp_path / "pack", labels=labels)
    for dataset in (imgpack.open(pd.Series(map(str, files)), labels=labels), imgpack.open(tmp_path / "pack")):
        assert [sample.data for sample in dataset] == [file.read_bytes() for file in files]
        assert (dataset.labels.tolist(), dataset.classes) == (values, classes)


def test_a_missing_file_is_named_and_takes_its_label_along(photos):
    files = [photos / key for key in (KEYS[0], "cat/gone.jpg", "cat/.hidden.jpg", KEYS[1])]
    with pytest.warns(ImgpackWarning, match=r"2 left out.*hidden\.jpg"):
        dataset = imgpack.open(files, labels=list("abcd"), classes=list("dcba"))
    assert [(sample.key, sample.label) for sample in dataset] == [(KEYS[0], 3), (KEYS[1], 0)]


@pytest.mark.parametrize(
    "labels",
    [[1, 2], [1, "a", 2, 3], [1, None, 2, 3], [1, np.nan, 2, 3], [[1], [1, 2], [], []]],
)
def test_labels_that_do_not_fit_are_refused(photos, labels):
    with pytest.raises(ImgpackError, match=r"[Ll]abels"):
        imgpack.open([photos / key for key in KEYS], labels=labels)
    with pytest.raises(ImgpackError, match="list of image files"):
        imgpack.open(photos, labels=labels)


def test_the_table_has_upright_sizes(tmp_path):
    files = {"a/b/1.jpg": encoded(picture(0, 30, 20), orientation=6), "2.png": encoded(picture(0, 7, 9), "PNG")}
    write_files(tmp_path / "source", files | {"3.jpg": b"\xff\xd8 no image"})
    with pytest.warns(ImgpackWarning):
        imgpack.pack(tmp_path / "source", tmp_path / "pack", no_labels=True)
    for path, more in ((tmp_path / "source/**/*.*g", {"3.jpg": (None, None)}), (tmp_path / "pack", {})):
        rows = imgpack.open(path, no_labels=True).table.to_pylist()
        assert {x["key"]: (x["width"], x["height"]) for x in rows} == {"a/b/1.jpg": (20, 30), "2.png": (7, 9), **more}
