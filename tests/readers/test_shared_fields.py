"""Joins of sources with different fields, and `drop_fields`."""

import json

import pytest

import imgpack
from tests.support import annotated, cli, shapes


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    root = tmp_path_factory.mktemp("rich")
    return root / "images", shapes.write(root, 4)


@pytest.fixture
def voc(tmp_path):
    xml = annotated.VOC.replace("</name>", "</name><difficult>1</difficult>")
    annotated.write(tmp_path, annotated.each("images/{}.jpg", annotated.IMAGE) | annotated.each("xml/{}.xml", xml))
    annotated.write(tmp_path, annotated.each("texts/{}.txt", "two animals"))
    return imgpack.open(tmp_path / "images", annotations=tmp_path / "xml", captions=tmp_path / "texts")


def only(dataset, names):
    return [(key, {name: fields[name] for name in names}) for key, fields in shapes.fields_of(dataset)]


def test_a_join_has_the_shared_fields_and_names_the_rest(rich, voc, tmp_path):
    first = imgpack.open(rich[0], **rich[1])
    with pytest.warns(imgpack.ImgpackWarning) as caught:
        joined = imgpack.open([first, voc])
    said = [str(each.message) for each in caught]
    assert len(said) == 2 and "difficult" in said[1]
    assert all(name in said[0] for name in ("keypoints", "masks", "iscrowd", "depth", "pair"))
    imgpack.pack(joined, tmp_path / "pack")
    for dataset in (joined, imgpack.open(tmp_path / "pack")):
        assert list(dataset.fields) == ["boxes", "labels", "caption"]
        assert only(dataset, ["boxes", "caption"]) == [
            *only(first, ["boxes", "caption"]),
            *only(voc, ["boxes", "caption"]),
        ]
        assert annotated.objects_of(dataset, 4) == (annotated.BOXES, annotated.NAMES)


def test_a_join_says_that_crowds_become_single_objects(rich, voc, tmp_path):
    given = json.loads(rich[1]["annotations"].read_text())
    for at, each in enumerate(given["annotations"]):
        each["iscrowd"] = int(at < 2)
    (tmp_path / "crowded.json").write_text(json.dumps(given))
    with pytest.warns(imgpack.ImgpackWarning) as caught:
        imgpack.open([imgpack.open(rich[0], annotations=tmp_path / "crowded.json"), voc])
    assert "Its 2 crowds will then be trained on" in str(caught[0].message)


def test_the_remedy_of_the_warning_silences_it(rich, voc, recwarn):
    first = imgpack.open(rich[0], **rich[1])
    imgpack.open([first, voc])
    names = [str(each.message).rpartition("--drop-fields ")[2].rstrip(".") for each in recwarn]
    recwarn.clear()
    assert list(imgpack.open([first, voc], drop_fields=",".join(names)).fields) == ["boxes", "labels", "caption"]
    assert len(recwarn) == 0


def test_objects_are_left_out_beside_a_source_with_none(rich, voc):
    with pytest.warns(imgpack.ImgpackWarning, match="boxes, labels, difficult are left out"):
        joined = imgpack.open([voc, imgpack.open(rich[0], captions=rich[1]["captions"])])
    assert list(joined.fields) == ["caption"] and joined.classes == []


def test_splits_with_objects_all_get_the_same_fields(rich, tmp_path):
    imgpack.pack(rich[0], tmp_path / "a", **rich[1], split=(0.5, 0.5))
    other = shapes.write(tmp_path / "more", 2, first=10)
    imgpack.pack(tmp_path / "more/images", tmp_path / "b/train", **other, drop_fields="keypoints")
    with pytest.warns(imgpack.ImgpackWarning, match="keypoints are left out"):
        imgpack.pack([tmp_path / "a", tmp_path / "b"], tmp_path / "joined")
    train, val = (list(imgpack.open(tmp_path / "joined" / split).fields) for split in ("train", "val"))
    assert train == val and "masks" in val and "keypoints" not in val


def test_other_keypoints_are_refused_until_they_are_dropped(rich, tmp_path):
    other = tmp_path / "other.json"
    other.write_text(json.dumps(json.loads(rich[1]["annotations"].read_text())).replace("nose", "tail"))
    both = [
        imgpack.open(rich[0], annotations=path).subset([at]) for at, path in enumerate((rich[1]["annotations"], other))
    ]
    with pytest.raises(imgpack.ImgpackError, match=r"other keypoints.*--drop-fields"):
        imgpack.open(both)
    assert "masks" in imgpack.open(both, drop_fields=["keypoints"]).fields


@pytest.mark.parametrize("dropped", [["keypoints", "area"], ["masks"], ["depth", "pair", "caption"]])
def test_only_the_named_fields_are_dropped(rich, dropped):
    whole, less = imgpack.open(rich[0], **rich[1]), imgpack.open(rich[0], **rich[1], drop_fields=dropped)
    assert shapes.fields_of(less) == only(whole, [name for name in whole.fields if name not in dropped])


def test_objects_go_with_their_boxes_and_a_wrong_name_is_named(rich):
    assert list(imgpack.open(rich[0], **rich[1], drop_fields="objects").fields) == ["mask", "depth", "pair", "caption"]
    with pytest.warns(imgpack.ImgpackWarning, match="no field 'keypoint'.*'keypoints'"):
        imgpack.open(rich[0], **rich[1], drop_fields="keypoint")
    for wrong in ("labels", 3):
        with pytest.raises(imgpack.ImgpackError, match=r"drop.fields"):
            imgpack.open(rich[0], **rich[1], drop_fields=wrong)


def test_an_append_drops_what_the_pack_dropped(tmp_path):
    coco = shapes.write(tmp_path, 2)["annotations"]
    cli("pack", tmp_path / "images", tmp_path / "pack", "--annotations", coco, "--drop-fields", "keypoints,masks")
    shapes.write(tmp_path, 3)
    assert imgpack.pack(tmp_path / "images", tmp_path / "pack", annotations=coco, append=True).count == 1
    cli("verify", tmp_path / "pack", "--source", tmp_path / "images", "--annotations", coco)
    assert {"keypoints", "masks"}.isdisjoint(imgpack.open(tmp_path / "pack").fields)
