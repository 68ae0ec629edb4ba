"""What a pack knows beyond its samples lasts through merges, appends, edits and rebuilding."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack import augment as A
from imgpack.dataset import view_of
from tests.support import cli, encoded, files_of, picture, write_files

KEYS = [f"{name}/{i}.jpg" for name in ("cat", "dog") for i in range(4)]


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", dict.fromkeys(KEYS))


def rebuild(pack):
    for path in (pack / "imgpack.json", *pack.glob("*.arrow")):
        path.unlink()
    cli("index", pack)


def test_dropped_samples_stay_out(source, tmp_path):
    first, second, third = (tmp_path / name for name in "123")
    imgpack.pack(source, first)
    imgpack.edit(first, drop=["cat/1.jpg"])
    imgpack.pack(first, second, "hdf5")
    imgpack.edit(second, drop=["dog/0.jpg"])
    halves = [imgpack.open(second).subset(rows) for rows in ([0, 1, 2], [3, 4, 5])]
    imgpack.pack(halves, third, split="0.5,0.5")
    rebuild(first)
    assert [imgpack.pack(source, pack, append=True).count for pack in (first, second, third)] == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*also in an earlier source")
@pytest.mark.parametrize("edited", ["a", "b", "ab", "ac", "abc"])
def test_dropped_samples_stay_out_when_a_join_renames_their_keys(edited, source, tmp_path):
    packs, merged = [tmp_path / name for name in "abc"], tmp_path / "merged"
    for pack in packs:
        imgpack.pack(source, pack)
    for name in edited:
        imgpack.edit(tmp_path / name, drop=["cat/1.jpg"])
    assert imgpack.pack(packs, merged).count == 3 * len(KEYS) - len(edited)
    write_files(source, {"dog/9.jpg": encoded(picture(99, 24, 20))})
    assert imgpack.pack([source] * 3, merged, append=True).count == 3


def test_a_rebuild_tells_dropped_samples_from_a_lost_shard(source, tmp_path):
    pack = tmp_path / "pack"
    imgpack.pack(source, pack, "parquet", shard_size="12kB")
    imgpack.edit(pack, drop=["cat/1.jpg"])
    for name in ("imgpack.json", "index-00000.arrow", "shard-00001.parquet"):
        (pack / name).unlink()
    assert "samples are missing" in cli("index", pack, status=1)


def test_an_added_column_allows_an_append_but_a_changed_one_does_not(source, tmp_path):
    pack, table = tmp_path / "pack", tmp_path / "labels.csv"
    rows = "file,label,camera\n" + "".join(f"{key},{key[:3]},old\n" for key in KEYS)
    write_files(tmp_path, {"labels.csv": rows.encode(), "sites.csv": b"file,site\ncat/2.jpg,north\n"})
    imgpack.pack(source, pack, labels=table)
    imgpack.edit(pack, add_columns=tmp_path / "sites.csv")
    write_files(source, {"dog/9.jpg": encoded(picture(99, 24, 20))})
    table.write_text(rows.replace("old", "new", 1) + "dog/9.jpg,dog,new\n")
    with pytest.raises(ImgpackError, match=r"cat/0.jpg \(labelled anew\). They differ in the columns 'camera'\."):
        imgpack.pack(source, pack, labels=table, append=True)
    table.write_text(rows + "dog/9.jpg,dog,new\n")
    with pytest.warns(ImgpackWarning, match="lacks the pack's columns 'site'"):
        imgpack.pack(source, pack, labels=table, append=True)
    dataset = imgpack.open(pack)
    assert (dataset[2].extras, dataset[8].extras) == ({"camera": "old", "site": "north"}, {"camera": "new"})


def test_binary_columns_become_their_text_and_lose_no_byte(source, tmp_path, format):
    digest = bytes([0, 255, 128, 39])
    columns = {"file": [key.encode() for key in KEYS], "label": [key[:3].encode() for key in KEYS]}
    columns |= {"site": ["Zürich".encode()] * 8, "hash": pa.array([digest] * 8, pa.binary(4))}
    pq.write_table(pa.table(columns | {"nested": [{"tags": [b"x"]}] * 8}), tmp_path / "labels.parquet")
    imgpack.pack(source, tmp_path / "pack", format, labels=tmp_path / "labels.parquet")
    dataset = imgpack.open(tmp_path / "pack")
    extras = dataset[0].extras
    assert dataset.classes == ["cat", "dog"] and len(dataset.table) == 8
    assert extras.pop("hash").encode("utf-8", "surrogateescape") == digest
    assert extras == {"site": "Zürich", "nested": {"tags": ["x"]}}


def original_sizes(dataset):
    return dict(zip(dataset.table["key"].to_pylist(), view_of(dataset).original_sizes(), strict=True))


@pytest.mark.slow
def test_original_sizes_last(format, tmp_path):
    source, first, second = tmp_path / "source", tmp_path / "first", tmp_path / "second"
    imgpack.pack(write_files(source, {"0.jpg": None, "1.jpg": None}), first, format, max_side=60)
    assert "original_width" not in view_of(imgpack.open(first)).source.index.column_names
    write_files(
        source, {"2.jpg": encoded(picture(2, 90, 70), orientation=6), "3.png": encoded(picture(3, 81, 33), "PNG")}
    )
    imgpack.pack(source, first, append=True)
    wanted = {"0.jpg": None, "1.jpg": None, "2.jpg": (70, 90), "3.png": (81, 33)}
    assert original_sizes(imgpack.open(first)) == wanted

    other = write_files(tmp_path / "other", {"4.jpg": encoded(picture(4, 50, 40)), "5.jpg": None})
    imgpack.pack([first, other], second, format, max_side=30)
    imgpack.edit(second, drop=["1.jpg"])
    wanted |= {"4.jpg": (50, 40), "5.jpg": None}
    del wanted["1.jpg"]
    assert original_sizes(imgpack.open(second)) == wanted
    index = files_of(second)["index-00000.arrow"]
    rebuild(second)
    assert original_sizes(imgpack.open(second)) == wanted and files_of(second)["index-00000.arrow"] == index


def test_predictions_on_a_shrunk_pack_map_back_to_the_original(shaped, tmp_path):
    imgpack.pack(shaped, tmp_path, max_side=150)  # which some pictures are under
    recipe = A.Recipe([A.Resize((64, 80)), A.RandomHorizontalFlip()])
    batch = next(iter(imgpack.Loader(imgpack.open(tmp_path), 12, recipe, shuffle=True, fields=["boxes", "labels"])))
    for at, target in enumerate(batch.targets("transformers")):
        sample = shaped[int(batch.indices[at])]
        assert tuple(target["orig_size"]) == sample.decode().shape[:2]
        corners = batch.fields["boxes"][at].numpy().reshape(-1, 2)
        back = np.column_stack([corners, np.ones(len(corners))]) @ np.linalg.inv(batch.matrices[at].numpy()).T
        boxes = np.sort(back[:, :2].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        np.testing.assert_allclose(boxes, sample.fields["boxes"], atol=0.01)


def box_table(folder, tracks):
    names = [f"{folder.name}{at}.jpg" for at in range(len(tracks))]
    rows = "".join(f"{name},a,1,1,9,9,{track}\n" for name, track in zip(names, tracks, strict=True))
    write_files(folder, {f"images/{name}": None for name in names})
    (folder / "boxes.csv").write_text("file,label,xmin,ymin,xmax,ymax,track\n" + rows)
    return imgpack.open(folder / "images", annotations=folder / "boxes.csv")


@pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
def test_object_ids_keep_their_digits(tmp_path):
    as_floats, small = box_table(tmp_path / "a", ["123456789.0", ""]), box_table(tmp_path / "b", ["7.0"])
    assert small[0].fields["track"].dtype == np.float32
    imgpack.pack([small, as_floats], tmp_path / "pack")
    assert [sample.fields["track"].item() for sample in imgpack.open(tmp_path / "pack")] == [7, 123456789, 0]
    with pytest.warns(ImgpackWarning, match="'track' is stored as float32"):
        box_table(tmp_path / "c", ["1700000000.25"])


def test_an_append_names_the_column_whose_ids_outgrew_floats(tmp_path):
    imgpack.pack(box_table(tmp_path / "a", ["7.0"]), tmp_path / "pack")
    with pytest.raises(ImgpackError, match=r"'track' needs integers, but .* stores floats"):
        imgpack.pack(box_table(tmp_path / "a", ["7.0", "123456789.0"]), tmp_path / "pack", append=True)


def read_again(pack, target):
    said = cli("unpack", pack, target)
    flags = said[said.index("--") :].split("\n")[0].split()
    cli("pack", target, target.with_name("again"), *flags)
    return imgpack.open(target.with_name("again"))


def test_unpack_keeps_category_ids_and_class_numbers(shaped, tmp_path):
    imgpack.pack(shaped, tmp_path / "pack", classes=["blue", "new", "red", "green"])
    again = read_again(tmp_path / "pack", tmp_path / "out")
    written = json.loads((tmp_path / "out/imgpack-fields/objects.json").read_bytes())
    assert {x["name"]: x["id"] for x in written["categories"]} == {"blue": 90, "new": 91, "red": 3, "green": 7}
    for name in ("labels", "category_id"):
        found, wanted = ([x.fields[name].tolist() for x in each] for each in (again, imgpack.open(tmp_path / "pack")))
        assert found == wanted


@pytest.mark.parametrize("in_colour", [False, True])
def test_unpack_keeps_a_masks_class_names(in_colour, tmp_path):
    names, numbers = ["void", "person, rider", "road 2"], np.arange(480, dtype=np.uint8).reshape(20, 24) % 3
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)
    table = b'name,r,g,b\nvoid,0,0,0\n"person, rider",255,0,0\nroad 2,0,0,255\n'
    mask = encoded(colours[numbers] if in_colour else numbers, "PNG")
    write_files(tmp_path, {"images/0.jpg": None, "masks/0.png": mask, "colours.csv": table})
    options = {"mask_colours": tmp_path / "colours.csv"} if in_colour else {"classes": names}
    imgpack.pack(tmp_path / "images", tmp_path / "pack", masks=tmp_path / "masks", **options)
    again = read_again(tmp_path / "pack", tmp_path / "out")
    assert again.classes == names and (again[0].fields["mask"] == numbers).all()


def test_unpack_says_when_folders_would_renumber_the_classes(source, tmp_path):
    imgpack.pack(source, tmp_path / "pack", classes=["dog", "cat"])
    assert f"give --classes {tmp_path / 'pack'}" in cli("unpack", tmp_path / "pack", tmp_path / "out")
