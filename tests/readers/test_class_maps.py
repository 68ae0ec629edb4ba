"""`class_map` renames, merges and drops classes of labels and objects. test_mask_values.py has those of masks."""

import pickle

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from tests.support import cli, shapes, write_files, write_photos

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

TRAFFIC = {"car": "vehicle", "truck": "vehicle", "person": None}


@pytest.fixture
def street(tmp_path):
    return write_files(
        tmp_path / "street", dict.fromkeys(f"{name}/0.jpg" for name in ("bus", "car", "person", "truck"))
    )


def by_folder(dataset):
    return {sample.key.partition("/")[0]: dataset.classes[sample.label] for sample in dataset}


@pytest.mark.parametrize(
    ("class_map", "classes", "labels"),
    [
        (TRAFFIC, ["bus", "vehicle"], [0, 1, 1]),
        ({"bus": "coach"}, ["coach", "car", "person", "truck"], [0, 1, 2, 3]),
        ({"bus": "truck"}, ["car", "person", "truck"], [2, 0, 1, 2]),
        ({"bus": "car", "car": "bus"}, ["car", "bus", "person", "truck"], [0, 1, 2, 3]),
        ({"bus": "car", "car": "auto"}, ["car", "auto", "person", "truck"], [0, 1, 2, 3]),
        ({3: 1}, ["bus", "car", "person"], [0, 1, 2, 1]),
        ({np.int64(0): None}, ["bus", "car", "person", "truck"], [1, 2, 3]),
        ({"person": 0, "bus": 1, "car": 1, "truck": 1}, ["person", "car"], [1, 1, 0, 1]),
    ],
)
def test_labels_are_renamed_merged_and_dropped(street, class_map, classes, labels):
    dataset = imgpack.open(street, class_map=class_map)
    assert (dataset.classes, dataset.labels.tolist()) == (classes, labels)


@pytest.mark.parametrize(
    "text",
    [
        "car,vehicle\ntruck,vehicle\nperson,\n",
        "\ufeffold;new\r\ncar;vehicle\r\ntruck;vehicle\r\nperson;None\r\n",
        "# merged for the demo\ncar\tvehicle\ntruck\tvehicle\nperson\tnull\n",
        '{"car": "vehicle", "truck": "vehicle", "person": null}',
    ],
)
def test_a_table_says_the_same_as_a_dict(street, tmp_path, text):
    (table := tmp_path / "map.txt").write_bytes(text.encode())
    assert by_folder(imgpack.open(street, class_map=table)) == {"bus": "bus", "car": "vehicle", "truck": "vehicle"}


def test_the_command_line_takes_pairs_and_counts_what_is_dropped(street, tmp_path):
    said = cli("pack", street, tmp_path / "pack", "--class-map", "car=vehicle,truck=vehicle", "--class-map", "person=")
    assert "images of classes that the class map drops (1)" in said
    assert by_folder(imgpack.open(tmp_path / "pack")) == {"bus": "bus", "car": "vehicle", "truck": "vehicle"}


def test_a_class_list_names_the_classes_before_the_map_or_after_it(street):
    before = imgpack.open(street, class_map=TRAFFIC, classes=["truck", "person", "car", "bus"])
    after = imgpack.open(street, class_map=TRAFFIC, classes=["tram", "vehicle", "bus"])
    assert (before.classes, after.classes) == (["vehicle", "bus"], ["tram", "vehicle", "bus"])
    assert by_folder(before) == by_folder(after) == {"bus": "bus", "car": "vehicle", "truck": "vehicle"}


def test_splits_and_joined_sources_share_the_new_classes(street, tmp_path):
    write_photos(tmp_path / "set/train", {"bus": 1, "car": 1, "person": 1, "truck": 1})
    write_photos(tmp_path / "set/val", {"person": 1, "truck": 1})
    imgpack.pack(tmp_path / "set", tmp_path / "pack", class_map=TRAFFIC)
    val = imgpack.open(tmp_path / "pack/val")
    assert (val.classes, val.labels.tolist()) == (["bus", "vehicle"], [1])
    other = write_photos(tmp_path / "other", {"person": 1, "truck": 1})
    joined = imgpack.open([other, street], class_map=TRAFFIC)
    assert [joined.classes[label] for label in joined.labels] == ["vehicle", "bus", "vehicle", "vehicle"]
    with pytest.raises(imgpack.ImgpackError, match="number their classes differently"):
        imgpack.open([other, street], class_map={1: 0})


def test_classes_called_by_digits_are_never_taken_for_numbers(tmp_path):
    write_files(tmp_path, dict.fromkeys(["1/a.jpg", "2/a.jpg", "30/a.jpg"]))
    dataset = imgpack.open(tmp_path, classes="1,2,30")
    assert by_folder(imgpack.open(dataset, class_map="2=1,30=7")) == {"1": "1", "2": "1", "30": "7"}
    with pytest.raises(imgpack.ImgpackError, match="could be the class called '2', or class number 2"):
        imgpack.open(dataset, class_map={2: None})


def test_labels_that_are_only_numbers_keep_those_that_are_not_listed(street):
    files = sorted(street.glob("*/*.jpg"))
    dataset = imgpack.open(files, labels=[0, 1, 2, 7], class_map={0: None, 7: 3})
    assert (dataset.labels.tolist(), dataset.classes) == ([1, 2, 3], ["0", "1", "2", "3"])


def test_label_columns_merge_only_if_they_are_flags(street, tmp_path):
    rows = ["image,car,truck,person", "bus/0.jpg,0,0,1", "car/0.jpg,1,0,0", "person/0.jpg,1,1,1", "truck/0.jpg,0,1,0"]
    (table := tmp_path / "labels.csv").write_text("\n".join(rows))
    options = {"labels": table, "label_column": ["car", "truck", "person"]}
    dataset = imgpack.open(street, **options, class_map=TRAFFIC)
    assert (dataset.classes, dataset.labels.tolist()) == (["vehicle"], [[0], [1], [1], [1]])
    table.write_text("\n".join(rows).replace(",1,1,1", ",0.5,0.25,1"))
    assert imgpack.open(street, **options, class_map={"car": None}).labels[2].tolist() == [0.25, 1]
    with pytest.raises(imgpack.ImgpackError, match="cannot be merged"):
        imgpack.open(street, **options, class_map=TRAFFIC)


@pytest.mark.parametrize(
    ("class_map", "message"),
    [
        ({"lorry": "car"}, "has no class 'lorry'. Its classes are 'bus', "),
        ({9: 0}, "has no class 9"),
        ({"car": -1}, "cannot be below 0"),
        ({"car": 1.5}, "expected a class's name"),
        ({"car": "a", 1: "b"}, "by its name and by its number"),
        ({}, "is empty"),
        ("car=a,car=b", "becomes both"),
        ("absent.csv", "no such file"),
        ([("car", "bus")], "expected a dict"),
    ],
)
def test_a_map_that_cannot_be_followed_is_refused(street, class_map, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        imgpack.open(street, class_map=class_map)


def test_one_misspelt_class_is_named(street):
    with pytest.warns(imgpack.ImgpackWarning, match="no class 'truk'"):
        imgpack.open(street, class_map={"car": "vehicle", "truk": "vehicle"})


def test_a_dict_of_classes_numbers_them_and_is_no_class_map(street):
    order = ["truck", "person", "car", "bus"]
    assert imgpack.open(street, classes={"bus": 3, "car": 2, "person": 1, "truck": 0}).classes == order
    assert imgpack.open(street, classes=dict(enumerate(order))).classes == order
    with pytest.warns(imgpack.ImgpackWarning, match="give it as class_map"):
        assert imgpack.open(street, classes=dict.fromkeys(order, "thing")).classes == order


@pytest.mark.slow
def test_objects_are_dropped_with_their_outlines_and_keypoints(tmp_path, format):
    options = {"annotations": shapes.write(tmp_path, 8)["annotations"]}
    whole = imgpack.open(tmp_path / "images", **options)
    options["class_map"] = {"red": None, "blue": "sky"}
    loose = pickle.loads(pickle.dumps(imgpack.open(tmp_path / "images", **options)))
    imgpack.pack(tmp_path / "images", tmp_path / "pack", format, **options)
    for dataset in (loose, imgpack.open(tmp_path / "pack")):
        assert (dataset.classes, dataset.category_ids, len(dataset)) == (["green", "sky"], [7, 90], 8)
        for sample, original in zip(dataset, whole, strict=True):
            kept = original.fields["labels"] != 0
            assert sample.fields["labels"].tolist() == (original.fields["labels"][kept] - 1).tolist()
            for name in ("boxes", "keypoints", "masks", "area"):
                assert np.array_equal(sample.fields[name], original.fields[name][kept])
    recipe = A.detection(64, train=False)
    (batch,) = imgpack.Loader(loose, 8, recipe, fields=["boxes", "masks"], output="numpy")
    assert [len(masks) for masks in batch.fields["masks"]] == [len(sample.fields["boxes"]) for sample in loose]


def test_merged_objects_keep_the_id_of_the_class_that_stays(shaped):
    with pytest.warns(imgpack.ImgpackWarning, match="changes only its objects"):
        assert imgpack.open(shaped, class_map={"red": "blue"}).category_ids == [7, 90]
        assert imgpack.open(shaped, class_map={"red": "x", "blue": "x"}).category_ids == [None, 7]


def test_beside_objects_numbers_are_the_masks_and_depths_stay(shaped):
    dataset = imgpack.open(shaped, class_map={"red": None, 1: 0, 3: 1})
    for sample, original in zip(dataset, shaped, strict=True):
        assert np.array_equal(sample.fields["mask"], np.uint8([0, 0, 2, 1])[original.fields["mask"]])
        assert np.array_equal(sample.fields["depth"], original.fields["depth"])
    assert dataset.classes == ["green", "blue"]


def test_a_number_is_a_place_in_the_class_list_that_is_given(street):
    dataset = imgpack.open(street, classes=["truck", "person", "car", "bus"], class_map={0: None})
    assert by_folder(dataset) == {"bus": "bus", "car": "car", "person": "person"}


def test_a_name_that_takes_the_number_of_an_unlisted_class_is_named(street):
    with pytest.warns(imgpack.ImgpackWarning, match="'truck' merges with 'car', which keeps the number 1"):
        imgpack.open(street, class_map={"bus": 0, "truck": 1})


def test_a_map_from_a_data_frame_has_floats_and_nan(street):
    assert imgpack.open(street, class_map={0.0: np.nan, 3: np.float64(1)}).labels.tolist() == [1, 2, 1]


def test_a_map_may_not_drop_every_image(street):
    with pytest.raises(imgpack.ImgpackError, match="drops every image"):
        imgpack.open(street, class_map=dict.fromkeys(range(4)))


def test_a_table_with_a_third_column_is_refused_as_such(street, tmp_path):
    (tmp_path / "map.csv").write_text("car,vehicle,merged\ntruck,vehicle,merged\n")
    with pytest.raises(imgpack.ImgpackError, match="line 1: expected two cells, not 3"):
        imgpack.open(street, class_map=tmp_path / "map.csv")
