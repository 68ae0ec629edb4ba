"""Array fields come back exactly: from every format, by every way of loading, and through the formats' own tools."""

import io
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack import augment as A
from imgpack.dataset import view_of
from imgpack.options import FORMATS
from tests.support import ROOT, cli, encoded, files_of, peer, picture, write_files
from tests.support.arrays import COUNT, arrays_of, bits
from tests.support.foreign import write_examples, write_h5, write_tar
from tests.support.servers import served

CROP = A.Recipe([A.RandomResizedCrop(16)])
JPEGS = [encoded(picture(number, 40, 32)) for number in range(COUNT)]


def items(numbers=range(COUNT)):
    return ({"image": JPEGS[n], "key": f"{n:02d}", "label": n, **arrays_of(n)} for n in numbers)


def check_samples(samples, count=COUNT):
    samples = list(samples)
    assert len(samples) == count
    for sample in samples:
        wanted = arrays_of(int(sample.key))
        assert {name: (x.dtype, *bits(x)) for name, x in sample.fields.items()} == {
            name: (x.dtype, *bits(x)) for name, x in wanted.items()
        }


def check_batches(loader, count=COUNT):
    seen = 0
    for batch in loader:
        for at, key in enumerate(batch.keys):
            for name, wanted in arrays_of(int(key)).items():
                assert bits(batch.fields[name][at]) == bits(wanted)
                assert str(batch.fields[name][at].dtype).removeprefix("torch.") == wanted.dtype.name
            seen += 1
        assert isinstance(batch.fields["tokens"], list) and batch.fields["latent"].shape[1:] == (4, 6, 6)
    assert seen == count


@pytest.fixture(scope="module")
def array_packs(tmp_path_factory):
    root = tmp_path_factory.mktemp("array-packs")
    for name in FORMATS:
        imgpack.pack(items(), root / name, name, shard_size=None if name in ("lmdb", "beton") else "20kB")
    return root


@pytest.mark.slow
def test_they_come_back_exactly(array_packs, format):
    dataset = imgpack.open(array_packs / format)
    check_samples(dataset)
    check_samples(pickle.loads(pickle.dumps(dataset)))
    check_batches(imgpack.Loader(dataset, 4, CROP, shuffle=True))
    check_batches(imgpack.Loader(dataset, 3, images=False, output="numpy"))
    check_samples(imgpack.open(array_packs / format, stream=True))
    assert "are sound" in cli("verify", array_packs / format)


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["webdataset", "tensorflow", "datasets", "h5py", "lmdb", "ffcv"])
def test_each_formats_own_tool_reads_them(array_packs, reader, tmp_path):
    command = [sys.executable, "-m", "tests.support.arrays", array_packs, tmp_path / "out", reader]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = pickle.loads((tmp_path / "out").read_bytes())[reader]
    assert len(found) == COUNT
    for key, arrays in found.items():
        assert {name: bits(x) for name, x in arrays.items()} == {
            name: bits(x) for name, x in arrays_of(int(key)).items()
        }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
def test_a_lost_index_is_rebuilt_and_an_edit_keeps_them(array_packs, format, tmp_path):
    pack = shutil.copytree(array_packs / format, tmp_path / "pack")
    before = (pack / "index-00000.arrow").read_bytes()
    (pack / "index-00000.arrow").unlink(), (pack / "imgpack.json").unlink()
    cli("index", pack)
    assert (pack / "index-00000.arrow").read_bytes() == before
    imgpack.edit(pack, drop=["03"])
    check_samples(imgpack.open(pack), COUNT - 1)
    cli("verify", pack)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(may start from 1|is past its 8 class names)")
def test_converting_appending_joining_and_unpacking(array_packs, tmp_path):
    imgpack.pack(array_packs / "hdf5", tmp_path / "converted", "parquet", short_side=16)
    check_samples(imgpack.open(tmp_path / "converted"))
    imgpack.pack(items(range(5)), tmp_path / "grown")
    imgpack.pack(items([5]), tmp_path / "grown", append=True)  # whose lengths, being one each, do not vary
    imgpack.pack(items([7]), tmp_path / "single", classes=list(map(str, range(8))))
    joined = imgpack.open([tmp_path / "single", tmp_path / "grown"])
    check_samples(joined, 7)
    check_batches(imgpack.Loader(joined, 4, images=False), 7)
    with pytest.raises(ImgpackError, match="'tokens' is N of int64, but the pack's are all 3 of"):
        imgpack.pack(items([8, 9]), tmp_path / "single", append=True)
    imgpack.pack(({"image": JPEGS[n], "key": f"{n}.jpg", **arrays_of(n)} for n in range(5)), tmp_path / "named")
    unpacked = imgpack.unpack(tmp_path / "named", tmp_path / "files")
    for number, sample in enumerate(imgpack.open(unpacked.source, **unpacked.options)):
        assert {name: (x.dtype, bits(x)) for name, x in sample.fields.items()} == {
            name: (x.dtype, bits(x)) for name, x in arrays_of(number).items()
        }


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"process": True}, {"backend": "dali"}, {"threads": 3, "prefetch": 1}])
def test_every_way_of_loading(array_packs, options):
    dataset = imgpack.open(array_packs / "webdataset")
    check_batches(imgpack.Loader(dataset, 4, CROP, **options))
    if "backend" not in options:
        check_batches(imgpack.Loader(dataset, 4, images=False, **options))


@pytest.mark.slow
def test_remote_packs_streams_views_and_dataloaders(array_packs, tmp_path):
    with served(array_packs) as server:
        remote = imgpack.open(f"{server.url}/parquet", cache_dir=tmp_path)
        for _ in "cold", "cached":
            check_batches(imgpack.Loader(remote, 4, images=False, shuffle=True))
        check_batches(imgpack.Loader(imgpack.open(f"{server.url}/tfrecord", stream=True), 4, CROP, shuffle=True))
    dataset = imgpack.open(array_packs / "lmdb")
    batch = next(iter(imgpack.Loader(dataset, 4, [CROP, CROP])))
    assert [bits(view["latent"][2]) for view in batch.fields] == [bits(arrays_of(2)["latent"])] * 2
    albumentations = peer("albumentations")
    for transform in CROP, None, albumentations.Compose([albumentations.HorizontalFlip()]):
        _, target = dataset.to_torch(transform)[5]
        assert {name: bits(target[name]) for name in arrays_of(5)} == {x: bits(y) for x, y in arrays_of(5).items()}


@pytest.mark.slow
def test_without_images_no_picture_is_read(array_packs, tmp_path):
    pack = shutil.copytree(array_packs / "webdataset", tmp_path / "pack")
    for shard in pack.glob("*.tar"):
        data = shard.read_bytes()
        for jpeg in JPEGS:
            data = data.replace(jpeg, bytes(len(jpeg)))
        shard.write_bytes(data)
    loader = imgpack.Loader(imgpack.open(pack), 4, images=False, shuffle=True, seed=3)
    check_batches(loader)
    batches = iter(loader)
    images, labels = next(batches)
    assert images is None and labels.dtype == torch.int64
    state = loader.state_dict()
    rest = [batch.keys for batch in batches]
    resumed = imgpack.Loader(imgpack.open(array_packs / "webdataset"), 4, CROP, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch.keys for batch in resumed] == rest


@pytest.mark.parametrize("images", [True, False])
def test_a_damaged_array_is_named_or_skipped(array_packs, images, tmp_path):
    pack = shutil.copytree(array_packs / "beton", tmp_path / "pack")
    data, latent = (pack / "data.beton").read_bytes(), arrays_of(6)["latent"].tobytes()
    (pack / "data.beton").write_bytes(data.replace(latent, bytes(len(latent))))
    dataset, recipe = imgpack.open(pack), CROP if images else None
    with pytest.raises(imgpack.DamagedError, match="'06' fails its checksum"):
        list(imgpack.Loader(dataset, 4, recipe, images=images))
    loader = imgpack.Loader(dataset, 4, recipe, images=images, on_error="skip")
    with pytest.warns(ImgpackWarning, match="Skipping"):
        check_batches(loader, COUNT - 1)
    assert loader.skipped == ["06"] and "06" in cli("verify", pack, status=1)


def test_what_cannot_go_with_them_is_refused_by_name(array_packs, shaped, tmp_path):
    dataset = imgpack.open(array_packs / "webdataset")
    for options, message in [
        ({"recipe": A.Recipe([A.Resize((8, 8)), A.MixUp(num_classes=COUNT)])}, "cannot carry of_bool"),
        ({"recipe": CROP, "images": False}, "no picture for a recipe"),
        ({"layout": "NHWC", "images": False}, "no picture for layout"),
        ({"fixed_shapes": True, "images": False}, "cannot pad 'tokens'"),
    ]:
        with pytest.raises(ImgpackError, match=message):
            imgpack.Loader(dataset, 4, **options)
    last = list(imgpack.Loader(dataset, 4, fields=["latent"], fixed_shapes=True, images=False))[-1]
    assert last.fields["latent"].shape == (4, 4, 6, 6) and last.valid.tolist() == [True, True, False, False]
    with pytest.raises(ImgpackError, match="'boxes' goes with the picture"):
        imgpack.Loader(shaped, 4, fields=["boxes"], images=False)
    assert list(next(iter(imgpack.Loader(shaped, 4, images=False))).fields) == ["caption"]
    with pytest.raises(ImgpackError, match="beton takes names of up to 15"):
        imgpack.pack([{"image": JPEGS[0], "a_long_name_for_ffcv": np.ones(2)}], tmp_path / "pack", "beton")


LATENTS = np.random.default_rng(0).normal(size=(6, 2, 3)).astype(np.float32)


def npy(values):
    np.save(out := io.BytesIO(), values)
    return out.getvalue()


def of_webdataset(folder):
    members = [
        (f"{n}.{suffix}", data)
        for n in range(6)
        for suffix, data in (("jpg", JPEGS[n]), ("latent.npy", npy(LATENTS[n])))
    ]
    write_tar(folder / "a.tar", members)
    (folder / "sizes.json").write_text('{"a.tar": 6}')
    return folder / "a.tar", "latent.npy"


def of_parquet(folder):
    latents = pa.array(LATENTS.tolist(), pa.list_(pa.list_(pa.float32())))
    pq.write_table(pa.table({"image": JPEGS[:6], "latent": latents}), folder / "a.parquet", row_group_size=4)
    return folder / "a.parquet", "latent"


def of_hugging_face(folder):
    datasets = peer("datasets")
    features = datasets.Features({"image": datasets.Image(), "latent": datasets.Array2D((2, 3), "float32")})
    datasets.Dataset.from_dict({"image": JPEGS[:6], "latent": LATENTS}, features).save_to_disk(folder / "saved")
    return folder / "saved", "latent"


def of_hdf5(folder):
    write_h5(folder / "a.h5", {"images": np.stack([picture(n, 8, 8) for n in range(6)]), "latent": LATENTS})
    return folder / "a.h5", "latent"


def of_tfrecord(folder):
    rows = [
        {"image/encoded": JPEGS[n], "latent": LATENTS[n].ravel().tolist(), "latent/shape": [2, 3]} for n in range(6)
    ]
    write_examples(folder / "a.tfrecord", rows)
    return folder / "a.tfrecord", "latent"


def of_mds(folder):
    with peer("streaming").MDSWriter(
        out=str(folder / "mds"), columns={"image": "bytes", "latent": "ndarray"}
    ) as writer:
        for number in range(6):
            writer.write({"image": JPEGS[number], "latent": LATENTS[number]})
    return folder / "mds", "latent"


def of_ffcv(folder):
    fields = peer("ffcv.fields")
    kinds = {"image": fields.RGBImageField(), "latent": fields.NDArrayField(LATENTS.dtype, (2, 3))}
    writer = peer("ffcv.writer").DatasetWriter(str(folder / "a.beton"), kinds, num_workers=1)
    writer.from_indexed_dataset([(picture(number, 8, 8), LATENTS[number]) for number in range(6)])
    return folder / "a.beton", "latent"


def of_files(folder):
    write_files(folder, {f"images/{n}.jpg": JPEGS[n] for n in range(6)})
    write_files(folder, {f"latent/{n}.npy": npy(np.asfortranarray(LATENTS[n].astype(">f4"))) for n in range(6)})
    return folder / "images", str(folder / "latent")


@pytest.mark.slow
@pytest.mark.parametrize(
    "write", [of_webdataset, of_parquet, of_hugging_face, of_hdf5, of_tfrecord, of_mds, of_ffcv, of_files]
)
def test_other_tools_arrays_are_read(write, tmp_path, recwarn):
    source, where = write(tmp_path)
    before = files_of(tmp_path)
    datasets = [imgpack.open(source, arrays=where)]
    if write in (of_webdataset, of_parquet, of_mds):
        datasets.append(imgpack.open(source, arrays=where, stream=True))
    for dataset in datasets:
        (batch,) = imgpack.Loader(dataset, 6, A.Recipe([A.Resize((4, 4))]), output="numpy")
        assert bits(batch.fields["latent"]) == bits(LATENTS) and "latent" not in batch.extras
    assert files_of(tmp_path) == before and not [x for x in recwarn if x.category is ImgpackWarning]


def test_an_index_of_remote_shards_has_their_npy_members(tmp_path):
    (tmp_path / "data").mkdir()
    of_webdataset(tmp_path / "data")
    with served(tmp_path / "data") as server:
        cli("index", f"{server.url}/a.tar", "--index-dir", tmp_path / "index")
        dataset = imgpack.open(f"{server.url}/a.tar", index_dir=tmp_path / "index", arrays="latent.npy")
        assert view_of(dataset).source.is_remote and bits(dataset[4].fields["latent"]) == bits(LATENTS[4])


def test_odd_npy_files_are_rejected_by_name_and_no_pickle_is_loaded(tmp_path):
    source, where = of_files(tmp_path)
    np.save(tmp_path / "latent/1.npy", np.array([{"a": 1}, 2], object))
    np.save(tmp_path / "latent/2.npy", LATENTS[2].astype(np.float64))
    (tmp_path / "latent/3.npy").unlink()
    with pytest.warns(ImgpackWarning):
        causes = dict(imgpack.pack(source, tmp_path / "pack", arrays=where).rejected)
    assert "pickled" in causes["1.jpg"] and "float64" in causes["2.jpg"] and "no latent" in causes["3.jpg"]
