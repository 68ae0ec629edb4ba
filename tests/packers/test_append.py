import json
import pickle
import shutil
import tarfile

import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.errors import OptionError
from tests.support import cli, contents, encoded, files_of, picture, write_files


def add(root, *keys):
    """Files whose contents follow from their keys."""
    return write_files(root, {key: encoded(picture(list(key.encode()), 40, 30)) for key in keys})


def named(dataset):
    return sorted((sample.key, dataset.classes[sample.label], sample.data) for sample in dataset)


@pytest.fixture
def source(tmp_path):
    return add(tmp_path / "source", *(f"{name}/{i}.jpg" for name in ("cat", "dog") for i in range(5)))


@pytest.mark.slow
def test_append_adds_files_and_classes_and_changes_nothing_that_was_there(source, tmp_path, format):
    out = tmp_path / "out"
    imgpack.pack(source, out, format)
    reader, files = imgpack.open(out), files_of(out)
    pickled, before = pickle.dumps(reader), contents(imgpack.open(out))
    for keys in (["ant/0.jpg", "cat/00.jpg"], ["bee/0.jpg"]):
        summary = imgpack.pack(add(source, *keys), out, append=True)
    grown = imgpack.open(out)
    assert (summary.format, summary.count, summary.earlier) == (format, 1, 12)
    assert grown.classes == ["cat", "dog", "ant", "bee"]
    assert contents(grown)[:10] == before == contents(reader) == contents(pickle.loads(pickled))
    assert named(grown) == named(imgpack.open(source))
    assert all(files_of(out)[name] == data for name, data in files.items() if not name.endswith(".json"))
    cli("verify", out, "--source", source)


def test_appending_nothing_changes_nothing_and_appending_to_nothing_packs(source, tmp_path):
    cli("pack", source, tmp_path / "out", "--append")
    files = files_of(tmp_path / "out")
    assert "Packed 0 images" in cli("pack", source, tmp_path / "out", "--append")
    assert files_of(tmp_path / "out") == files


def test_append_uses_the_packs_own_options(source, tmp_path):
    options = ["--format", "tfrecord", "--max-side", 20, "--no-shuffle", "--rewrite-unusual"]
    cli("pack", source, tmp_path / "out", *options)
    cli("pack", add(source, "cat/9.jpg"), tmp_path / "out", "--append")
    assert imgpack.open(tmp_path / "out")[10].decode().shape == (15, 20, 3)
    cli("pack", source, tmp_path / "out", "--append", *options)
    for conflict in (["--format", "webdataset"], ["--max-side", 30], ["--shuffle"]):
        assert "own options" in cli("pack", source, tmp_path / "out", "--append", *conflict, status=2)
    with pytest.raises(OptionError, match="exclude each other"):
        imgpack.pack(source, tmp_path / "out", append=True, overwrite=True)


def test_changed_moved_and_deleted_files_stop_it_with_a_list(source, tmp_path):
    imgpack.pack(source, tmp_path / "out")
    files, data = files_of(tmp_path / "out"), bytearray((source / "dog/1.jpg").read_bytes())
    data[15] ^= 1
    (source / "dog/1.jpg").write_bytes(data)
    (source / "cat/0.jpg").rename(source / "dog/moved.jpg")
    (source / "cat/3.jpg").unlink()
    output = cli("pack", source, tmp_path / "out", "--append", status=1)
    assert "3 of its samples: cat/0.jpg (moved or deleted), cat/3.jpg (moved or deleted), dog/1.jpg (changed)" in output
    assert files_of(tmp_path / "out") == files


@pytest.mark.parametrize("first", ["2", "2.5", "cat"])
def test_a_label_table_may_grow_but_not_change(tmp_path, first):
    source, table = add(tmp_path / "source", "a.jpg"), tmp_path / "labels.csv"
    table.write_text(f"file,label,note\na.jpg,{first},x\n")
    imgpack.pack(source, tmp_path / "out", labels=table)
    second = {"2": "7", "2.5": "0.5", "cat": "ant"}[first]
    add(source, "b.jpg")
    for row in (f"{second},x", f"{first},y"):
        table.write_text(f"file,label,note\nb.jpg,{second},z\na.jpg,{row}\n")
        with pytest.raises(ImgpackError, match=r"a\.jpg \(labelled anew\)"):
            imgpack.pack(source, tmp_path / "out", labels=table, append=True)
    with pytest.raises(ImgpackError, match="Give the --labels"):
        imgpack.pack(source, tmp_path / "out", append=True)
    table.write_text(f"file,label,note\nb.jpg,{second},z\na.jpg,{first},x\n")
    imgpack.pack(source, tmp_path / "out", labels=table, append=True)
    grown = imgpack.open(tmp_path / "out")
    assert grown.labels.tolist() == {"2": [2, 7], "2.5": [2.5, 0.5], "cat": [0, 1]}[first]
    assert [sample.extras for sample in grown] == [{"note": "x"}, {"note": "z"}]


def test_several_labels_each_can_gain_samples_but_no_column(tmp_path):
    source, table = add(tmp_path / "source", "a.jpg"), tmp_path / "labels.csv"
    options = {"labels": table, "label_separator": ";", "append": True}
    for text, key in (("a.jpg,x;y\n", "b.jpg"), ("a.jpg,x;y\nb.jpg,y\n", "c.jpg")):
        table.write_text("file,label\n" + text)
        imgpack.pack(source, tmp_path / "out", **options)
        add(source, key)
    assert imgpack.open(tmp_path / "out").labels.tolist() == [[1, 1], [0, 1]]
    table.write_text("file,label\na.jpg,x;y\nb.jpg,y\nc.jpg,w\n")
    with pytest.raises(ImgpackError, match="2 columns"):
        imgpack.pack(source, tmp_path / "out", **options)


def test_numeric_classes_keep_their_values(tmp_path):
    source = add(tmp_path / "source", "0/a.jpg", "3/a.jpg")
    imgpack.pack(source, tmp_path / "out", numeric_classes=True)
    imgpack.pack(add(source, "10/a.jpg", "02/a.jpg"), tmp_path / "out", append=True)
    assert all(sample.label == int(sample.key.split("/")[0]) for sample in imgpack.open(tmp_path / "out"))
    assert len(imgpack.open(tmp_path / "out")) == 4


def test_with_split_no_sample_changes_side(source, tmp_path):
    out = tmp_path / "out"
    imgpack.pack(source, out, split="0.8,0.2")
    before = {side: contents(imgpack.open(out / side)) for side in ("train", "val")}
    add(source, *(f"{name}/new{i}.jpg" for name in ("ant", "cat") for i in range(5)))
    with pytest.raises(ImgpackError, match="one of the splits that --split made"):
        imgpack.pack(source, out / "train", append=True)
    imgpack.pack(source, out, append=True)
    train, val = imgpack.open(out / "train"), imgpack.open(out / "val")
    assert (len(train), len(val)) == (16, 4) and train.classes == val.classes == ["cat", "dog", "ant"]
    assert contents(train)[:8] == before["train"] and contents(val)[:2] == before["val"]
    assert sorted(named(train) + named(val)) == named(imgpack.open(source))
    (source / before["val"][0][0]).unlink()
    with pytest.raises(ImgpackError, match=f"val/{before['val'][0][0]}"):
        imgpack.pack(source, out, append=True)


@pytest.mark.filterwarnings("ignore:.*no images in")
@pytest.mark.filterwarnings("ignore:.*classes that train lacks")
def test_split_folders_keep_one_class_map_and_may_gain_a_split(tmp_path):
    source, out = add(tmp_path / "source", "train/cat/0.jpg", "train/dog/0.jpg", "val/dog/1.jpg"), tmp_path / "out"
    imgpack.pack(source, out, "lmdb")
    imgpack.pack(add(source, "train/ant/0.jpg", "test/dog/2.jpg"), out, append=True)
    found = {split: imgpack.open(out / split) for split in ("train", "val", "test")}
    assert all(dataset.classes == ["cat", "dog", "ant"] for dataset in found.values())
    assert [dataset.labels.tolist() for dataset in found.values()] == [[0, 1, 2], [1], [1]]
    (source / "train/dog/0.jpg").rename(source / "val/dog/0.jpg")
    with pytest.raises(ImgpackError, match=r"train/dog/0\.jpg \(moved"):
        imgpack.pack(source, out, append=True)
    shutil.rmtree(source / "test")
    for origin in (source, source / "train"):
        with pytest.raises(ImgpackError, match="splits"):
            imgpack.pack(origin, out, append=True)


def test_rejected_files_are_tried_again_and_positions_keep_rising(source, tmp_path):
    out, bad = tmp_path / "out", [f"cat/bad{i}.jpg" for i in range(12)]
    with pytest.warns(ImgpackWarning, match="12 left out"):
        imgpack.pack(write_files(source, dict.fromkeys(bad, b"no image")), out, on_error="skip")
    with pytest.warns(ImgpackWarning, match="11 left out"):
        imgpack.pack(add(source, bad[0]), out, append=True)
    imgpack.pack(add(source, *bad), out, append=True)
    assert not (out / "rejected.csv").exists()
    positions = {}
    for shard in json.loads((out / "wids.json").read_text())["shardlist"]:
        with tarfile.open(out / shard["url"]) as tar:
            metas = [json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json")]
        positions |= {meta["position"]: meta["key"] for meta in metas}
    assert [positions[position] for position in sorted(positions)] == [sample.key for sample in imgpack.open(out)]
    assert len(positions) == 22


def test_repeated_keys_are_neither_lost_nor_doubled(source, tmp_path):
    dataset = imgpack.open(source)
    imgpack.pack(dataset.subset([0, 0, 1]), tmp_path / "out")
    assert imgpack.pack(dataset.subset([0, 0, 1, 0]), tmp_path / "out", append=True).count == 1


def test_a_dry_run_counts_only_what_is_new(source, tmp_path):
    imgpack.pack(source, tmp_path / "out")
    files = files_of(tmp_path / "out")
    assert imgpack.pack(add(source, "cat/9.jpg"), tmp_path / "out", append=True, dry_run=True).count == 1
    assert files_of(tmp_path / "out") == files
