"""`pack` takes the samples themselves."""

import io
import os
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from torchvision import datasets as vision
from torchvision import tv_tensors
from torchvision.transforms import functional

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import contents, encoded, files_of, peer, picture, write_files
from tests.support.servers import on_s3

PIXELS = np.stack([picture(number, 24, 20) for number in range(12)])
JPEGS = list(map(encoded, PIXELS))
LABELS = [number % 3 for number in range(12)]
pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


@pytest.fixture
def packed(tmp_path):
    def pack(samples, **options):
        imgpack.pack(samples, tmp_path / "pack", overwrite=not options.get("append"), **options)
        return imgpack.open(tmp_path / "pack")

    return pack


def test_pixels_in_any_form_lose_nothing(packed, format):
    grey, tensor = PIXELS[0, ..., 0], torch.from_numpy(PIXELS[0]).permute(2, 0, 1)
    forms = [PIXELS[0], tensor, tensor.numpy(), Image.fromarray(PIXELS[0]), functional.to_tensor(PIXELS[0])]
    *colours, from_grey = packed([*forms, grey], format=format)
    assert all(np.array_equal(sample.decode(), PIXELS[0]) for sample in colours) and len(colours) == 5
    assert np.array_equal(from_grey.decode()[..., 1], grey)


def test_encoded_bytes_stay_unchanged(packed, tmp_path):
    path = write_files(tmp_path, {"a.jpg": JPEGS[0]}) / "a.jpg"
    forms = [JPEGS[0], bytearray(JPEGS[0]), path, str(path), Image.open(path), Image.open(io.BytesIO(JPEGS[0]))]
    forms += [torch.frombuffer(bytearray(JPEGS[0]), dtype=torch.uint8), {"bytes": None, "path": str(path)}]
    assert [sample.data for sample in packed(iter(forms))] == [JPEGS[0]] * len(forms)
    drawn_on = Image.open(path)
    drawn_on.putpixel((0, 0), (1, 2, 3))
    assert packed([drawn_on])[0].decode()[0, 0].tolist() == [1, 2, 3]


def test_an_array_of_pictures_with_labels(packed):
    dataset = packed(PIXELS, labels=np.array(LABELS), classes=["a", "b", "c"])
    assert dataset.labels.tolist() == LABELS and dataset.classes == ["a", "b", "c"]
    assert np.array_equal([sample.decode() for sample in dataset], PIXELS)
    assert packed(torch.from_numpy(PIXELS), labels=list("abc" * 4), encode="jpeg")[4].data[:2] == b"\xff\xd8"
    assert packed(PIXELS, labels=np.linspace(0, 1, 12)).labels[-1] == 1.0
    with pytest.raises(ImgpackError, match="12 samples, but 3 labels"):
        packed(PIXELS, labels=[0, 1, 2])


@pytest.mark.parametrize(
    ("labels", "wanted", "classes"),
    [
        (["b", "a"], [1, 0], ["a", "b"]),
        ([torch.tensor(2), np.int64(0)], [2, 0], ["0", "1", "2"]),
        ([0.5, 2.0], [0.5, 2.0], []),
        ([["x", "y"], ["y"]], [[1, 1], [0, 1]], ["x", "y"]),
        ([torch.tensor([0.25, 0.75]), np.array([1.0, 0.0])], [[0.25, 0.75], [1, 0]], ["0", "1"]),
    ],
)
def test_labels_of_every_kind(packed, labels, wanted, classes):
    dataset = packed(zip(JPEGS, labels, strict=False))
    assert dataset.labels.tolist() == wanted and dataset.classes == classes


def test_a_dicts_entries_mean_what_they_do_in_a_sample(shaped, packed):
    def item(sample):
        return {
            "image": sample.data,
            "key": sample.key,
            **sample.fields,
            "count": np.int16(3),
            "where": {"x": [1.5, None]},
        }

    names = {"masks": {"depth": "depth"}} if "depth" in shaped.fields else {}
    dataset = packed(map(item, shaped), classes=shaped.classes, **names)
    assert sorted(dataset.fields) == sorted(shaped.fields) and dataset.classes == shaped.classes
    for ours, theirs in zip(dataset, shaped, strict=True):
        assert ours.key == theirs.key and ours.extras == {"count": 3, "where": {"x": [1.5, None]}}
        assert all(np.array_equal(ours.fields[name], theirs.fields[name]) for name in shaped.fields)
    batch = next(iter(imgpack.Loader(dataset, 4, imgpack.augment.detection(32, train=False))))
    assert batch.fields["mask"].shape == (4, 32, 32)


def test_torchvisions_targets(packed):
    boxes = tv_tensors.BoundingBoxes([[2, 3, 5, 6]], format="XYWH", canvas_size=(20, 24))
    target = {"boxes": boxes, "labels": torch.tensor([1]), "image_id": 7, "area": [30.0], "track": torch.tensor([9])}
    empty = {"boxes": torch.zeros(0, 4), "labels": [], "image_id": 8, "area": [], "track": torch.tensor([])}
    first, second = packed([(JPEGS[0], target), (JPEGS[1], empty)])
    wanted = {"boxes": [[2, 3, 7, 9]], "labels": [1], "track": [9], "area": [30.0]}
    assert {name: value.tolist() for name, value in first.fields.items()} == wanted and first.extras == {"image_id": 7}
    assert second.fields["boxes"].shape == (0, 4)
    mask = torch.arange(480).reshape(1, 20, 24)
    assert np.array_equal(packed([(JPEGS[0], mask)])[0].fields["mask"], mask[0])


class Workers(torch.utils.data.Dataset):
    classes = ("a", "b", "c")

    def __len__(self):
        return 70

    def __getitem__(self, index):
        return {
            "image": JPEGS[index % 12],
            "label": index % 3,
            "pid": os.getpid(),
            "draw": np.random.rand(),
            "i": index,
        }


def test_a_torch_dataset_is_read_by_workers_in_its_order(packed):
    dataset = packed(Workers(), workers=2)
    extras = dataset.table["extras"].to_pylist()
    assert [each["i"] for each in extras] == list(range(70)) and dataset.classes == ["a", "b", "c"]
    assert len({each["draw"] for each in extras}) == 70
    assert len({each["pid"] for each in extras} - {os.getpid()}) == 2 or os.cpu_count() == 1


def test_any_other_collection_with_a_length_is_read_by_threads(packed):
    meeting = threading.Barrier(2, timeout=60)

    class Slow:
        def __len__(self):
            return 32

        def __getitem__(self, index):
            if index % 16 == 0:
                meeting.wait()
            return JPEGS[index % 12]

    assert [sample.data for sample in packed(Slow(), workers=2)] == [JPEGS[index % 12] for index in range(32)]


@pytest.mark.slow
def test_an_image_folder_keeps_its_files_and_classes(photos, packed):
    folder = vision.ImageFolder(photos)
    assert contents(packed(folder)) == contents(imgpack.open(photos))
    some = packed(torch.utils.data.Subset(folder, [20, 1]))
    assert some.classes == folder.classes and [sample.key for sample in some] == ["owl/001.jpg", "cat/001.jpg"]
    flipped = packed(vision.ImageFolder(photos, functional.hflip))
    assert np.array_equal(flipped[3].decode(), imgpack.open(photos)[3].decode()[:, ::-1])


@pytest.mark.slow
def test_hugging_face_datasets(packed):
    datasets = peer("datasets")
    kinds = {"img": datasets.Image(), "labels": datasets.ClassLabel(names=["z", "y", "x", "w"])}
    kinds |= {"embedding": datasets.List(datasets.Value("float16")), "note": datasets.Value("string")}
    embeddings = np.arange(24, dtype=np.float16).reshape(12, 2)
    columns = {"img": JPEGS, "labels": LABELS, "embedding": list(embeddings), "note": list("abcdefghijkl")}
    source = datasets.Dataset.from_dict(columns, datasets.Features(kinds))
    dataset = packed(source.select(range(11, -1, -1)).with_format("torch"))
    assert [sample.data for sample in dataset] == JPEGS[::-1] and dataset.classes == ["z", "y", "x", "w"]
    assert dataset.labels.tolist() == LABELS[::-1] and dataset[0].extras == {"note": "l"}
    assert dataset[0].fields["embedding"].tobytes() == embeddings[11].tobytes()
    streamed = packed(source.to_iterable_dataset())
    assert [sample.data for sample in streamed] == JPEGS and streamed.classes == dataset.classes
    assert streamed[11].fields["embedding"].tobytes() == embeddings[11].tobytes()
    with pytest.raises(ImgpackError, match="the splits 'train', 'test'"):
        packed(datasets.DatasetDict(train=source, test=source))
    with pytest.raises(ImgpackError, match="If they are splits"):
        packed({"train": source, "test": source.select([0])})


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pa.table, dict, lambda columns: peer("polars").from_arrow(pa.table(columns))]
)
def test_tables(packed, make):
    vectors = list(np.arange(24, dtype=np.float32).reshape(12, 2))
    dataset = packed(make({"image": JPEGS, "label": list("abc" * 4), "vector": vectors, "score": [0.5] * 12}))
    assert [sample.data for sample in dataset] == JPEGS and dataset.labels.tolist() == LABELS
    assert dataset[3].fields["vector"].tobytes() == vectors[3].tobytes() and dataset[3].extras == {"score": 0.5}


@pytest.mark.slow
def test_a_generator_is_read_once_in_memory_that_does_not_grow(tmp_path):
    noise = encoded(np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8), quality=95)
    imgpack.pack([noise], tmp_path / "first")  # which loads the kernels
    tracemalloc.start()
    summary = imgpack.pack((noise[:-2] + noise[-2:] for _ in range(600)), tmp_path / "pack", workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.count == 600 and peak < 600 * len(noise) / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"image": 94}, "of type int"),
        ({"image": b"no picture"}, "not a supported image"),
        ({"image": JPEGS[0][:400]}, "JPEG|decode"),
        ({"image": "absent.jpg"}, "absent.jpg cannot be read"),
        ({"image": np.random.default_rng(0).random((8, 8, 3))}, "not 8-bit levels"),
        ({"image": PIXELS}, r"shape \(12, 20, 24, 3\)"),
        ({"vector": np.ones(2, np.float32)}, "2 of float32, but the others are 2 of float64"),
        ({"vector": np.ones((2, 2))}, "only the first axis may vary"),
        ({"vector": torch.ones(2).to_sparse()}, "sparse tensor"),
        ({"vector": None}, "lacks the first item's 'vector'"),
        ({"label": None}, "lacks the first item's 'label'"),
        ({"mask": np.ones((3, 3))}, "it is 3 x 3, but the picture is 24 x 20"),
        ({"other": object()}, "its other cannot be used"),
        ({"other": Image.new("L", (2, 2))}, "second picture"),
    ],
)
def test_a_bad_item_is_named_by_its_place_and_key(item, cause, tmp_path):
    items = [
        {"image": JPEGS[n], "key": f"k{n}", "label": n, "vector": np.ones(2), "mask": PIXELS[n, ..., 0] // 99}
        for n in range(4)
    ]
    items[2] |= item
    with pytest.raises(ImgpackError, match=f"item 2, with the key 'k2': .*({cause})"):
        imgpack.pack(items, tmp_path / "pack")
    assert not (tmp_path / "pack").exists()
    with pytest.warns(ImgpackWarning, match="1 left out.*k2"):
        assert imgpack.pack(items, tmp_path / "pack", on_error="skip").count == 3


def test_a_key_cannot_come_twice(packed):
    with pytest.raises(ImgpackError, match="item 2, with the key '7': item 0 has that key too"):
        packed([{"image": JPEGS[0], "key": key} for key in (7, 8, 7)])


@pytest.mark.parametrize("options", [{"overwrite": True}, {"append": True}])
def test_the_users_own_error_leaves_the_old_pack_whole(options, tmp_path):
    def failing():
        yield from JPEGS[:5]
        raise FileNotFoundError("the user's own")

    imgpack.pack(JPEGS[8:], tmp_path / "pack")
    before = files_of(tmp_path)
    for destination in "pack", "new":
        with pytest.raises(FileNotFoundError, match="user's own"):
            imgpack.pack(failing(), tmp_path / destination, **options)
    assert files_of(tmp_path) == before and os.listdir(tmp_path) == ["pack"]
    with pytest.raises(ImgpackError, match="destination exists"):  # before any sample is used up
        imgpack.pack(failing(), tmp_path / "pack")


@pytest.mark.slow
def test_an_append_takes_new_samples_or_all_and_repeats_none(packed, format):
    pairs = list(zip(JPEGS, LABELS, strict=True))
    packed(pairs[:4], classes=["a", "b", "c"], format=format)
    for given in pairs[4:7], pairs[4:7], pairs[:9], iter(pairs[9:]):
        dataset = packed(given, append=True)
    assert [(sample.data, sample.label) for sample in dataset] == pairs and dataset.classes == ["a", "b", "c"]
    with pytest.raises(ImgpackError, match=r"000000001\.jpg \(labelled anew\)"):
        packed([pairs[0], (JPEGS[1], 0)], append=True)


@pytest.mark.parametrize(
    ("appends", "keys"),
    [
        ([[0, 1], [0, 1, 2]], ["0.jpg", "1.jpg", "b/2.jpg"]),
        ([[0, 2], [0, 1]], ["a/0.jpg", "b/2.jpg", "a/1.jpg"]),
        ([[0], [2], [0, 1, 2]], ["0.jpg", "2.jpg", "a/1.jpg"]),
    ],
)
def test_an_append_repeats_no_file_whatever_folder_its_paths_share(packed, appends, keys, tmp_path):
    names = ["a/0.jpg", "a/1.jpg", "b/2.jpg"]
    folder = write_files(tmp_path / "files", dict(zip(names, JPEGS, strict=False)))
    for number, chosen in enumerate(appends):
        dataset = packed([(folder / names[at], names[at][0]) for at in chosen], append=number > 0)
    assert [sample.key for sample in dataset] == keys


def test_a_new_item_never_gets_the_number_of_a_dropped_one(packed, tmp_path):
    packed(JPEGS[:3])
    imgpack.edit(tmp_path / "pack", drop=["000000002.jpg"])
    for given in JPEGS[3:5], JPEGS[:5]:
        assert [sample.data for sample in packed(given, append=True)] == JPEGS[:2] + JPEGS[3:5]


def test_appended_numbers_mean_the_classes_that_come_with_them(packed, tmp_path):
    def names(dataset):
        return "".join(dataset.classes[sample.label] for sample in dataset)

    packed(list(zip(JPEGS, range(3), strict=False)), classes=list("xyz"))
    assert names(packed([(JPEGS[3], 0)], classes=list("zyx"), append=True)) == "xyzz"
    imgpack.edit(tmp_path / "pack", class_map={"x": "y", "y": "y", "z": "z"})
    assert names(packed([(JPEGS[4], 2), (JPEGS[5], 0)], append=True)) == "yyzzzy"
    assert names(packed([(JPEGS[6], 0), (JPEGS[7], 1)], classes=list("zx"), append=True)) == "yyzzzyzy"
    packed(list(zip(JPEGS, range(3), strict=False)), class_map={0: "p", 1: "p", 2: "q"})
    assert names(packed([(JPEGS[3], 1), (JPEGS[4], 2)], append=True)) == "ppqpq"


def test_one_pictures_rows_are_not_taken_for_pictures(packed):
    with pytest.raises(ImgpackError, match="one colour picture"):
        packed(PIXELS[0])


def test_a_split_and_an_append_to_it(tmp_path):
    items = [{"image": JPEGS[n], "key": n, "label": "ab"[n % 2]} for n in range(12)]
    imgpack.pack(items[:8], tmp_path, split=(0.5, 0.5))
    imgpack.pack(items[8:], tmp_path, append=True)
    sides = [[int(sample.key) for sample in imgpack.open(tmp_path / side)] for side in ("train", "val")]
    assert sorted(sides[0] + sides[1]) == list(range(12)) and len(sides[0]) == 6


@pytest.mark.slow
@on_s3
def test_to_a_url(s3, tmp_path):
    url = s3.url("pack")
    imgpack.pack(zip(JPEGS, LABELS, strict=True), url)
    imgpack.edit(url, add_fields={"vector": np.arange(24.0).reshape(12, 2)})
    for part in 1, 2:
        keys = [sample.key for sample in imgpack.open(url)][part - 1 :: 2]
        imgpack.edit(url, add_fields={"caption": [(keys, keys)]}, part=(part, 2))
    sample = imgpack.open(url)[5]
    assert (sample.data, sample.fields["vector"].tolist(), sample.fields["caption"]) == (
        JPEGS[5],
        [10, 11],
        [sample.key],
    )


@pytest.mark.slow
@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, dict])
def test_every_option_that_takes_a_table_takes_one_in_memory(make, tmp_path):
    folder, files = (
        write_files(tmp_path / "images", {f"{n}.jpg": JPEGS[n] for n in range(4)}),
        [f"{n}.jpg" for n in range(4)],
    )
    labels = make({"file": files[::-1], "label": list("aabb"), "site": [1, 2, 3, 4]})
    dataset = imgpack.open(folder, labels=labels, captions=make({"file": files, "caption": list("wxyz")}))
    assert next((x.key, x.label, x.extras, x.fields["caption"]) for x in dataset) == ("3.jpg", 0, {"site": 1}, ["z"])
    boxes = make(
        {
            "file": files,
            "label": list("abab"),
            **dict(zip(["xmin", "ymin", "xmax", "ymax"], [[x] * 4 for x in (2, 3, 9, 8)], strict=True)),
        }
    )
    assert imgpack.open(folder, annotations=boxes)[1].fields["boxes"].tolist() == [[2, 3, 9, 8]]
    imgpack.pack(folder, tmp_path / "pack", labels=labels)
    imgpack.edit(
        tmp_path / "pack",
        relabel=make({"file": ["3.jpg"], "label": ["b"]}),
        add_columns=make({"file": ["3.jpg"], "n": [5]}),
    )
    assert (imgpack.open(tmp_path / "pack")[0].label, imgpack.open(tmp_path / "pack")[0].extras["n"]) == (1, 5)
    if make is not dict:
        options = {"classes": make({"name": ["b", "a"]}), "class_map": make({"from": ["a"], "to": ["c"]})}
        assert imgpack.open(folder, labels=labels, **options).classes == ["b", "c"]
        assert imgpack.edit(tmp_path / "pack", drop=make({"key": ["0.jpg"]})).dropped == ["0.jpg"]


def test_a_dict_by_key_is_a_table_too(tmp_path):
    folder = write_files(tmp_path, {f"{n}.jpg": JPEGS[n] for n in range(2)})
    dataset = imgpack.open(folder, labels={"0.jpg": "b", "1.jpg": "a"}, captions={"0.jpg": "x", "1.jpg": ["y", "z"]})
    assert [(sample.label, sample.fields["caption"]) for sample in dataset] == [(1, ["x"]), (0, ["y", "z"])]
    by_order = imgpack.open([folder / "1.jpg", folder / "0.jpg"], labels=pd.DataFrame({"label": ["b", "a"]}))
    assert by_order.labels.tolist() == [1, 0]
