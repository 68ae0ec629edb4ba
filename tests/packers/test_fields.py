"""All that works for an image works for its fields."""

import importlib.util
import io
import json
import pickle
import shlex
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from imgpack import augment as A
from imgpack.dataset import view_of
from imgpack.options import as_flags
from imgpack.packers import tasks
from tests.support import ROOT, cli, contents, encoded, files_of, lacking, picture, shapes, write_files
from tests.support.servers import on_s3
from tests.support.shapes import fields_of

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
READERS = {"torch": "webdataset datasets h5py lmdb", "tensorflow": "tensorflow", "ffcv": "ffcv", "nvidia.dali": "dali"}


def data_files(pack):
    return [pack / shard["data"] for shard in json.loads((pack / "imgpack.json").read_text())["shards"]]


@pytest.mark.slow
def test_a_pack_and_its_data_files_alone_give_the_sources_fields(shaped, shaped_packs, format):
    pack = shaped_packs[format]
    alone = data_files(pack)[0] if format in ("lmdb", "beton") else pack / f"shard-*{data_files(pack)[0].suffix}"
    for dataset in map(imgpack.open, (pack, alone)):
        assert fields_of(dataset) == fields_of(shaped) and contents(dataset) == contents(shaped)
        assert (dataset.classes, dataset.category_ids) == (shapes.CLASSES, shapes.CATEGORY_IDS)
    assert json.loads((pack / "imgpack.json").read_text())["version"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("library", READERS)
def test_native_readers_get_the_fields(shaped, shaped_packs, library, tmp_path):
    if importlib.util.find_spec(library) is None:
        lacking(library)
    packs = shutil.copytree(shaped_packs["lmdb"].parent, tmp_path / "packs")
    command = [sys.executable, ROOT / "tests/support/native_fields.py", packs, tmp_path / "out"]
    subprocess.run([*command, *READERS[library].split()], check=True, timeout=300)
    expected = {tuple(sample.fields["caption"]): sample.fields for sample in shaped}
    for reader, samples in pickle.loads((tmp_path / "out").read_bytes()).items():
        assert sorted(tuple(captions) for *_, captions in samples) == sorted(expected), reader
        for boxes, labels, mask, pair, captions in samples:
            fields = expected[tuple(captions)]
            assert np.allclose(np.reshape(boxes, (-1, 4)), fields["boxes"]) and list(labels) == list(fields["labels"])
            assert np.array_equal(mask, fields["mask"]) and np.array_equal(pair, fields["pair"])


def test_converting_splitting_and_subsets_keep_them(shaped, shaped_packs, tmp_path):
    imgpack.pack(shaped_packs["beton"], tmp_path / "split", "parquet", split=(0.5, 0.5))
    sides = [fields_of(imgpack.open(tmp_path / "split" / name)) for name in ("train", "val")]
    assert sorted(sides[0] + sides[1], key=lambda row: row[0]) == fields_of(shaped)
    imgpack.pack(imgpack.open(shaped_packs["hdf5"]).subset([7, 2]), tmp_path / "some")
    assert fields_of(imgpack.open(tmp_path / "some")) == [fields_of(shaped)[at] for at in (7, 2)]
    blue = [sample.key for sample in shaped if 2 in sample.fields["labels"]]
    assert [sample.key for sample in shaped.filter(classes=["blue"])] == blue != []


@pytest.mark.slow
def test_a_damaged_blob_is_named_by_verify_and_on_reading(shaped_packs, format, tmp_path):
    pack = shutil.copytree(shaped_packs[format], tmp_path / "pack")
    index = view_of(imgpack.open(pack)).source.index
    with data_files(pack)[index["depth:shard"][3].as_py()].open("r+b") as file:
        file.seek(index["depth:offset"][3].as_py() + 50)
        file.write(b"\x55\xaa")
    assert "003.jpg is damaged" in (said := cli("verify", pack, status=1)) and "and 1 sample." in said
    dataset = imgpack.open(pack)
    with pytest.raises(DamagedError, match=r"003\.jpg.*checksum"):
        dataset[3]
    with pytest.raises(DamagedError, match=r"003\.jpg.*checksum"):
        list(imgpack.Loader(dataset, 4, A.detection(32)))
    assert len(list(imgpack.Loader(dataset, 4, A.detection(32), fields=["boxes", "mask"]))) == 3


@pytest.mark.slow
def test_the_index_is_rebuilt_byte_for_byte_and_even_without_the_manifest(format, tmp_path):
    options = shapes.write(tmp_path, 6) | {"pairs": {"pair": tmp_path / "small", "again": tmp_path / "copies"}}
    photos = {f"copies/00{n}.jpg": picture(n, *shapes.paint(n)[0].shape[::-1]) for n in range(6)}
    write_files(tmp_path, {name: encoded(x, quality=95) for name, x in photos.items()})  # which have seek records
    imgpack.pack(tmp_path / "images", pack := tmp_path / "pack", format, shard_size="40kB", **options)
    before, expected = files_of(pack), fields_of(imgpack.open(pack))
    assert min(view_of(imgpack.open(pack)).source.index["again:seek_size"].to_pylist()) > 0
    for lost in (["index-00000.arrow", "shard-00001.seek"], ["index-00000.arrow", "imgpack.json"]):
        for name in lost:
            (pack / name).unlink()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*the options that it was packed with|.*checksums were lost")
            cli("index", pack)
        assert {name: data for name, data in files_of(pack).items() if data != before[name]}.keys() <= {*lost} & {
            "imgpack.json"
        }
        assert fields_of(imgpack.open(pack)) == expected and imgpack.open(pack).classes == shapes.CLASSES


def test_unpacking_prints_the_command_that_reads_it_all_back(shaped, shaped_packs, tmp_path):
    said = cli("unpack", shaped_packs["lmdb"], tmp_path / "out dir")
    arguments = shlex.split(said.partition("imgpack info ")[2].splitlines()[0])
    cli("pack", arguments[0], tmp_path / "again", *arguments[1:])
    again = imgpack.open(tmp_path / "again")
    assert fields_of(again) == fields_of(shaped) and contents(again) == contents(shaped)


@pytest.mark.slow
def test_appending_adds_fields_and_classes_and_notices_changed_ones(format, tmp_path):
    options, images, pack = shapes.write(tmp_path, 4), tmp_path / "images", tmp_path / "pack"
    imgpack.pack(images, pack, format, **options)
    shapes.write(tmp_path, 7)
    document = json.loads(options["annotations"].read_text())
    document["categories"].append({"id": 1, "name": "first", "keypoints": shapes.KEYPOINTS})
    document["annotations"][-1]["category_id"] = 1
    options["annotations"].write_text(json.dumps(document))
    with pytest.raises(ImgpackError, match=r"its fields \(none\) are not those of"):
        imgpack.pack(images, pack, append=True)
    assert imgpack.pack(images, pack, append=True, **options).count == 3
    packed = imgpack.open(pack)
    assert packed.classes == [*shapes.CLASSES, "first"] and packed.category_ids == [*shapes.CATEGORY_IDS, 1]
    assert fields_of(packed) == fields_of(imgpack.open(images, classes=packed.classes, **options))
    assert "holds all of" in cli("verify", pack, "--source", images, *as_flags(options))
    write_files(tmp_path, {"texts/002.txt": b"other words", "masks/005.png": encoded(shapes.paint(5)[0] + 1, "PNG")})
    with pytest.raises(ImgpackError, match=r"002\.jpg \(annotated anew\), 005\.jpg \(annotated anew\)"):
        imgpack.pack(images, pack, append=True, **options)
    assert "005.jpg has other boxes, masks" in cli("verify", pack, "--source", images, *as_flags(options), status=1)


def test_a_resumed_run_remakes_shards_whose_fields_changed(tmp_path, monkeypatch):
    options, make_shard = shapes.write(tmp_path, 6) | {"shard_size": "10kB", "shuffle": False}, tasks.make_shard

    def write_mask(offset):  # of one size whatever it holds, so that only its checksum tells
        write_files(tmp_path, {"masks/000.png": encoded(shapes.paint(0)[0] + offset, "PNG", compress_level=0)})

    write_mask(0)

    def stopping(place, job, number, observe):
        if number == 2:
            raise KeyboardInterrupt
        return make_shard(place, job, number, observe)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tasks, "make_shard", stopping)
        imgpack.pack(tmp_path / "images", tmp_path / "pack", **options)
    write_mask(1)
    with pytest.warns(ImgpackWarning, match="changed after 1 of the shards"):
        assert imgpack.pack(tmp_path / "images", tmp_path / "pack", **options).resumed == 1
    assert imgpack.open(tmp_path / "pack")[0].fields["mask"].min() == 1


def test_parts_do_not_mix_old_and_new_annotations(tmp_path):
    options = shapes.write(tmp_path, 6) | {"shard_size": "10kB"}
    imgpack.pack(tmp_path / "images", tmp_path / "pack", part="1/2", **options)
    write_files(tmp_path, {"texts/000.txt": b"corrected"})
    with pytest.raises(ImgpackError, match="a source that has changed"):
        imgpack.pack(tmp_path / "images", tmp_path / "pack", part="2/2", **options)


def test_sources_with_clashing_ids_lose_no_object_and_claim_no_ids(tmp_path):
    from pycocotools.coco import COCO

    sources = []
    for first in (0, 1):
        path = shapes.write(tmp_path / str(first), 1, first)["annotations"]
        document = json.loads(path.read_text())
        for each in document["annotations"]:
            each |= {"id": each["id"] % 10, "category_id": each["category_id"] + first}
        for each in document["categories"]:
            each["id"] += first
        path.write_text(json.dumps(document))
        sources.append(imgpack.open(path.with_name("images"), annotations=path))
    with pytest.warns(ImgpackWarning, match="give the classes different ids"):
        imgpack.pack(sources, tmp_path / "pack")
    cli("unpack", tmp_path / "pack", tmp_path / "out")
    truth = COCO(tmp_path / "out/imgpack-fields/objects.json")
    assert imgpack.open(tmp_path / "pack").category_ids is None
    assert len(truth.anns) == sum(len(shapes.paint(seed)[1]) for seed in (0, 1))


def test_joining_matches_classes_by_name_and_refuses_other_labels(shaped, shaped_packs, photos, tmp_path):
    options = shapes.write(tmp_path, 3, first=20)
    other = imgpack.open(tmp_path / "images", classes=["new", "blue", "green", "red"], **options)
    joined = pickle.loads(pickle.dumps(imgpack.open([shaped_packs["parquet"], other.subset([2, 0])])))
    tail = imgpack.open(tmp_path / "images", **options).subset([2, 0])
    assert joined.classes == [*shapes.CLASSES, "new"] and fields_of(joined) == fields_of(shaped) + fields_of(tail)
    (batch,) = imgpack.Loader(joined.subset([13, 1]), 2, A.detection(32), fields=joined.fields)
    assert batch.fields["caption"][0].endswith(" 20")
    with pytest.raises(ImgpackError, match=r"has no labels, so they cannot be joined"):
        imgpack.open([shaped, photos])


@pytest.mark.parametrize("encode", ["keep", "pixels"])
def test_shrinking_moves_every_field(shaped, encode, tmp_path):
    imgpack.pack(shaped, tmp_path / "small", "beton", short_side=61, encode=encode)
    for source, sample in zip(shaped, imgpack.open(tmp_path / "small"), strict=True):
        (height, width, _), before, after = sample.decode().shape, source.fields, sample.fields
        scales = np.divide((width, height), before["mask"].shape[::-1])
        assert min(width, height) == 60 and after["pair"].shape == (height // 2, width // 2, 3)
        assert np.allclose(after["boxes"], before["boxes"] * np.tile(scales, 2))
        assert np.allclose(after["area"], before["area"] * scales.prod())
        assert np.allclose(after["keypoints"], before["keypoints"] * [*scales, 1])
        assert (after["mask"] != np.asarray(Image.fromarray(before["mask"]).resize((width, height), 0))).mean() < 0.02
        assert after["depth"].dtype == np.uint16 and np.array_equal(after["depth"] // shapes.DEPTH_STEP, after["mask"])
        for label, mask in zip(after["labels"], after["masks"], strict=True):
            assert (mask != (after["mask"] == label + 1)).mean() < 0.015 < mask.mean()


@pytest.mark.slow
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_exif_rotation_moves_what_was_drawn_before_it(orientation, is_drawn_upright, tmp_path):
    from imgpack.images.orientation import TRANSPOSES

    options = shapes.write(tmp_path, 1) | {"pairs": None}
    plain = imgpack.open(tmp_path / "images", **options)[0]
    picture, mask = Image.open(io.BytesIO(plain.data)), Image.fromarray(plain.fields["mask"])
    if is_drawn_upright:
        picture = picture.transpose(TRANSPOSES[{6: 8, 8: 6}.get(orientation, orientation)])
    else:
        mask = mask.transpose(TRANSPOSES[orientation])
    write_files(tmp_path, {"images/000.jpg": encoded(picture, orientation=orientation, quality=95)})
    loose = imgpack.open(tmp_path / "images", drawn_on=None if is_drawn_upright else "stored", **options)
    imgpack.pack(loose, tmp_path / "pack")
    for dataset in (loose, imgpack.open(tmp_path / "pack")):
        batch = next(iter(imgpack.Loader(dataset, 1, fields=dataset.fields, output="numpy")))
        for fields in (dataset[0].fields, {name: values[0] for name, values in batch.fields.items()}):
            assert np.array_equal(fields["mask"], mask)
            for box, label, own, points in zip(
                *map(fields.get, ("boxes", "labels", "masks", "keypoints")), strict=True
            ):
                assert np.array_equal(own, np.asarray(mask) == label + 1)
                assert tuple(box) == Image.fromarray(own).getbbox() and batch.images[0, label][own > 0].mean() > 0.9
                assert np.linalg.det(points[1:, :2] - points[0, :2]) < 0


def test_a_half_turn_is_named_as_a_doubt(tmp_path):
    options = shapes.write(tmp_path, 2)
    write_files(tmp_path, {"images/001.jpg": encoded(shapes.COLOURS[shapes.paint(1)[0]], orientation=3)})
    for given in ({"annotations": options["annotations"]}, {"masks": options["masks"]}, {"pairs": options["pairs"]}):
        with pytest.warns(ImgpackWarning, match=r"001\.jpg.*EXIF rotation that keeps their size"):
            imgpack.pack(tmp_path / "images", tmp_path / "pack", dry_run=True, **given)


def test_a_pack_is_never_written_among_the_annotations(tmp_path):
    options = shapes.write(tmp_path, 2)
    with pytest.raises(ImgpackError, match="inside the source"):
        imgpack.pack(tmp_path / "images", tmp_path / "texts/pack", **options)
    assert not (tmp_path / "texts/pack").exists()


@pytest.mark.slow
@on_s3
def test_on_s3(s3, tmp_path):
    options = shapes.write(tmp_path / "source", 5)
    expected, url = fields_of(imgpack.open(tmp_path / "source/images", **options)), s3.url("fields")
    s3.fs.put(str(tmp_path / "source"), f"{url}/source", recursive=True)
    remote = json.loads(json.dumps(options, default=str).replace(str(tmp_path), url))
    assert fields_of(imgpack.open(f"{url}/source/images/*.jpg", **remote)) == expected
    imgpack.pack(f"{url}/source/images", f"{url}/pack", "parquet", shard_size="40kB", **remote)
    assert "are sound" in cli("verify", f"{url}/pack")
    for cache in (None, tmp_path / "cache", tmp_path / "cache"):
        dataset = imgpack.open(f"{url}/pack", cache_dir=cache)
        (batch,) = imgpack.Loader(dataset, 5, A.Recipe([A.PadToBatch()]), fields=dataset.fields, output="numpy")
        assert fields_of(dataset) == expected
        assert np.array_equal(batch.fields["depth"][4, :100, :120], dataset[4].fields["depth"])
