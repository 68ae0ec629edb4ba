"""Several sources read, or packed, as one."""

import pickle
import shutil

import numpy as np
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning, augment
from imgpack.dataset import view_of
from imgpack.loader.order import block_order
from tests.support import cli, contents, write_files, write_photos
from tests.support.servers import HttpServer


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    """Shares the class "dog" with `photos`, under another number, and no key."""
    folder = write_photos(tmp_path_factory.mktemp("more"), {"ant": 3, "bee": 2, "dog": 4}, seed=100)
    for path in list(folder.rglob("*.jpg")):
        path.rename(path.with_stem(f"more-{path.stem}"))
    return folder


def named(*datasets):
    return [(sample.key, dataset.classes[sample.label], sample.data) for dataset in datasets for sample in dataset]


def loaded(dataset, **options):
    loader = imgpack.Loader(dataset, 7, augment.evaluation(32, dtype="uint8"), output="numpy", threads=2, **options)
    batches = [zip(batch.keys, batch.labels, batch.images, strict=True) for batch in loader]
    return [(key, dataset.classes[label], image.tobytes()) for batch in batches for key, label, image in batch]


def with_table(folder, table, **options):
    write_files(folder, {f"{folder.name}1.jpg": None, f"{folder.name}2.jpg": None})
    (folder / "t.csv").write_text(table.replace("#", folder.name))
    return imgpack.open(folder, labels=folder / "t.csv", **options)


@pytest.mark.slow
def test_classes_match_by_name_and_the_first_source_keeps_its_numbers(packs, more, format, tmp_path):
    joined, parts = imgpack.open([packs[format], more]), [imgpack.open(packs[format]), imgpack.open(more)]
    assert joined.classes == ["cat", "dog", "owl", "ant", "bee"]
    assert named(joined) == named(pickle.loads(pickle.dumps(joined))) == named(*parts)
    assert joined.read([30, 2, 34, 2]) == [joined[30], joined[2], joined[-1], joined[2]]
    assert len(joined.filter(classes=["dog"])) == 14
    cli("pack", packs[format], more, tmp_path / "both", "--format", format)
    packed = imgpack.open(tmp_path / "both")
    assert contents(packed) == contents(joined) and packed.classes == joined.classes


def test_subsets_joins_and_urls_can_be_joined(packs, more):
    some, none = imgpack.open(packs["hdf5"]).subset([20, 3]), imgpack.open(more).subset([])
    with HttpServer(more) as server:
        joined = imgpack.open([none, imgpack.open([some, server.url])], classes="owl,dog,cat,bee,ant")
        assert named(joined) == named(some, imgpack.open(more)) and joined[0].label == 0
        assert loaded(joined) == loaded(some) + loaded(imgpack.open(more))
    with pytest.raises(ImgpackError, match="Expected a path"):
        imgpack.open([])


def test_a_join_of_packs_keeps_facts_seek_records_and_disk_order(packs, more, tmp_path):
    imgpack.pack(more, tmp_path / "more", "parquet")
    parts = [imgpack.open(packs["webdataset"]), imgpack.open(tmp_path / "more")]
    joined, rows = imgpack.open(parts), np.arange(35)
    assert loaded(joined) == loaded(parts[0]) + loaded(parts[1])
    own = [(view_of(part).source, np.arange(len(part))) for part in parts]
    assert (view_of(joined).source.facts(rows) == np.concatenate([source.facts(at) for source, at in own])).all()
    records = view_of(joined).source.seek_records(rows)
    assert all(records) and records == [record for source, at in own for record in source.seek_records(at)]
    first, second = (source.disk_order(at) for source, at in own)
    assert rows[::-1][view_of(joined).source.disk_order(rows[::-1])].tolist() == [*first, *(second + 26)]
    assert sorted(block_order(view_of(joined), 1)) == rows.tolist()


def test_raw_pixels_join_a_folder(photos, more, tmp_path):
    imgpack.pack(photos, tmp_path / "raw", "beton", encode="pixels")
    imgpack.pack(more, tmp_path / "pack")
    for other in (more, tmp_path / "pack"):
        joined, parts = imgpack.open([tmp_path / "raw", other]), [imgpack.open(tmp_path / "raw"), imgpack.open(other)]
        assert named(joined) == named(*parts)
        assert loaded(joined) == loaded(parts[0]) + loaded(parts[1])


def test_checksums_hold_beside_a_source_that_has_none(packs, more, tmp_path):
    pack = shutil.copytree(packs["lmdb"], tmp_path / "pack")
    victim, data = imgpack.open(pack)[4], (pack / "data.mdb").read_bytes()
    (pack / "data.mdb").write_bytes(data.replace(victim.data, victim.data[::-1]))
    with pytest.raises(DamagedError, match=f"data.mdb: sample '{victim.key}' fails its checksum"):
        imgpack.open([more, pack])[9 + 4]


def test_equal_keys_are_all_kept_and_told_apart(tmp_path):
    a = write_photos(tmp_path / "a", {"cat": 2})
    b = write_files(write_photos(tmp_path / "b", {"cat": 1}, seed=9), {"cat/000~2.jpg": None})
    with pytest.warns(ImgpackWarning, match="3 keys are also in an earlier source.* 2 agree in size"):
        joined = imgpack.open([a, b, a])
    keys = ["cat/000.jpg", "cat/001.jpg", "cat/000~3.jpg", "cat/000~2.jpg", "cat/000~4.jpg", "cat/001~3.jpg"]
    assert [sample.key for sample in pickle.loads(pickle.dumps(joined))] == keys
    assert [sample.data for sample in joined] == [sample.data for part in (a, b, a) for sample in imgpack.open(part)]


def test_one_table_labels_sources_with_equal_keys(tmp_path):
    a, b = (write_files(tmp_path / name, {"1.jpg": None}) for name in "ab")
    (tmp_path / "t.csv").write_text("path,label,by\nb/1.jpg,cat,Bo\na/1.jpg,dog,Al\n")
    with pytest.warns(ImgpackWarning, match="keys"):
        joined = imgpack.open([a, b], labels=tmp_path / "t.csv")
    assert [(joined.classes[s.label], s.extras) for s in joined] == [("dog", {"by": "Al"}), ("cat", {"by": "Bo"})]


def test_unlike_labels_are_refused(photos, tmp_path):
    unlabelled = write_files(tmp_path / "flat", {"1.jpg": None})
    scores = with_table(tmp_path / "s", "id,label\n#1,0.5\n#2,1.5\n")
    tags = with_table(tmp_path / "t", "id,cat,dog\n#1,1,1\n#2,0,1\n")
    for other, kind in ((unlabelled, "no labels"), (scores, "one number"), (tags, "several label columns")):
        with pytest.raises(ImgpackError, match=f"it has {kind}.* but .* has one class for each image"):
            imgpack.open([photos, other])
    assert imgpack.open([scores, with_table(tmp_path / "u", "id,label\n#1,2.5\n#2,3\n")]).labels[1:3].sum() == 4
    assert imgpack.open([unlabelled, write_files(tmp_path / "flat2", {"2.jpg": None})]).labels is None


def test_label_columns_match_by_name_and_a_missing_one_is_not_made_up(tmp_path):
    a = with_table(tmp_path / "a", "id,cat,dog\n#1,1,1\n#2,0,1\n")
    b = with_table(tmp_path / "b", "id,dog,cat\n#1,1,1\n#2,0,1\n")
    c = with_table(tmp_path / "c", "id,dog,owl\n#1,1,1\n#2,0,1\n")
    assert imgpack.open([a, b]).labels.tolist() == [[1, 1], [0, 1], [1, 1], [1, 0]]
    with pytest.raises(ImgpackError, match="lacks the label column 'owl'"):
        imgpack.open([a, c])
    assert imgpack.open([a, c], classes="cat,dog,owl").labels.tolist() == [[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]]


def test_numbered_classes_keep_their_values_and_need_names_to_join_named_ones(photos, tmp_path):
    a, b = with_table(tmp_path / "a", "id,label\n#1,2\n#2,0\n"), with_table(tmp_path / "b", "id,label\n#1,11\n#2,2\n")
    assert imgpack.open([a, b]).labels.tolist() == [2, 0, 11, 2]
    with pytest.raises(ImgpackError, match="its classes have only numbers"):
        imgpack.open([photos, a])
    assert [name for _, name, _ in named(imgpack.open([a, photos], classes="cat,dog,owl"))[:2]] == ["owl", "cat"]


def test_splits_join_their_namesakes_under_one_class_map(photos, tmp_path):
    a = write_files(tmp_path / "a", dict.fromkeys(["train/dog/1.jpg", "train/owl/2.jpg", "val/dog/3.jpg"]))
    b = write_files(tmp_path / "b", dict.fromkeys(["train/cat/4.jpg", "train/dog/5.jpg", "test/6.jpg"]))
    imgpack.pack([a, b], tmp_path / "both")
    train, val, test = (imgpack.open(tmp_path / "both" / name) for name in ("train", "val", "test"))
    assert train.classes == val.classes == ["dog", "owl", "cat"]
    assert (train.labels.tolist(), val.labels.tolist(), test.labels) == ([0, 1, 2, 0], [0], None)
    assert "Join one split's folder at a time" in cli("pack", a, photos, tmp_path / "mixed", status=1)
