"""What holds for every format."""

import json
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import augment
from imgpack.dataset import view_of
from tests.support import cli, contents, encoded, error_between, files_of, picture, python, write_files


@pytest.mark.slow
def test_order_keys_labels_and_bytes_equal_image_folders(photos, packs, format):
    from torchvision.datasets import ImageFolder

    reference, dataset = ImageFolder(photos), imgpack.open(packs[format])
    assert dataset.classes == reference.classes
    assert [(str(photos / sample.key), sample.label) for sample in dataset] == reference.samples
    assert all(sample.data == (photos / sample.key).read_bytes() for sample in dataset)
    assert np.array_equal(dataset[3].decode(), np.asarray(reference[3][0]))


def test_random_access_and_batched_reads(photos, packs, format):
    dataset, expected = imgpack.open(packs[format]), contents(imgpack.open(photos))
    assert contents(dataset.read([25, 0, 7, 0, -2])) == [expected[i] for i in (25, 0, 7, 0, -2)]
    assert dataset[np.int32(-1)].key == expected[-1][0]
    with pytest.raises(IndexError):
        dataset[26]


def test_labels_and_table_need_no_image(photos, packs, format, tmp_path):
    dataset, source = imgpack.open(shutil.copytree(packs[format], tmp_path / "moved")), imgpack.open(photos)
    for shard in view_of(dataset).source.manifest.shards:
        (tmp_path / "moved" / shard["data"]).unlink()
    assert dataset.labels.tolist() == [0] * 9 + [1] * 10 + [2] * 7
    assert dataset.table.equals(source.table)
    assert dataset.table.column_names == ["key", "label", "size", "extras", "width", "height"]


def test_subset_and_filter(packs, format):
    dataset = imgpack.open(packs[format])
    assert [sample.key for sample in dataset.subset([20, 3, 1]).subset([2, 0])] == ["cat/001.jpg", "owl/001.jpg"]
    assert dataset.subset(dataset.labels == 2).table["key"].to_pylist() == [f"owl/{i:03d}.jpg" for i in range(7)]
    assert set(dataset.filter(classes=["owl"]).labels) == {2}
    relabelled = dataset.filter(classes=["owl", "cat"], relabel=True)
    assert [(relabelled.classes[s.label], s.label) for s in relabelled] == [("cat", 1)] * 9 + [("owl", 0)] * 7
    with pytest.raises(imgpack.ImgpackError, match="no class 'emu'"):
        dataset.filter(classes=["emu"])


def test_threads_and_pickles_see_the_same(packs, format):
    dataset = imgpack.open(packs[format]).subset(range(25, 0, -1))
    expected = contents(dataset)
    with ThreadPoolExecutor(6) as pool:
        assert all(found == expected for found in pool.map(contents, [dataset] * 12))
    assert contents(pickle.loads(pickle.dumps(dataset))) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_processes_read_what_the_parent_has_read(photos, packs, method):
    datasets = [imgpack.open(path) for path in (photos, *packs.values(), packs["lmdb"])]
    expected = list(map(contents, datasets))
    context = multiprocessing.get_context(method)
    results = context.SimpleQueue()
    child = context.Process(target=_read_all, args=(datasets, results))
    child.start()
    assert results.get() == expected
    child.join()


def _read_all(datasets, results):
    try:
        results.put(list(map(contents, datasets)))
    except Exception as error:
        results.put(repr(error))


def test_reading_writes_nothing(packs, format, tmp_path):
    pack = shutil.copytree(packs[format], tmp_path / "pack")
    pack.chmod(0o555)
    before = files_of(pack), os.stat(pack).st_mtime_ns  # root ignores the mode, so compare too
    assert len(contents(imgpack.open(pack))) == 26
    assert (files_of(pack), os.stat(pack).st_mtime_ns) == before


def test_to_torch_feeds_a_stock_data_loader(photos, packs, format):
    import torch
    from torchvision import datasets, transforms

    transform = transforms.Compose([transforms.CenterCrop(32), transforms.ToTensor()])
    sources = imgpack.open(packs[format]).to_torch(transform), datasets.ImageFolder(photos, transform)
    ours, theirs = (next(iter(torch.utils.data.DataLoader(source, batch_size=26))) for source in sources)
    assert all(torch.equal(*pair) for pair in zip(ours, theirs, strict=True))


@pytest.mark.slow
def test_bytes_do_not_depend_on_the_worker_count(photos, format, tmp_path):
    for workers in (1, 5):
        imgpack.pack(photos, tmp_path / str(workers), format, workers=workers, shard_size="200kB")
    assert files_of(tmp_path / "1") == files_of(tmp_path / "5")


@pytest.mark.slow
def test_layout_is_shuffled_by_the_seed(photos, format, tmp_path):
    def layout(name, **options):
        imgpack.pack(photos, tmp_path / name, format, **options)
        return view_of(imgpack.open(tmp_path / name)).source.disk_order(np.arange(26)).tolist()

    assert layout("plain", shuffle=False) == list(range(26))
    assert list(range(26)) != layout("one") != layout("other", seed=1)


@pytest.fixture(scope="module")
def extremes(tmp_path_factory):
    tiny = {f"tiny/{i:04d}.jpg": encoded(np.full((4, 4, 3), (i % 256, i // 256, 0), np.uint8)) for i in range(2000)}
    noise = np.random.default_rng(0).integers(0, 256, (2300, 2300, 3), np.uint8)
    huge = encoded(noise, quality=100, subsampling=0)
    assert len(huge) > 20e6
    return write_files(tmp_path_factory.mktemp("extremes"), {**tiny, "huge/0.jpg": huge})


@pytest.mark.slow
def test_many_tiny_images_and_a_huge_one_need_no_tuning(extremes, format, tmp_path):
    assert imgpack.pack(extremes, tmp_path / "pack", format).size < 35e6
    assert contents(imgpack.open(tmp_path / "pack")) == contents(imgpack.open(extremes))


def test_unreadable_image_is_named_and_left_out(format, tmp_path):
    good = encoded(picture(0))
    write_files(tmp_path / "src", {"a/good.jpg": good, "a/half.jpg": good[:2000], "b/fine.jpg": None})
    assert "a/half.jpg: the JPEG is truncated" in cli("pack", tmp_path / "src", tmp_path / "dst", "--format", format)
    assert [(s.key, s.label) for s in imgpack.open(tmp_path / "dst")] == [("a/good.jpg", 0), ("b/fine.jpg", 1)]


@pytest.mark.slow
def test_existing_destination_needs_overwrite(photos, format, tmp_path):
    cli("pack", photos, tmp_path / "dst", "--format", "tfrecord")
    before = files_of(tmp_path / "dst")
    assert "--overwrite" in cli("pack", photos, tmp_path / "dst", "--format", format, status=1)
    assert files_of(tmp_path / "dst") == before
    cli("pack", photos, tmp_path / "dst", "--format", format, "--overwrite")
    described = json.loads(cli("info", tmp_path / "dst", "--json"))
    assert (described["format"], described["count"], described["class_counts"]) == (format, 26, [9, 10, 7])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "size", "tolerance"),
    [
        ({"encode": "pixels"}, (150, 190), 0),
        ({"encode": "pixels", "short_side": 75}, (75, 95), 0),
        ({"encode": "pixels", "short_side": 999, "max_side": 38}, (30, 38), 0),
        ({"short_side": 75, "quality": 98}, (75, 95), 3),
        ({"encode": "jpeg", "quality": 60}, (150, 190), 9),
    ],
)
def test_packing_for_speed(photos, format, tmp_path, options, size, tolerance):
    assert imgpack.pack(photos, tmp_path / "pack", format, **options).rewritten == 26
    dataset = imgpack.open(tmp_path / "pack")
    expected = Image.open(photos / dataset[0].key).resize(size, Image.BILINEAR)
    assert error_between(dataset[0].decode(), expected) <= tolerance
    batch = next(iter(imgpack.Loader(dataset.subset([0]), 1, augment.Recipe(dtype="uint8"), output="numpy")))
    assert np.array_equal(batch.images[0].transpose(1, 2, 0), dataset[0].decode())
    assert options.items() <= json.loads(cli("info", tmp_path / "pack", "--json"))["pack"]["options"].items()


def test_small_images_are_never_enlarged_or_touched(photos, tmp_path):
    assert imgpack.pack(photos, tmp_path / "pack", short_side=500, max_side=900).rewritten == 0


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_a_folder_and_all_its_packs_give_identical_batches(photos, packs, backend, tmp_path):
    imgpack.pack(photos, tmp_path / "plain", seek_index=False)
    assert not list((tmp_path / "plain").glob("*.seek"))
    assert all(list(pack.glob("*.seek")) for pack in packs.values())

    def epoch(path):
        recipe = augment.training(48, jitter=0.4)
        loader = imgpack.Loader(imgpack.open(path), 8, recipe, shuffle=True, seed=3, backend=backend, output="numpy")
        return [(batch.keys, batch.labels.tolist(), batch.images.tobytes()) for batch in loader]

    expected = epoch(photos)
    assert all(epoch(path) == expected for path in (*packs.values(), tmp_path / "plain"))


def test_help_imports_no_heavy_library():
    code = """
import sys
from imgpack.cli import main
main(["--help"], standalone_mode=False)
print("loaded:", [name for name in ("torch", "nvidia.dali", "numba", "pyarrow") if name in sys.modules])
"""
    assert "loaded: []" in python(code)
