"""`edit(add_fields=...)` touches no shard, and every other command knows what it added."""

import json
import pickle
import shutil
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from pyarrow import feather

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack import augment as A
from imgpack.dataset.stream_dataset import stream_of
from imgpack.storage import LocalPlace
from tests.support import cli, encoded, files_of, picture, write_files
from tests.support.servers import served

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
COUNT = 12
KEYS = [f"{'ab'[n // 6]}/{n:02d}.jpg" for n in range(COUNT + 2)[:COUNT]] + ["b/12.jpg", "b/13.jpg"]
LATENTS = np.random.default_rng(0).normal(size=(COUNT + 2, 2, 3)).astype(np.float16)
CROP = A.Recipe([A.RandomResizedCrop(16)])


def item(number, **more):
    key = KEYS[number]
    return {"image": encoded(picture(number, 24, 20)), "key": key, "label": key[0], "site": number % 2, **more}


def values_of(number):
    mask = np.full((20, 24), number % 3, np.uint8)
    return {"latent": LATENTS[number], "tokens": np.arange(number % 4), "caption": [f"text {number}"], "mask": mask}


def add_all(pack):
    fields = {name: [values_of(number)[name] for number in range(COUNT)] for name in values_of(0)}
    return imgpack.edit(pack, add_fields=fields | {"score": np.arange(COUNT) / 2})


def check(samples, numbers=range(COUNT)):
    samples = sorted(samples, key=lambda sample: sample.key)
    assert [sample.key for sample in samples] == [KEYS[number] for number in numbers]
    for sample, number in zip(samples, numbers, strict=True):
        assert sample.fields.keys() == values_of(0).keys() and sample.extras.get("score", number / 2) == number / 2
        assert all(np.array_equal(sample.fields[name], value) for name, value in values_of(number).items())
        assert sample.extras["site"] == number % 2 and ("score" in sample.extras or number >= COUNT)


@pytest.fixture
def pack(tmp_path):
    imgpack.pack(map(item, range(COUNT)), tmp_path / "pack", shard_size="15kB")
    return tmp_path / "pack"


@pytest.mark.slow
def test_no_shard_is_touched_and_removing_restores_every_byte(format, tmp_path):
    imgpack.pack(map(item, range(COUNT)), pack := tmp_path / "pack", format)
    before = files_of(pack)
    stamps = {name: (pack / name).stat().st_ino for name in before if name != "imgpack.json"}
    assert add_all(pack).added_fields == [*values_of(0), "score"]
    assert (
        stamps == {name: (pack / name).stat().st_ino for name in stamps}
        and json.loads(before["imgpack.json"])["version"] == 1
    )
    dataset = imgpack.open(pack)
    check(dataset), check(pickle.loads(pickle.dumps(dataset))), check(imgpack.open(pack, stream=True))
    assert len(dataset.filter(where=pc.field("score") > 4)) == 3
    for batch in imgpack.Loader(dataset, 5, CROP, shuffle=True, output="numpy"):
        assert np.array_equal(batch.fields["latent"], LATENTS[batch.indices])
        assert batch.fields["mask"][:, 0, 0].tolist() == (batch.indices % 3).tolist()
    cli("verify", pack)
    imgpack.edit(pack, drop_fields=[*values_of(0), "score"])
    assert files_of(pack) == before


def test_the_files_are_standard_ones(pack):
    add_all(pack)
    files = {each["name"]: each for each in json.loads((pack / "imgpack.json").read_text())["added"]}
    assert np.array_equal(np.load(pack / files["latent"]["data"], mmap_mode="r"), LATENTS[:COUNT])
    assert np.load(pack / files["tokens"]["data"]).tolist() == [0, 0, 1, 0, 1, 2] * 3
    assert len(zipfile.ZipFile(pack / files["mask"]["data"]).namelist()) == COUNT
    scores = feather.read_table(pack / files["score"]["table"])
    assert scores["value"].type == pa.float64() and scores["key"][3].as_py().decode() == KEYS[3]


def shuffled_batches(pack, **options):
    for batch in imgpack.Loader(imgpack.open(pack), 5, images=False, shuffle=True, **options):
        yield batch.keys, torch.from_numpy(LATENTS)[batch.indices]


def saved(path, write):
    write(path)
    return path


BACKWARDS = {"key": KEYS[:COUNT][::-1], "latent": list(LATENTS[:COUNT][::-1])}
FORMS = {
    "tensor": lambda pack, folder: torch.from_numpy(LATENTS[:COUNT]),
    "memory map": lambda pack, folder: np.load(saved(folder / "a.npy", lambda x: np.save(x, LATENTS[:COUNT])), "r"),
    "file": lambda pack, folder: saved(folder / "a.npy", lambda path: np.save(path, LATENTS[:COUNT])),
    "frame": lambda pack, folder: pd.DataFrame(BACKWARDS),
    "columns": lambda pack, folder: {"file": [key[2:-4] for key in KEYS[:COUNT]], "values": LATENTS[:COUNT]},
    "by key": lambda pack, folder: dict(zip(*BACKWARDS.values(), strict=True)),
    "arrow": lambda pack, folder: pa.table(
        {"key": KEYS[:COUNT], "latent": pa.FixedShapeTensorArray.from_numpy_ndarray(LATENTS[:COUNT])}
    ),
    "batches": lambda pack, folder: shuffled_batches(pack),
    "list of batches": lambda pack, folder: list(shuffled_batches(pack)) * 2,
    "folder": lambda pack, folder: saved(
        folder, lambda x: [np.save(x / f"{n:02d}.npy", LATENTS[n]) for n in range(COUNT)]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_values_in_any_form(pack, form, tmp_path):
    (tmp_path / "given").mkdir()
    imgpack.edit(pack, add_fields={"latent": FORMS[form](pack, tmp_path / "given")})
    (batch,) = imgpack.Loader(imgpack.open(pack), COUNT, images=False, output="numpy")
    assert batch.fields["latent"].tobytes() == LATENTS[:COUNT].tobytes() and batch.fields["latent"].shape == (
        COUNT,
        2,
        3,
    )


def test_the_command(pack, tmp_path):
    (tmp_path / "t.csv").write_text(
        "file,caption,score\n" + "".join(f"{key},one,1.5\n{key},two,1.5\n" for key in KEYS[:COUNT])
    )
    options = ["--add-fields", f"caption={tmp_path / 't.csv'}", "--add-fields", f"score={tmp_path / 't.csv'}"]
    before = files_of(pack)
    assert "caption, score" in cli("edit", pack, *options, "--dry-run") and files_of(pack) == before
    cli("edit", pack, *options)
    assert imgpack.open(pack)[2].fields["caption"] == ["one", "two"] and imgpack.open(pack)[2].extras["score"] == 1.5
    assert "caption" in cli("info", pack) and "Fields removed: caption" in cli("edit", pack, "--drop-fields", "caption")


def test_replacing_and_removing_what_the_shards_hold(tmp_path):
    imgpack.pack((item(n, **values_of(n)) for n in range(COUNT)), pack := tmp_path / "pack", shard_size="15kB")
    imgpack.edit(
        pack, add_fields={"latent": {KEYS[1]: LATENTS[0]}, "site": {KEYS[1]: "x"}, "tokens": np.ones((COUNT, 2))}
    )
    imgpack.edit(pack, drop_fields="caption")
    imgpack.edit(pack, relabel={KEYS[2]: "b"}, drop=[KEYS[0]])
    first, second, *_ = dataset = imgpack.open(pack)
    assert dataset.fields == ["mask", "latent", "tokens"] and (first.extras, second.extras) == (
        {"site": "x"},
        {"site": 0},
    )
    assert np.array_equal([first.fields["latent"], second.fields["latent"]], LATENTS[[0, 2]]) and second.label == 1
    cli("verify", pack)
    imgpack.edit(pack, drop_fields=["latent", "site"])
    assert imgpack.open(pack).fields == ["mask", "tokens"] and imgpack.open(pack)[0].extras == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (LATENTS[:5], "12 samples, but 'latent' has 5"),
        ([(KEYS[:5], LATENTS[:5])], "not given for 7 samples, such as 'a/05.jpg'"),
        ([(["a/99.jpg"], LATENTS[:1])], "'a/99.jpg', which names no one sample"),
        ([(KEYS[:COUNT], LATENTS[:COUNT]), (KEYS[:1], LATENTS[1:2])], "given twice for 'a/00.jpg'"),
        ([(KEYS[:6], LATENTS[:6]), (KEYS[6:COUNT], np.ones((6, 2, 3)))], "latent of 'b/06.jpg' .*float64"),
        ([(KEYS[:6], LATENTS[:5])], "6 keys, but 5 values"),
        ([(np.arange(COUNT), LATENTS[:COUNT])], r"Give \(batch.keys, values\)"),
        (iter([]), "no values came"),
    ],
)
def test_values_that_do_not_fit_change_nothing(pack, values, message):
    before = files_of(pack)
    with pytest.raises(ImgpackError, match=message):
        imgpack.edit(pack, add_fields={"score": list(range(COUNT)), "latent": values})
    assert files_of(pack) == before and not (pack / ".imgpack-partial").exists()


def test_what_it_cannot_do_is_refused_by_name(pack, shaped_packs, tmp_path):
    with pytest.raises(ImgpackError, match=r"mask of 'a/00.jpg' cannot be used: it is 3 x 3"):
        imgpack.edit(pack, add_fields={"mask": np.ones((COUNT, 3, 3), np.uint8)})
    with pytest.raises(ImgpackError, match="two edits"):
        imgpack.edit(pack, add_fields={"latent": LATENTS[:COUNT]}, drop=KEYS[:1])
    with pytest.raises(ImgpackError, match="'label' is taken"):
        imgpack.edit(pack, add_fields={"label": [0] * COUNT})
    with pytest.raises(ImgpackError, match="'boxes' is of its objects"):
        imgpack.edit(shutil.copytree(shaped_packs["lmdb"], tmp_path / "shapes"), drop_fields="boxes")
    add_all(pack)
    with pytest.raises(ImgpackError, match="'score' was added with --add-fields"):
        imgpack.edit(pack, add_columns={"key": KEYS[:1], "score": [1]})


def add_share(pack, rank):
    values = shuffled_batches(pack, rank=rank, world_size=5, pad=True)
    return imgpack.edit(pack, add_fields={"latent": values}, part=(rank + 1, 5)).waiting_for


@pytest.mark.slow
def test_ranks_each_add_their_share(pack):
    assert add_share(pack, 4) == [1, 2, 3, 4] and imgpack.open(pack).fields == []
    with pytest.raises(ImgpackError, match="handed in their shares"):
        imgpack.edit(pack, drop=KEYS[:1])
    with ProcessPoolExecutor(4, get_context("spawn")) as ranks:
        assert [] in list(ranks.map(add_share, [pack] * 4, range(4)))
    assert np.array_equal([sample.fields["latent"] for sample in imgpack.open(pack)], LATENTS[:COUNT])
    assert not (pack / ".imgpack-partial/shares").exists()


@pytest.mark.slow
def test_dropping_joining_converting_unpacking_and_urls(pack, format, tmp_path):
    add_all(pack)
    imgpack.pack(pack, tmp_path / "folded", format)
    assert not list((tmp_path / "folded").glob("added-*"))
    check(imgpack.open(tmp_path / "folded"))
    imgpack.edit(pack, drop=KEYS[6:COUNT]), imgpack.edit(tmp_path / "folded", drop=KEYS[:6])
    check(imgpack.open([pack, tmp_path / "folded"]))
    assert LATENTS[7].tobytes() not in b"".join(files_of(pack).values())
    with pytest.warns(ImgpackWarning, match="extras"):
        unpacked = imgpack.unpack(pack, tmp_path / "files")
    assert np.array_equal(
        imgpack.open(unpacked.source, no_labels=True, **unpacked.options)[3].fields["latent"], LATENTS[3]
    )
    with served(tmp_path) as server:
        check(imgpack.open(f"{server.url}/pack", cache_dir=tmp_path / "cache"), range(6))
        check(imgpack.open(f"{server.url}/pack", stream=True), range(6))


@pytest.mark.slow
def test_an_append_takes_values_from_its_source_or_leaves_the_field_out_until_they_come(pack):
    add_all(pack)
    imgpack.pack([item(12, **values_of(12))], pack, append=True)
    check(imgpack.open(pack), range(13))
    with pytest.warns(ImgpackWarning, match="last 1 sample came after"):
        imgpack.pack(map(item, range(14)), pack, append=True)
    with pytest.warns(ImgpackWarning, match="they start at index 13"):
        assert imgpack.open(pack).fields == []
    imgpack.edit(pack, drop=KEYS[:1])
    imgpack.edit(pack, add_fields={name: {KEYS[13]: value} for name, value in values_of(13).items()})
    check(imgpack.open(pack), range(1, 14))
    cli("verify", pack)


def test_a_class_map_reaches_an_added_mask(tmp_path):
    write_files(tmp_path / "images", {f"{n}.jpg": encoded(picture(n, 48, 40)) for n in range(3)})
    imgpack.pack(tmp_path / "images", pack := tmp_path / "pack", short_side=20)
    imgpack.edit(pack, add_fields={"mask": np.arange(3).repeat(48 * 40).reshape(3, 40, 48)})  # of the originals' size
    assert imgpack.edit(pack, class_map={2: 1}).shards == []
    assert [(x.fields["mask"].shape, x.fields["mask"].max()) for x in imgpack.open(pack)] == [
        ((20, 24), n) for n in (0, 1, 1)
    ]


def test_splits(tmp_path):
    imgpack.pack(map(item, range(COUNT)), tmp_path, split=(0.5, 0.5))
    with pytest.raises(ImgpackError, match="Edit each split's folder"):
        imgpack.edit(tmp_path, add_fields={"latent": LATENTS[:COUNT]})
    imgpack.edit(tmp_path, add_fields={"latent": BACKWARDS})
    imgpack.edit(tmp_path / "val", add_fields={"rank": list(range(6))})
    for sample in imgpack.open([tmp_path / "train", tmp_path / "val"]):
        assert np.array_equal(sample.fields["latent"], LATENTS[KEYS.index(sample.key)])
    assert imgpack.open(tmp_path / "val")[4].extras["rank"] == 4


def test_damage_is_found_and_never_blessed(pack):
    add_all(pack)
    imgpack.edit(pack, drop_fields="site")
    manifest = json.loads((pack / "imgpack.json").read_text())
    (pack / "imgpack.json").unlink()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert "options that it was packed with are lost" in cli("index", pack)
    assert json.loads((pack / "imgpack.json").read_text())["added"] == manifest["added"]
    data = pack / manifest["added"][0]["data"]
    data.write_bytes(data.read_bytes().replace(LATENTS[4].tobytes(), bytes(12)))
    assert KEYS[4] in cli("verify", pack, status=1) and "missing or damaged" in cli("index", pack, status=1)
    with pytest.raises(imgpack.DamagedError, match=KEYS[4]):
        imgpack.open(pack)[4]
    table = pack / manifest["added"][2]["table"]
    table.write_bytes(table.read_bytes().replace(b"text 3", b"text 4"))
    with pytest.raises(imgpack.DamagedError, match="--drop-fields caption"):
        imgpack.open(pack)
    imgpack.edit(pack, drop_fields="latent")
    (pack / "imgpack.json").unlink()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert table.name in cli("index", pack, status=1)


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("split", [None, (0.5, 0.5)])
def test_a_kill_at_any_step_leaves_the_old_pack_or_the_new(split, tmp_path, monkeypatch):
    imgpack.pack(map(item, range(COUNT)), tmp_path / "old", split=split)
    imgpack.edit(tmp_path / "old", add_fields={"latent": BACKWARDS})
    new = {"key": KEYS[:COUNT], "latent": np.zeros((COUNT, 1))}
    steps_left, seen = 0, set()

    def mortal(method):
        def step(*arguments):
            nonlocal steps_left
            if (steps_left := steps_left - 1) < 0:
                raise Killed
            return method(*arguments)

        return step

    for steps in range(100):
        pack, steps_left = shutil.copytree(tmp_path / "old", tmp_path / str(steps)), steps
        with monkeypatch.context() as patch:
            for name in "write", "_move", "remove", "remove_tree":
                patch.setattr(LocalPlace, name, mortal(getattr(LocalPlace, name)))
            try:
                imgpack.edit(pack, add_fields={"latent": new})
                break
            except Killed:
                pass
        parts = [pack / "train", pack / "val"] if split else [pack]
        (shape,) = {sample.fields["latent"].shape for part in parts for sample in imgpack.open(part)}
        seen.add(shape)
        imgpack.edit(pack, add_fields={"latent": new})
        cli("verify", pack)
    assert seen == {(2, 3), (1,)}


TEXTS = {key: f"see {key[2:4]} at shop.com" for key in reversed(KEYS[:COUNT])}


@pytest.mark.parametrize(
    "given",
    [
        list(TEXTS.items()),
        [[key[2:], text] for key, text in TEXTS.items()],
        [{"key": key, "caption": text} for key, text in TEXTS.items()],
        {key: [text] for key, text in TEXTS.items()},
        [(list(TEXTS), pa.array(TEXTS.values()))],
    ],
)
def test_values_that_come_with_keys_are_never_taken_by_their_order(pack, given):
    imgpack.edit(pack, add_fields={"caption": given})
    assert all(sample.fields["caption"] == [TEXTS[sample.key]] for sample in imgpack.open(pack))


def test_a_pandas_index_names_samples_and_never_places(tmp_path):
    imgpack.pack((item(n) | {"key": n} for n in range(COUNT)), tmp_path, split=(0.5, 0.5))
    backwards = pd.Series(range(COUNT), pd.Index(range(COUNT), name="key"))[::-1]
    imgpack.edit(tmp_path, add_fields={"whole": backwards, "batched": [(backwards.astype(str), backwards)]})
    assert all(x.extras["whole"] == x.extras["batched"] == int(x.key) for x in imgpack.open(tmp_path / "val"))
    with pytest.warns(ImgpackWarning, match="'latent' is given for no sample of train"):
        imgpack.edit(tmp_path, add_fields={"latent": {x.key: LATENTS[0] for x in imgpack.open(tmp_path / "val")}})


def test_odd_values_come_back_as_they_were_or_are_refused(pack):
    lists, neighbours = [list(range(n % 3)) for n in range(COUNT)], [KEYS[:2]] * COUNT
    spectra, times = torch.full((COUNT, 1), 1j).conj(), np.zeros(COUNT, "datetime64[ns]")
    imgpack.edit(pack, add_fields={"tokens": lists, "near": neighbours, "spectrum": spectra, "time": times})
    samples = list(imgpack.open(pack))
    assert [sample.fields["tokens"].tolist() for sample in samples] == lists
    assert samples[5].fields["spectrum"] == -1j and samples[5].extras["near"] == KEYS[:2]
    assert samples[5].extras["time"].startswith("1970-01-01")
    with pytest.raises(ImgpackError, match="masked"):
        imgpack.edit(pack, add_fields={"latent": np.ma.masked_less(LATENTS[:COUNT], 0)})


def test_appended_samples_keep_their_own_values_of_an_added_column(pack):
    imgpack.edit(pack, add_fields={"score": range(COUNT)})
    imgpack.pack([item(12, score=12)], pack, append=True)
    imgpack.edit(pack, drop=KEYS[:1])
    imgpack.pack([item(13, score=13)], pack, append=True)
    imgpack.edit(pack, add_fields={"score": {KEYS[1]: -1}})
    assert [sample.extras["score"] for sample in imgpack.open(pack)] == [-1, *range(2, 14)]


@pytest.mark.parametrize("split", [None, (0.5, 0.5)])
def test_an_append_does_not_discard_shares(split, tmp_path):
    imgpack.pack(map(item, range(COUNT)), tmp_path, split=split)
    pack = tmp_path / "val" if split else tmp_path
    imgpack.edit(pack, add_fields={"latent": shuffled_batches(pack)}, part=(1, 2))
    with pytest.raises(ImgpackError, match="handed in their shares"):
        imgpack.pack([item(12)], tmp_path, append=True)
    assert imgpack.edit(pack, add_fields={"latent": []}, part=(2, 2)).waiting_for == []  # a rank with no batch
    assert imgpack.open(pack).fields == ["latent"]


@pytest.mark.parametrize("edit", [{"drop_fields": "latent"}, {"add_fields": {"latent": LATENTS[2:]}}])
def test_an_append_names_the_hidden_field_that_is_in_its_way(edit, tmp_path):
    imgpack.pack((item(n, latent=LATENTS[n]) for n in range(COUNT)), pack := tmp_path / "pack")
    imgpack.edit(pack, **edit)
    items = [item(n, **sample.fields) for n, sample in enumerate(imgpack.open(pack))]
    items.append(items[0] | {"key": "new"})
    with pytest.raises(ImgpackError, match=r"still hold the 'latent'.* append to that"):
        imgpack.pack(items, pack, append=True)
    imgpack.pack(pack, tmp_path / "again")
    assert imgpack.pack(items, tmp_path / "again", append=True).count == 1


def test_a_streams_window_counts_the_bytes_of_added_arrays(pack):
    def sample_bytes():
        (part,) = stream_of(imgpack.open(pack, stream=True)).parts
        return part.sample_bytes

    before = sample_bytes()
    imgpack.edit(pack, add_fields={"latent": np.zeros((COUNT, 100_000), np.uint8)})
    assert sample_bytes() - before == pytest.approx(100_000, abs=100)


def test_a_pickle_from_before_an_edit_asks_to_be_opened_again(pack):
    imgpack.edit(pack, add_fields={"latent": LATENTS[:COUNT]})
    saved = pickle.dumps(imgpack.open(pack))
    imgpack.edit(pack, add_fields={"latent": LATENTS[2:]})
    with pytest.raises(ImgpackError, match="edited after it was opened, open it again"):
        pickle.loads(saved)[0].fields["latent"]
