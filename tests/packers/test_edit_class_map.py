"""`edit` with a class map leaves the pack that packing with it would make, and appends follow the map."""

import shutil

import pytest

import imgpack
from imgpack.options import OpenOptions
from imgpack.tools.rebuild import rebuild
from tests.support import cli, contents, shapes, write_photos

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

OF_LABELS = {"cat": None, "dog": "pet", "rat": "pet"}
OF_FIELDS = {"red": None, "blue": "green", 1: None, 3: 2}


def all_of(dataset):
    return dataset.classes, dataset.category_ids, contents(dataset), shapes.fields_of(dataset)


def check_same(pack, wanted):
    """Also from the data files alone."""
    assert all_of(imgpack.open(pack)) == all_of(wanted) and "are sound" in cli("verify", pack)
    copy = shutil.copytree(pack, pack.with_name("rebuilt"))
    for lost in (copy / "imgpack.json", *copy.glob("index-*")):
        lost.unlink()
    with pytest.warns(imgpack.ImgpackWarning, match="lost"):
        rebuild(copy, OpenOptions(), progress=False)
    assert all_of(imgpack.open(copy)) == all_of(wanted)


@pytest.mark.slow
def test_labels_are_mapped_in_place(tmp_path, format):
    source = write_photos(tmp_path / "source", {"cat": 3, "dog": 2, "owl": 3, "rat": 1})
    imgpack.pack(source, tmp_path / "pack", format, shard_size="40kB")
    summary = imgpack.edit(tmp_path / "pack", class_map=OF_LABELS)
    assert (summary.classes, summary.count, len(summary.dropped)) == (["pet", "owl"], 6, 3)
    assert sorted(key for key, _, _ in summary.relabelled) == ["dog/000.jpg", "dog/001.jpg", "rat/000.jpg"]
    check_same(tmp_path / "pack", imgpack.open(source, class_map=OF_LABELS))


@pytest.mark.slow
def test_objects_and_masks_are_mapped_in_place(tmp_path, format, shaped, shaped_packs):
    pack = shutil.copytree(shaped_packs[format], tmp_path / "pack")
    red = sum(int((sample.fields["labels"] == 0).sum()) for sample in shaped)
    assert f"Dropped objects: {red}\n" in cli("edit", pack, "--class-map", "red=,blue=green,1=,3=2")
    check_same(pack, imgpack.open(shaped, class_map=OF_FIELDS))


def test_running_an_edit_again_does_not_swap_values_back(tmp_path, shaped, shaped_packs):
    pack = shutil.copytree(shaped_packs["lmdb"], tmp_path / "pack")
    imgpack.edit(pack, class_map={1: 2, 2: 1})
    with pytest.warns(imgpack.ImgpackWarning, match="not applied again"):
        assert imgpack.edit(pack, class_map={1: 2, 2: 1}).shards == []
    assert all_of(imgpack.open(pack)) == all_of(imgpack.open(shaped, class_map={1: 2, 2: 1}))


@pytest.mark.parametrize("is_given_again", [False, True])
def test_an_append_follows_the_maps_of_the_pack_and_its_edits(tmp_path, is_given_again):
    source, pack = write_photos(tmp_path / "source", {"cat": 1, "dog": 1, "owl": 1, "rat": 1}), tmp_path / "pack"
    imgpack.pack(source, pack, class_map={"cat": None})
    imgpack.edit(pack, class_map={"dog": "pet", "rat": "pet"})
    write_photos(tmp_path / "more", {"cat": 1, "rat": 1}, seed=9)
    for name in ("cat", "rat"):
        (tmp_path / f"more/{name}/000.jpg").rename(source / name / f"new-{name}.jpg")
    imgpack.pack(source, pack, append=True, class_map={"cat": None} if is_given_again else None)
    assert sorted(contents(imgpack.open(pack))) == contents(imgpack.open(source, class_map=OF_LABELS))
    assert "are sound" in cli("verify", pack, "--source", source)


@pytest.mark.slow
def test_an_append_never_mixes_mapped_and_unmapped_fields(tmp_path):
    source, pack = tmp_path / "source/images", tmp_path / "pack"
    imgpack.pack(source, pack, **shapes.write(tmp_path / "source", 3))
    imgpack.edit(pack, class_map=OF_FIELDS)
    options = shapes.write(tmp_path / "source", 5)
    with pytest.raises(imgpack.ImgpackError, match="annotated anew"):
        imgpack.pack(source, pack, append=True, class_map=OF_FIELDS | {3: 0}, **options)
    imgpack.pack(source, pack, append=True, **options)
    assert all_of(imgpack.open(pack)) == all_of(imgpack.open(source, class_map=OF_FIELDS, **options))


def test_a_list_of_keys_to_drop_may_have_one_that_starts_with_a_space(tmp_path):
    source = write_photos(tmp_path / "source", {" cat": 1, "cat": 1, "dog": 1})
    imgpack.pack(source, tmp_path / "pack", classes=[" cat", "cat", "dog"])
    (tmp_path / "drop.txt").write_text(" cat/000.jpg\r\n  dog/000.jpg \n")
    assert imgpack.edit(tmp_path / "pack", drop=tmp_path / "drop.txt").dropped == [" cat/000.jpg", "dog/000.jpg"]


@pytest.mark.slow
def test_a_shrunk_pack_takes_appends_after_each_edit(tmp_path):
    source, pack = tmp_path / "source/images", tmp_path / "pack"
    imgpack.pack(source, pack, max_side=40, **shapes.write(tmp_path / "source", 2))
    for count, class_map in ((3, {"red": None, 1: None}), (4, {"blue": "green", 3: 2})):
        imgpack.edit(pack, class_map=class_map)
        options = shapes.write(tmp_path / "source", count)
        with pytest.raises(imgpack.ImgpackError, match="nothing was appended"):
            imgpack.pack(source, pack, append=True, class_map={9: 8}, **options)
        imgpack.pack(source, pack, append=True, **options)
    imgpack.pack(source, tmp_path / "whole", max_side=40, class_map=OF_FIELDS, **options)
    assert shapes.fields_of(imgpack.open(pack)) == shapes.fields_of(imgpack.open(tmp_path / "whole"))


def test_an_append_applies_the_map_of_an_edit_after_the_class_list(tmp_path):
    source, pack = write_photos(tmp_path / "source", {"cat": 1, "dog": 1, "owl": 1}), tmp_path / "pack"
    imgpack.pack(source, pack, classes=["owl", "dog", "cat"])
    imgpack.edit(pack, class_map={0: 1})
    shutil.copy(source / "cat/000.jpg", source / "owl/new.jpg")
    imgpack.pack(source, pack, append=True, classes=["owl", "dog", "cat"])
    assert imgpack.open(pack).labels.tolist() == [2, 1, 1, 1]
