"""What a pack remembers of class maps keeps dropped classes out, and keeps no new labels from being mapped."""

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import encoded, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", {f"{name}/{at}.jpg": None for name in "abz" for at in range(2)})


@pytest.mark.slow
@pytest.mark.parametrize("class_map", [{"z": None}, {2: None}, {0: None}])
@pytest.mark.parametrize("way", ["converted twice", "edited", "merged"])
def test_a_dropped_class_stays_out_of_a_pack_that_is_made_from_another(source, tmp_path, way, class_map):
    first, second, last = (tmp_path / name for name in "123")
    imgpack.pack(source, first, class_map=None if way == "edited" else class_map)
    if way == "edited":
        imgpack.edit(first, class_map=class_map)
    imgpack.pack(first, second, "hdf5")
    halves = [imgpack.open(second).subset(rows) for rows in ([0, 1], [2, 3])]
    imgpack.pack(halves if way == "merged" else second, last)
    with pytest.raises(ImgpackError, match=r"dropped its class '[az]'.*--class-map"):
        imgpack.pack(source, last, append=True)
    assert imgpack.pack(second, last, append=True).count == 0
    assert imgpack.pack(source, last, append=True, class_map=class_map).count == 0


def test_another_map_lets_a_dropped_class_in_only_by_its_name(source, tmp_path):
    imgpack.pack(source, tmp_path / "pack", class_map={"z": None})
    with pytest.raises(ImgpackError, match="z=z lets the class in"):
        imgpack.pack(source, tmp_path / "pack", append=True, class_map={"a": "a"})
    assert imgpack.pack(source, tmp_path / "pack", append=True, class_map="z=z").count == 2


def test_labels_and_masks_that_are_read_over_a_pack_are_mapped(source, tmp_path):
    keys = [sample.key for sample in imgpack.open(source)]
    files = {f"masks/{key[:-4]}.png": encoded(np.full((20, 24), 7, np.uint8), "PNG") for key in keys}
    write_files(tmp_path, files | {"new.csv": ("file,label\n" + "".join(f"{key},z\n" for key in keys)).encode()})
    imgpack.pack(source, tmp_path / "named", class_map={"z": "a"})
    with pytest.warns(ImgpackWarning, match="not applied again"):
        imgpack.open(tmp_path / "named", class_map={"z": "a"})
    relabelled = imgpack.open(tmp_path / "named", labels=tmp_path / "new.csv", class_map={"z": "a"})
    assert {relabelled.classes[sample.label] for sample in relabelled} == {"a"}

    options = {"masks": tmp_path / "masks", "class_map": {7: 1}}
    imgpack.pack(source, tmp_path / "masked", **options)
    assert imgpack.open(tmp_path / "masked", **options)[0].fields["mask"].max() == 1


@pytest.mark.parametrize("is_one_edit", [False, True])
def test_a_name_that_an_edit_brings_back_can_be_mapped_again(source, tmp_path, is_one_edit):
    pack, table = tmp_path / "pack", tmp_path / "new.csv"
    table.write_text("file,label\nb/0.jpg,z\n")
    imgpack.pack(source, pack, class_map={"z": "a"})
    if not is_one_edit:
        imgpack.edit(pack, relabel=table)
    imgpack.edit(pack, relabel=table if is_one_edit else None, class_map={"z": "a"})
    assert [sample.label for sample in imgpack.open(pack)] == [0, 0, 0, 1, 0, 0]


def test_a_dropped_mask_value_does_not_come_with_new_samples(tmp_path):
    def add(name, value):
        write_files(tmp_path, {f"images/{name}.jpg": None})
        write_files(tmp_path, {f"masks/{name}.png": encoded(np.full((20, 24), value, np.uint8), "PNG")})

    add("a", 1)
    imgpack.pack(tmp_path / "images", tmp_path / "first", masks=tmp_path / "masks", class_map={7: None})
    imgpack.pack(tmp_path / "first", tmp_path / "second")
    add("b", 7)
    with pytest.raises(ImgpackError, match="dropped its class '7'"):
        imgpack.pack(tmp_path / "images", tmp_path / "second", masks=tmp_path / "masks", append=True)
