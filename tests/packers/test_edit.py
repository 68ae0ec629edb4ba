"""`imgpack edit`."""

import itertools
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.dataset import view_of
from tests.packers.test_faults import signalled_when
from tests.support import ROOT, cli, contents, encoded, files_of, picture, write_files

sys.path.append(str(ROOT / "scripts/benchmarks"))
import faults

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def table(folder, text, name="table.csv"):
    (folder / name).write_text(text)
    return folder / name


def named(pack):
    dataset = imgpack.open(pack)
    return {sample.key: (dataset.classes[sample.label], sample.extras, sample.data) for sample in dataset}


def check_rebuilds(pack):
    """The data files alone say the same as the index."""
    before = files_of(pack)
    for path in pack.glob("index-*.arrow"):
        path.unlink()
    cli("index", pack)
    assert files_of(pack) == before
    cli("verify", pack)


@pytest.mark.slow
def test_all_three_changes_in_every_format(photos, tmp_path, format, monkeypatch):
    pack = tmp_path / "pack"
    imgpack.pack(photos, pack, format, shard_size="60kB")
    expected, before = named(pack), files_of(pack)
    changes = {
        "relabel": table(tmp_path, "file,label\ncat/001.jpg,owl\ndog/002.jpg,dog\n"),
        "add_columns": table(tmp_path, "file,site\nowl/000.jpg,north\n", "sites.csv"),
        "drop": table(tmp_path, "\ufeffdog/004.jpg\r\n\r\n", "drop.txt"),
    }
    planned = imgpack.edit(pack, dry_run=True, **changes)
    assert files_of(pack) == before
    with monkeypatch.context() as patch:
        patch.setattr("imgpack.packers.pictures.examine", None)
        patch.setattr(Image.Image, "load", None)
        assert imgpack.edit(pack, **changes) == planned
    assert (planned.relabelled, planned.dropped) == ([("cat/001.jpg", "0: cat", "2: owl")], ["dog/004.jpg"])
    del expected["dog/004.jpg"]
    expected["cat/001.jpg"] = ("owl", *expected["cat/001.jpg"][1:])
    expected["owl/000.jpg"] = ("owl", {"site": "north"}, expected["owl/000.jpg"][2])
    assert list(named(pack).items()) == list(expected.items())
    shards = view_of(imgpack.open(pack)).source.manifest.data_files
    assert [name for name in shards if files_of(pack)[name] != before[name]] == planned.shards
    assert len(planned.shards) <= 3 < len(shards) and view_of(imgpack.open(pack)).values("seek_size").all()
    check_rebuilds(pack)


@pytest.mark.slow
def test_new_classes_come_last_and_emptied_shards_go(photos, tmp_path, format):
    pack = tmp_path / "pack"
    imgpack.pack(photos, pack, format, shard_size="60kB", shuffle=False)
    first = [key for key in named(pack) if key.startswith("cat/")]
    summary = imgpack.edit(pack, drop=first, relabel=table(tmp_path, "owl/000.jpg ant\n", "labels.txt"))
    dataset = imgpack.open(pack)
    assert (dataset.classes, summary.new_classes) == (["cat", "dog", "owl", "ant"], ["ant"])
    assert dataset.labels.tolist() == [1] * 10 + [3] + [2] * 6
    check_rebuilds(pack)


@pytest.mark.slow
def test_fields_and_rewritten_pictures_survive(shaped, tmp_path, format):
    pack = tmp_path / "pack"
    imgpack.pack(shaped, pack, format, encode="pixels" if format == "beton" else "jpeg")

    def everything(dataset):
        return [(x.key, x.data, {name: np.asarray(y).tobytes() for name, y in x.fields.items()}) for x in dataset]

    before = everything(imgpack.open(pack))
    imgpack.edit(pack, drop=[key for key, *_ in before[::2]])
    assert everything(imgpack.open(pack)) == before[1::2]
    check_rebuilds(pack)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packed", "edit", "labels", "classes"),
    [
        ("label\n{},ant\n{},bee\n{},bee", "label\n{},1", [1, 1, 1], ["ant", "bee"]),
        ("label\n{},0\n{},1\n{},2", "label\n{},4", [4, 1, 2], list("01234")),
        ("age\n{},0.5\n{},1.5\n{},2.5", "age\n{},3", [3, 1.5, 2.5], []),
        ("labels\n{},a;b\n{},b\n{},a", "labels\n{},c", [[0, 0, 1], [0, 1, 0], [1, 0, 0]], list("abc")),
        ("labels\n{},a;b\n{},b\n{},c", "labels\n{},c;b", [[0, 1, 1], [0, 1, 0], [0, 0, 1]], list("abc")),
    ],
)
def test_each_kind_of_label(tmp_path, packed, edit, labels, classes):
    keys, pack = ["x.jpg", "y.jpg", "z.jpg"], tmp_path / "pack"
    source = write_files(tmp_path / "source", dict.fromkeys(keys))
    options = {"label_separator": ";"} if ";" in packed else {}
    imgpack.pack(source, pack, labels=table(tmp_path, "file," + packed.format(*keys)), **options)
    imgpack.edit(pack, relabel=table(tmp_path, "file," + edit.format(*keys)), **options)
    assert (imgpack.open(pack).labels.tolist(), imgpack.open(pack).classes) == (labels, classes)
    check_rebuilds(pack)


def test_classes_with_digits_for_names_are_never_taken_for_places(tmp_path):
    source = write_files(tmp_path / "source", {f"{name}/{i}.jpg": None for name in ("001", "10", "2") for i in (0, 1)})
    with pytest.warns(ImgpackWarning):
        imgpack.pack(source, pack := tmp_path / "pack", class_depth=1)
    with pytest.raises(ImgpackError, match="'1' would be a new class beside '001'"):
        imgpack.edit(pack, relabel=table(tmp_path, "file,label\n2/0.jpg,1\n"))
    imgpack.edit(pack, relabel=table(tmp_path, "file,label\n001/0.jpg,0\n001/1.jpg,2\n"))
    imgpack.edit(pack, relabel=table(tmp_path, "file,label\n10/0.jpg,2\n"), label_type="class")
    imgpack.edit(pack, relabel=table(tmp_path, "file,label\n2/0.jpg,0\n"), label_type="class")
    assert [name for name, *_ in named(pack).values()] == ["0", "2", "2", "10", "001", "2"]


@pytest.mark.parametrize("split", [None, "0.5,0.5"])
def test_an_append_does_not_bring_back_what_was_dropped(photos, tmp_path, split):
    source, pack = shutil.copytree(photos, tmp_path / "source"), tmp_path / "pack"
    imgpack.pack(source, pack, split=split)
    imgpack.edit(pack, drop=["cat/000.jpg", "dog/001.jpg"])
    write_files(source, {"owl/new.jpg": encoded(picture(99, 50, 50))})
    summary = imgpack.pack(source, pack, append=True)
    assert (summary.count, summary.skipped) == (1, {"images that `imgpack edit` dropped": 2})


def test_splits_are_edited_together_if_they_share_classes_and_else_apart(photos, tmp_path):
    fixes = table(tmp_path, "file,label\ncat/001.jpg,ant\n")
    imgpack.pack(photos, tmp_path / "one", split="0.5,0.5")
    with pytest.raises(ImgpackError, match="shares its classes"):
        imgpack.edit(tmp_path / "one/train", relabel=fixes)
    imgpack.pack(photos, tmp_path / "two/train")
    imgpack.pack(photos, tmp_path / "two/val", classes=["owl", "dog", "cat"])
    with pytest.raises(ImgpackError, match="Edit each by itself"):
        imgpack.edit(tmp_path / "two", relabel=fixes)
    assert imgpack.edit(tmp_path / "two/val", relabel=fixes).new_classes == ["ant"]


def test_doubts_are_named_and_change_nothing(packs, photos, tmp_path):
    pack = shutil.copytree(packs["webdataset"], tmp_path / "pack")
    wrong = {
        "different labels": {"relabel": table(tmp_path, "file,label\ncat/001.jpg,owl\ncat/001.jpg,dog\n", "a.csv")},
        "past the 3": {"relabel": table(tmp_path, "file,label\ncat/001.jpg,7\n", "b.csv")},
        "'new_label' could": {"relabel": table(tmp_path, "file,label,new_label\ncat/001.jpg,cat,dog\n", "c.csv")},
        "not in the pack": {"drop": ["cat/nothing.jpg"]},
        "no sample would be left": {"drop": list(named(pack))},
        "nothing to change": {},
    }
    for message, changes in wrong.items():
        with pytest.raises(ImgpackError, match=message):
            imgpack.edit(pack, **changes)
        assert files_of(pack) == files_of(packs["webdataset"])
    before = files_of(photos)
    assert "no pack" in cli("edit", photos, "--drop", tmp_path / "a.csv", status=1) and files_of(photos) == before
    with pytest.warns(ImgpackWarning, match="gone.jpg"):
        assert imgpack.edit(pack, drop=["cat/000.jpg", "gone.jpg"]).count == 25


def test_a_damaged_sample_stops_an_edit_unless_it_is_dropped(photos, tmp_path):
    imgpack.pack(photos, pack := tmp_path / "pack")
    shard = pack / "shard-00000.tar"
    shard.write_bytes(shard.read_bytes().replace((sound := imgpack.open(pack)[0].data)[900:932], bytes(32)))
    with pytest.raises(imgpack.DamagedError, match=r"cat/000\.jpg"):
        imgpack.edit(pack, drop=["dog/000.jpg"])
    imgpack.edit(pack, drop=["cat/000.jpg"])
    assert len(named(pack)) == 25 and sound not in shard.read_bytes()


def test_the_command_edits_all_splits_and_lists_the_changes(photos, tmp_path):
    imgpack.pack(photos, pack := tmp_path / "pack", split="0.7,0.3")
    train, val = (next(iter(named(pack / split))) for split in ("train", "val"))
    changes = (
        "--relabel",
        table(tmp_path, f"file,label\n{val},bat\n"),
        "--drop",
        table(tmp_path, f"train/{train}", "d.txt"),
    )
    printed = cli("edit", pack, *changes, "--dry-run")
    assert (
        f"val/{val}: 0: cat -> 3: bat" in printed and f"train/{train}" in printed and "Nothing was written" in printed
    )
    assert "25 images" in cli("edit", pack, *changes) and "Nothing changes" in cli("edit", pack, *changes[:2])
    assert named(pack / "val")[val][0] == imgpack.open(pack / "train").classes[3] == "bat" and train not in named(
        pack / "train"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("format", "split"), [("webdataset", None), ("lmdb", "0.5,0.5")])
def test_a_kill_at_any_step_leaves_the_old_pack_or_the_new(tmp_path, format, split):
    source = write_files(tmp_path / "source", {f"{name}/{i}.jpg": None for name in ("cat", "dog") for i in range(4)})
    imgpack.pack(source, tmp_path / "old", format, split=split, shard_size="6kB")
    changes = {
        "drop": ["cat/0.jpg", "dog/1.jpg"],
        "relabel": table(tmp_path, "file,label\ncat/1.jpg,dog\ndog/2.jpg,owl"),
    }
    imgpack.edit(shutil.copytree(tmp_path / "old", tmp_path / "new"), **changes)

    def read(pack):
        return [contents(imgpack.open(pack / side)) for side in (("train", "val") if split else ("",))]

    states, seen = [read(tmp_path / "old"), read(tmp_path / "new")], []
    for step in itertools.count():
        pack, steps = shutil.copytree(tmp_path / "old", tmp_path / str(step)), itertools.count()
        work = signalled_when(lambda *_: next(steps) == step, lambda: imgpack.edit(pack, **changes))  # noqa: B023
        if faults.in_child(work) != "killed":
            break
        seen.append(states.index(read(pack)))
        imgpack.edit(pack, **(changes if seen[-1] == 0 else {"relabel": changes["relabel"]}))
        assert files_of(pack) == files_of(tmp_path / "new")
    assert seen == sorted(seen) and seen.count(0) > 0 and seen.count(1) > 5
