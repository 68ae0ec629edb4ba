"""Appended samples get the classes that they would have got in the first run."""

import itertools
import json

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.dataset.manifest import Manifest
from tests.support import encoded, write_files

pytestmark = pytest.mark.filterwarnings(
    "error::imgpack.ImgpackWarning", "ignore:.*(merges with|its mask holds|sort as text)"
)
IMAGE = encoded(np.zeros((8, 8, 3), np.uint8), "PNG")
NAMES = list("abc")
MAPS = [
    {"a": None, "c": "b"},
    {"a": "x"},
    {"a": 1, "b": 1},
    {0: None},
    {2: None},
    {0: "x"},
    {2: "a"},
    {1: 0},
    {0: 1, 1: 0},
    {0: None, 1: 0, 2: 1},
]


def mask(value):
    return np.full((8, 8), value, np.uint8)


KINDS = {
    "name": lambda name: {"label": name},
    "number": lambda name: {"label": NAMES.index(name)},
    "box": lambda name: {"boxes": [[0, 0, 4, 4]], "labels": [name]},
    "numbered box": lambda name: {"boxes": [[0, 0, 4, 4]], "labels": [NAMES.index(name)]},
    "mask": lambda name: {"mask": mask(NAMES.index(name))},
    "name and mask": lambda name: {"label": name, "mask": mask(NAMES.index(name))},
}


def items(kind, names, prefix):
    return [{"image": IMAGE, "key": f"{prefix}-{name}", **KINDS[kind](name)} for name in names]


def labelled(prefix, *labels):
    return [{"image": IMAGE, "key": f"{prefix}{at}", "label": label} for at, label in enumerate(labels)]


def meanings(pack, prefix):
    """For each of those samples, the names of its classes and its mask's value."""
    dataset = imgpack.open(pack)
    found = {}
    for sample in dataset:
        if sample.key.startswith(prefix):
            labels = sample.fields["labels"].tolist() if "labels" in sample.fields else [sample.label]
            names = [dataset.classes[label] for label in labels if label is not None]
            found[sample.key[-1]] = names, int(sample.fields["mask"].max()) if "mask" in sample.fields else None
    return found


@pytest.mark.slow
@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_sample_gets_what_the_old_one_of_its_class_got(tmp_path, kind, is_edit):
    for number, (class_map, names) in enumerate(itertools.product(MAPS, ["b", "bc", "ac"])):
        pack = tmp_path / str(number)
        list_comes_last = not is_edit and kind in ("number", "numbered box", "mask") and "a" not in class_map
        if list_comes_last and class_map == {0: "x"}:
            continue  # the list would have to name x
        imgpack.pack(items(kind, NAMES, "old"), pack, classes=NAMES, class_map=None if is_edit else class_map)
        if is_edit:
            imgpack.edit(pack, class_map=class_map)
        classes, old = imgpack.open(pack).classes, meanings(pack, "old")
        try:
            imgpack.pack(items(kind, names, "new"), pack, append=True)
        except ImgpackError as error:
            assert list_comes_last and "classes" in str(error)
            imgpack.pack(items(kind, names, "new"), pack, append=True, classes=NAMES)
        assert meanings(pack, "new") == {name: old[name] for name in names if name in old}, class_map
        assert meanings(pack, "old") == old and imgpack.open(pack).classes == classes, class_map


@pytest.mark.parametrize("given", [None, list("abd")])
@pytest.mark.parametrize("class_map", [{2: None}, {2: "a"}])
def test_a_new_class_does_not_take_the_number_of_a_mapped_one(tmp_path, class_map, given):
    imgpack.pack(items("name", NAMES, "old"), tmp_path, class_map=class_map)
    imgpack.pack(items("name", "abd", "new"), tmp_path, append=True, classes=given)
    assert meanings(tmp_path, "new") == {name: ([name], None) for name in "abd"}


def test_a_later_map_counts_the_classes_that_an_append_added(tmp_path):
    imgpack.pack(items("name", NAMES, "old"), tmp_path, class_map={"a": "x"})
    imgpack.pack(items("name", "d", "old"), tmp_path, append=True)
    imgpack.edit(tmp_path, class_map={3: None})
    imgpack.pack(items("name", "ade", "new"), tmp_path, append=True)
    assert meanings(tmp_path, "new") == {"a": (["x"], None), "e": (["e"], None)}


def test_a_pack_that_lacks_the_classes_from_before_its_map_asks_for_them(tmp_path):
    imgpack.pack(items("name", NAMES, "old"), tmp_path, class_map={0: None})
    manifest = Manifest.parse((tmp_path / "imgpack.json").read_bytes(), "")
    del manifest.options["classes_before_class_maps_when_packed"]
    (tmp_path / "imgpack.json").write_bytes(manifest.to_bytes())
    with pytest.raises(ImgpackError, match="Give all the class names with classes="):
        imgpack.pack(items("name", "bc", "new"), tmp_path, append=True)
    imgpack.pack(items("name", "bc", "new"), tmp_path, append=True, classes=NAMES)
    assert meanings(tmp_path, "new") == {name: ([name], None) for name in "bc"}


@pytest.mark.slow
@pytest.mark.parametrize("class_map", [None, {"a": "a"}])
@pytest.mark.parametrize(("kind", "new"), [("box", {"boxes": [], "labels": []}), ("mask", {"mask": mask(1)})])
def test_samples_without_class_names_leave_the_packs_names(tmp_path, kind, new, class_map):
    imgpack.pack(items(kind, NAMES, "old"), tmp_path, classes=NAMES, class_map=class_map)
    imgpack.pack([{"image": IMAGE, "key": "new", **new}], tmp_path, append=True)
    assert imgpack.open(tmp_path).classes == json.loads((tmp_path / "imgpack.json").read_text())["classes"] == NAMES


@pytest.mark.parametrize(("options", "value"), [({"mask_threshold": 1}, 1), ({"label_base": 1}, 2)])
def test_the_packs_mask_options_apply_to_new_masks(tmp_path, options, value):
    for key in ("old-a", "new-a"):
        sample = {"image": IMAGE, "key": key, "mask": mask(3)}
        imgpack.pack([sample], tmp_path, append=True, **options if key == "old-a" else {})
        assert meanings(tmp_path, key) == {"a": ([], value)}


def test_lists_of_one_class_join_a_multi_label_pack(tmp_path):
    imgpack.pack([(IMAGE, ["a", "b"]), (IMAGE, ["c"])], tmp_path)
    imgpack.pack([{"image": IMAGE, "key": "new", "label": ["b"]}], tmp_path, append=True)
    imgpack.pack([{"image": IMAGE, "key": "none", "label": []}], tmp_path, append=True)
    assert imgpack.open(tmp_path).labels.tolist() == [[1, 1, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_flags_need_a_column_for_each_class_from_before_the_map(tmp_path):
    imgpack.pack(labelled("old", ["a", "b"], ["c"]), tmp_path, class_map={"a": None})
    with pytest.raises(ImgpackError, match="2 flags, but there are 3 classes"):
        imgpack.pack(labelled("new", [0, 1]), tmp_path, append=True)
    imgpack.pack(labelled("new", [1, 0, 1]), tmp_path, append=True)
    assert imgpack.open(tmp_path).labels.tolist() == [[1, 0], [0, 1], [0, 1]]


def test_another_map_with_numbers_needs_the_classes_too(tmp_path):
    imgpack.pack(items("name", NAMES, "old"), tmp_path, class_map={0: None})
    options = {"append": True, "class_map": {0: None, "c": "x"}}
    with pytest.raises(ImgpackError, match="Give all the class names with classes="):
        imgpack.pack(items("name", "bc", "new"), tmp_path, **options)
    imgpack.pack(items("name", "bc", "new"), tmp_path, classes=NAMES, **options)
    assert meanings(tmp_path, "new") == {"b": (["b"], None), "c": (["x"], None)}


def test_a_dropped_class_stays_out_in_another_unicode_spelling(tmp_path):
    imgpack.pack(labelled("old", "caf\u00e9", "tea"), tmp_path, class_map={"caf\u00e9": None})
    imgpack.pack(labelled("new", "cafe\u0301", "tea"), tmp_path, append=True)
    assert imgpack.open(tmp_path).classes == ["tea"] and meanings(tmp_path, "new") == {"1": (["tea"], None)}


def test_another_unicode_spelling_is_no_new_class(tmp_path):
    imgpack.pack(labelled("old", "caf\u00e9", "tea"), tmp_path)
    imgpack.pack(labelled("new", "cafe\u0301"), tmp_path, append=True)
    assert imgpack.open(tmp_path).labels.tolist() == [0, 1, 0]


def test_digits_in_lists_are_names_too(tmp_path):
    imgpack.pack(labelled("old", ["1", "0"], ["x"]), tmp_path, classes=["x", "1", "0"])
    imgpack.pack(labelled("new", ["1"], ["0", "1"]), tmp_path, append=True)
    assert imgpack.open(tmp_path).labels.tolist()[2:] == [[0, 1, 0], [0, 1, 1]]


def test_the_names_that_an_edit_gave_to_numbers_can_be_appended(tmp_path):
    imgpack.pack(labelled("old", 0, 1, 2), tmp_path)
    imgpack.edit(tmp_path, class_map={0: "cat", 1: "dog", 2: "fox"})
    imgpack.pack(labelled("new", "fox"), tmp_path, append=True)
    assert imgpack.open(tmp_path).classes == ["cat", "dog", "fox"]
    assert meanings(tmp_path, "new") == {"0": (["fox"], None)}


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("from_folders", [False, True])
def test_a_new_class_does_not_take_a_number_that_the_map_gives(tmp_path, is_edit, from_folders):
    def source(names, prefix):
        files = {f"{name}/{prefix}-{name}.png": IMAGE for name in names}
        return write_files(tmp_path / "source", files) if from_folders else items("name", names, prefix)

    pack, class_map = tmp_path / "pack", {0: 1, 1: 2, 2: 3}
    imgpack.pack(source("ace", "old"), pack, class_map=None if is_edit else class_map)
    if is_edit:
        imgpack.edit(pack, class_map=class_map)
    imgpack.pack(source("be", "new"), pack, append=True)
    dataset = imgpack.open(pack)
    assert sorted(dataset.classes[sample.label] for sample in dataset) == list("abcee")
    assert all(f"-{dataset.classes[sample.label]}" in sample.key for sample in dataset)


def test_a_pack_that_was_converted_with_its_own_map_asks_for_the_old_classes(tmp_path):
    class_map = {0: None, 1: 0, 2: 1}
    imgpack.pack(items("name", NAMES, "old"), tmp_path / "first", class_map=class_map)
    with pytest.warns(imgpack.ImgpackWarning, match="not applied again"):
        imgpack.pack(tmp_path / "first", pack := tmp_path / "second", class_map=class_map)
    with pytest.raises(ImgpackError, match="Give all the class names with classes="):
        imgpack.pack(items("name", NAMES, "new"), pack, append=True)
    imgpack.pack(items("name", NAMES, "new"), pack, append=True, classes=NAMES)
    assert meanings(pack, "new") == {name: ([name], None) for name in "bc"}


@pytest.mark.parametrize("given", [None, NAMES])
def test_names_are_refused_by_a_map_that_was_written_for_numbers(tmp_path, given):
    imgpack.pack(items("number", NAMES, "old"), tmp_path, classes=NAMES, class_map={0: None})
    with pytest.raises(ImgpackError, match="Give the labels as the numbers"):
        imgpack.pack(items("name", "ab", "new"), tmp_path, append=True, classes=given)


@pytest.mark.parametrize("class_map", [None, {"x": "y"}])
def test_digits_are_names_as_text_and_places_as_integers(tmp_path, class_map):
    imgpack.pack(labelled("old", "1", "2", "x"), tmp_path, class_map=class_map)
    imgpack.pack(labelled("text", "1", "2"), tmp_path, append=True)
    imgpack.pack(labelled("more", "2", "0"), tmp_path, append=True)
    assert meanings(tmp_path, "more") == {"0": (["2"], None), "1": (["0"], None)}
    imgpack.pack(labelled("integer", 0, 1), tmp_path, append=True)
    assert meanings(tmp_path, "text") == meanings(tmp_path, "integer") == {"0": (["1"], None), "1": (["2"], None)}


@pytest.mark.parametrize("options", [{"numeric_classes": True}, {"class_depth": 1}])
def test_a_folder_of_digits_joins_a_pack_that_has_a_map(tmp_path, options):
    source = write_files(tmp_path / "source", {f"{name}/a.png": IMAGE for name in "013"})
    imgpack.pack(source, tmp_path / "pack", **options)
    imgpack.edit(tmp_path / "pack", class_map={"1": "x"})
    imgpack.pack(write_files(source, {"2/a.png": IMAGE}), tmp_path / "pack", append=True)
    dataset = imgpack.open(tmp_path / "pack")
    found = {sample.key[0]: dataset.classes[sample.label] for sample in dataset}
    assert found == {"0": "0", "1": "x", "2": "2", "3": "3"}
