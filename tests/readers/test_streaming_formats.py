"""MDS shards, LitData's chunks and `save_to_disk`'s folders, all from their own writers."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.dataset import view_of
from imgpack.errors import DamagedError
from imgpack.options import OpenOptions
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import Record
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.scan import records
from tests.support import cli, contents, encoded, files_of, peer
from tests.support.foreign import LABELS, PIXELS, PNGS, check, shard_members, write_tar
from tests.support.servers import served

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

JPEGS = [encoded(pixels) for pixels in PIXELS]
NAMES = ["cat", "dog", "owl"]


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def write_mds(folder, columns, rows, **options):
    with peer("streaming").MDSWriter(out=str(folder), columns=columns, **{"size_limit": 8000, **options}) as writer:
        for row in rows:
            writer.write(dict(zip(columns, row, strict=True)))
    return folder


def write_litdata(folder, rows, **options):
    writer = peer("litdata.streaming.writer").BinaryWriter(str(folder), chunk_size=5, **options)
    for number, row in enumerate(rows):
        writer[number] = row
    writer.done()
    writer.merge()
    return folder


def hub_dataset(rows=range(12)):
    datasets = peer("datasets")
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES), "text": datasets.Value("string")}
    columns = {
        "image": [{"bytes": PNGS[row], "path": f"{row}.png"} for row in rows],
        "label": [LABELS[row] for row in rows],
        "text": [f"photo {row}" for row in rows],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def pillow_images():
    return map(Image.fromarray, PIXELS)


def plain_mds(folder, **options):
    return write_mds(folder, {"x": "png", "y": "int"}, zip(PNGS, LABELS, strict=True), **options)


def plain_litdata(folder, **options):
    images = (peer("litdata.types").Image(bytes=data) for data in PNGS)
    return write_litdata(folder, zip(images, LABELS, strict=True), **options)


def plain_arrow(folder):
    hub_dataset().save_to_disk(str(folder), num_shards=3)
    return folder


WRITERS = {
    "mds": plain_mds,
    **{f"mds {codec}": lambda x, c=codec: plain_mds(x, compression=c) for codec in "zstd:7 br snappy gz bz2".split()},  # noqa: SIM905
    "litdata": plain_litdata,
    **{
        f"litdata {level}": lambda x, level=level: plain_litdata(
            x, compression="zstd:3", compression_level=level, compression_batch_size=2
        )
        for level in ("chunk", "batch", "sample")
    },
    "litdata dicts": lambda x: write_litdata(x, ({"image": i, "label": y} for i, y in zip(PNGS, LABELS, strict=True))),
    "arrow": plain_arrow,
}


def shards_in(folder):
    return sorted(path for path in folder.iterdir() if path.suffix != ".json")


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_opens_in_place_by_url_and_packed(tmp_path, kind):
    folder = WRITERS[kind](tmp_path / "data")
    before = files_of(folder)
    dataset = check(imgpack.open(folder))
    assert len(shards_in(folder)) == 3 and [sample.data for sample in dataset] == PNGS
    assert (view_of(dataset).source.spool.size == 0) == (kind in ("mds", "litdata", "litdata dicts", "arrow"))
    imgpack.pack(folder, tmp_path / "pack")
    assert contents(imgpack.open(tmp_path / "pack")) == contents(dataset)
    first = contents(imgpack.open(shards_in(folder)[0]))
    with served(tmp_path) as web:
        assert contents(imgpack.open(web.at(folder))) == contents(dataset)
        assert contents(imgpack.open(web.at(shards_in(folder)[0]))) == first == contents(dataset)[: len(first)]
    assert files_of(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_streams_by_its_own_counts_and_once_indexed(tmp_path, kind):
    folder = WRITERS[kind](tmp_path / "data")
    expected = contents(imgpack.open(folder))
    with served(tmp_path) as web:
        if kind != "arrow":  # whose folders do not count each file's rows
            assert contents(imgpack.open(web.at(folder), stream=True)) == expected
        cli("index", web.at(folder))
        assert contents(imgpack.open(web.at(folder), stream=True)) == expected
        shards_in(folder)[1].unlink()
        with pytest.raises(DamagedError, match="lacks 1 of the 3 files"):
            imgpack.open(web.at(folder), stream=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "arrow"])
def test_the_index_counts_each_files_samples(tmp_path, kind):
    shards = shards_in(WRITERS[kind](tmp_path))
    beside = DataFile.local(str(shards[0])).beside
    counts = {reader.name: found for reader in READERS.values() if reader.counts and (found := reader.counts(beside))}
    assert counts == {kind.split()[0]: {shard.name: len(imgpack.open(shard, no_labels=True)) for shard in shards}}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_a_missing_or_short_shard_is_an_error(tmp_path, kind):
    shard = shards_in(WRITERS[kind](tmp_path))[1]
    whole = shard.read_bytes()
    for size in (0, 3, 30, len(whole) // 2, len(whole) - 8 if kind == "arrow" else len(whole) * 2 // 3):
        shard.write_bytes(whole[:size])
        with pytest.raises(DamagedError, match=shard.name):
            imgpack.open(tmp_path)
    shard.unlink()
    with pytest.raises(DamagedError, match=f"lacks 1 of the 3 files.*{shard.name}"):
        imgpack.open(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
def test_damage_gives_only_our_own_errors(tmp_path, kind):
    shard = shards_in(WRITERS[kind](tmp_path))[0]
    whole, rng, refused = shard.read_bytes(), np.random.default_rng(0), 0
    for place in [*range(24), *rng.integers(24, 900, 40)]:
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ rng.integers(1, 256)]) + whole[place + 1 :])
        try:
            list(records(DataFile.local(str(shard)), kind.split()[0], OpenOptions()))
        except ImgpackError:
            refused += 1
    assert refused


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mds", "litdata", "litdata batch"])
def test_the_first_sample_comes_before_the_rest_is_read(tmp_path, kind):
    class Watched(DataFile):
        reach = 0

        def read(self, offset, size):
            self.reach = max(self.reach, offset + size)
            return super().read(offset, size)

    file = Watched.local(str(shards_in(WRITERS[kind](tmp_path))[0]))
    next(found for found in records(file, kind.split()[0], OpenOptions()) if isinstance(found, Record))
    assert 0 < file.reach < file.size / 2


@pytest.mark.parametrize(
    ("encoding", "images"),
    [
        ("pil", pillow_images),
        ("png", pillow_images),
        ("bytes", lambda: PNGS),
        ("ndarray", lambda: PIXELS),
        ("ndarray:uint8", lambda: PIXELS.transpose(0, 3, 1, 2)),
        ("ndarray:uint8:20,24,3", lambda: PIXELS),
    ],
)
def test_mds_image_encodings(tmp_path, encoding, images):
    check(imgpack.open(write_mds(tmp_path, {"x": encoding, "y": "uint8"}, zip(images(), LABELS, strict=True))))


@pytest.mark.slow
def test_every_mode_of_pillow_gives_its_picture(tmp_path):
    images = [Image.fromarray(PIXELS[0]).convert(mode) for mode in ("RGB", "L", "RGBA", "CMYK", "1", "LA", "YCbCr")]
    dataset = imgpack.open(write_mds(tmp_path / "modes", {"x": "pil"}, zip(images)))
    assert np.array_equal([sample.decode() for sample in dataset], [image.convert("RGB") for image in images])
    with pytest.warns(ImgpackWarning, match="kept no palettes"):
        imgpack.open(write_mds(tmp_path / "palette", {"x": "pil"}, [[images[0].convert("P")]]))


def test_mds_values_become_extras_captions_and_masks(tmp_path):
    columns = {"image": "jpeg", "label": "str", "text": "bytes", "score": "float32", "big": "str_int", "info": "json"}
    columns |= {"vector": "ndarray:int16", "file_name": "str", "mask": "pil"}
    masks = PIXELS[..., 0] // 64
    rows = [
        [JPEGS[n], NAMES[y], b"photo %d" % n, n / 2, 10**20, {"n": n}, np.int16([n, -1]), f"{n}.jpg", mask]
        for n, (y, mask) in enumerate(zip(LABELS, map(Image.fromarray, masks), strict=True))
    ]
    folder = write_mds(tmp_path, columns, rows)
    with pytest.warns(ImgpackWarning, match="'mask' are left out"):
        dataset = imgpack.open(folder)
    extras = {"text": "photo 3", "score": 1.5, "big": 10**20, "info": {"n": 3}, "vector": [3, -1]}
    assert contents(dataset)[3] == ("3.jpg", 1, extras, JPEGS[3]) and dataset.classes == NAMES
    sample = imgpack.open(folder, masks="mask", captions="text")[3]
    assert np.array_equal(sample.fields["mask"], masks[3]) and sample.fields["caption"] == ["photo 3"]


def test_a_count_that_looks_like_compression_is_a_count(tmp_path):
    folder = write_mds(tmp_path, {"x": "png"}, [PNGS[:1]] * 0x178, size_limit=None)  # zlib starts with 78 01
    assert len(imgpack.open(folder)) == 0x178


@pytest.mark.slow
def test_merged_mds_folders_and_decompressed_copies_give_each_sample_once(tmp_path):
    for part, rows in enumerate((slice(0, 7), slice(7, 12))):
        samples = zip(PNGS[rows], LABELS[rows], strict=True)
        write_mds(tmp_path / str(part), {"x": "png", "y": "int"}, samples, compression="zstd")
    check(imgpack.open(tmp_path))
    peer("streaming.base.util").merge_index(str(tmp_path), keep_local=True)
    packed = tmp_path / "0/shard.00000.mds.zstd"
    packed.with_suffix("").write_bytes(peer("zstd").decompress(packed.read_bytes()))
    check(imgpack.open(tmp_path))
    check(imgpack.open(f"{tmp_path}/*/shard.*"))
    packed.unlink()
    check(imgpack.open(tmp_path))
    shutil.copy(packed.with_suffix(""), tmp_path / "0/shard.00009.mds")
    with pytest.warns(ImgpackWarning, match=r"does not list 0/shard\.00009\.mds"):
        check(imgpack.open(tmp_path))


def test_folders_of_two_splits_are_not_read_as_one(tmp_path):
    plain_mds(tmp_path / "train/0"), plain_mds(tmp_path / "val/0")
    with pytest.raises(ImgpackError, match=f"several splits.*'{tmp_path}/train'"):
        imgpack.open(tmp_path)


@pytest.mark.parametrize("writer", ["mds", "litdata"])
def test_a_pickled_column_is_left_out_or_refused_by_name(tmp_path, writer):
    def written(pickled):
        row = {"image": Image.fromarray(PIXELS[0]), "label": 0, "more": 2, pickled: Trap(tmp_path / "ran")}
        if writer == "litdata":
            return write_litdata(tmp_path / pickled, [row])
        columns = {"image": "pil", "label": "int", "more": "int", pickled: "pkl"}
        return write_mds(tmp_path / pickled, columns, [row.values()])

    with pytest.warns(ImgpackWarning, match="'more' are left out"):
        assert imgpack.open(written("more")).labels.tolist() == [0]
    for name in ("image", "label"):
        with pytest.raises(ImgpackError, match=f"'{name}' is not read, since it is pickled"):
            imgpack.open(written(name))
    assert imgpack.open(tmp_path / "label", no_labels=True, image_key="image").labels is None
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["pil", "numpy", "tensor", "flat tensor", "file"])
def test_litdata_image_encodings(tmp_path, kind):
    torch = peer("torch")
    for number, data in enumerate(PNGS):
        (tmp_path / f"{number}.png").write_bytes(data)
    images = {
        "pil": pillow_images(),
        "numpy": PIXELS,
        "tensor": torch.tensor(PIXELS).permute(0, 3, 1, 2),
        "flat tensor": [torch.tensor(list(data), dtype=torch.uint8) for data in PNGS],
        "file": [str(tmp_path / f"{number}.png") for number in range(12)],
    }[kind]
    check(imgpack.open(write_litdata(tmp_path / "data", zip(images, map(torch.tensor, LABELS), strict=True))))


def test_litdata_trees_keep_their_names_and_values(tmp_path):
    jpeg = Image.open(io.BytesIO(JPEGS[0]))
    more = {"ok": True, "size": (24, 20.5), "tags": ["a", "b"], "vector": np.float32([0.5, 1])}
    lists = {"ids": [1, 2], "scores": [0.5], "flags": [True], "boxes": [[1, 2.5]], "none": []}
    lists["objects"] = [{"name": "a", "area": 1.5, "id": 3, "crowd": False, "note": None}]
    more |= lists
    dataset = imgpack.open(write_litdata(tmp_path, [{"input": {"photo": jpeg, "id": "x"}, "class": 0, "more": more}]))
    extras = {"input.id": "x", "more": {"ok": True, "size": [24, 20.5], "tags": ["a", "b"], "vector": [0.5, 1]}}
    extras["more"] |= lists
    assert contents(dataset) == [("chunk-0-0.bin/000000", 0, extras, encoded(jpeg))]


def test_the_label_in_a_longer_tuple_must_be_named(tmp_path):
    folder = write_litdata(tmp_path, zip(range(12), PNGS, LABELS, strict=True))
    with pytest.raises(ImgpackError, match=r"no names.*--label-key"):
        imgpack.open(folder)
    assert check(imgpack.open(folder, label_key="2"))[5].extras == {"0": 5}


@pytest.mark.parametrize("level", ["batch", "sample"])
def test_tuples_of_bytes_that_the_writer_does_not_compress(tmp_path, level):
    rows = zip(PNGS, LABELS, strict=True)
    check(imgpack.open(write_litdata(tmp_path, rows, compression="zstd", compression_level=level)))


def test_an_updated_chunk_takes_the_place_of_the_old_one(tmp_path):
    index = plain_litdata(tmp_path) / "index.json"
    updated = "chunk-0-0-u1f2e3d4c.bin"  # as `litdata.dataset_update` names it
    (tmp_path / "chunk-0-0.bin").rename(tmp_path / updated)
    shutil.copy(tmp_path / "chunk-0-1.bin", tmp_path / "chunk-0-0.bin")
    index.write_text(index.read_text().replace("chunk-0-0.bin", updated))
    with pytest.warns(ImgpackWarning, match=r"does not list chunk-0-0\.bin"):
        check(imgpack.open(tmp_path))


def test_chunks_that_cannot_be_read_say_why(tmp_path):
    index = plain_litdata(tmp_path) / "index.json"
    stated = json.loads(index.read_text())
    for change, cause in [({"encryption": {"level": "chunk"}}, "encrypted"), ({"item_loader": "TokensLoader"}, "Tok")]:
        index.write_text(json.dumps({**stated, "config": stated["config"] | change}))
        with pytest.raises(ImgpackError, match=f"does not read this kind of litdata.*{cause}"):
            imgpack.open(tmp_path)
    index.unlink()
    with pytest.raises(DamagedError, match=r"index\.json beside it"):
        imgpack.open(tmp_path)


def test_a_saved_dataset_keeps_its_names_and_ignores_cached_steps(tmp_path):
    loaded = peer("datasets").load_from_disk(str(plain_arrow(tmp_path)))
    loaded.map(lambda row: {"more": 1})
    assert list(tmp_path.glob("cache-*.arrow"))
    dataset = check(imgpack.open(tmp_path))
    assert dataset.classes == NAMES and contents(dataset)[3] == ("3.png", 1, {"text": "photo 3"}, PNGS[3])
    assert "3 arrow files" in cli("info", tmp_path)


@pytest.mark.slow
def test_a_dataset_dict_has_splits(tmp_path):
    datasets = peer("datasets")
    splits = {"train": hub_dataset(range(8)), "validation": hub_dataset(range(8, 12))}
    datasets.DatasetDict(splits).save_to_disk(str(tmp_path / "data"))
    with pytest.raises(ImgpackError, match="holds the splits train, val"):
        imgpack.open(tmp_path / "data")
    with served(tmp_path) as web:
        for name, source in {"local": tmp_path / "data", "remote": web.at(tmp_path / "data")}.items():
            imgpack.pack(source, tmp_path / name)
            check(imgpack.open(tmp_path / name / "train"), PIXELS[:8], LABELS[:8])
            assert check(imgpack.open(tmp_path / name / "val"), PIXELS[8:], LABELS[8:]).classes == NAMES
    datasets.DatasetDict({**splits, "extra": splits["train"]}).save_to_disk(str(tmp_path / "more"))
    with pytest.raises(ImgpackError, match=r"train, validation, extra.*Open one"):
        imgpack.open(tmp_path / "more")


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_any_arrow_stream_with_images_opens(tmp_path, compression):
    table = pa.table({"photo": pa.array([*PNGS, None], pa.large_binary()), "label": [*LABELS, 0]})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(tmp_path / "photos", table.schema, options=options) as writer:
        writer.write_table(table, 5)
    with pytest.warns(ImgpackWarning, match="1 of its samples have no image"):
        assert [sample.data for sample in imgpack.open(tmp_path / "photos")] == [*PNGS, b""]


def test_an_arrow_table_and_a_stray_index_beside_shards_are_passed_over(tmp_path):
    write_tar(tmp_path / "000.tar", shard_members())
    (tmp_path / "index.json").write_text('{"shards": [1], "chunks": {}}')
    with pa.ipc.new_stream(tmp_path / "scores.arrow", pa.schema({"score": pa.int8()})):
        pass
    check(imgpack.open(tmp_path))
