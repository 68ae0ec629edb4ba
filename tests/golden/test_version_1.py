"""Files that commit 092b0a6 wrote still open, whole, and give the same batches. Do not edit these tests to pass."""

import csv
import hashlib
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import simplejpeg
from click.testing import CliRunner

import imgpack
from imgpack import bench
from imgpack.cli import main
from tests.golden import observe

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

GOLDEN = Path(__file__).with_name("v1")
FORMATS = ("webdataset", "lmdb", "hdf5", "tfrecord", "beton", "parquet")
PACKS, SAVED, STATES, PICKLES = (
    json.loads((GOLDEN / f"{name}.json").read_bytes()) for name in ("packs", "saved-indexes", "states", "pickles")
)


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("name", PACKS)
def test_a_pack_gives_its_samples_and_each_presets_batches(name):
    dataset = imgpack.open(GOLDEN / "packs" / name)
    assert observe.samples(dataset) | {"presets": observe.presets(dataset)} == PACKS[name]
    assert "are sound" in command("verify", GOLDEN / "packs" / name)


@pytest.mark.parametrize("format", FORMATS)
def test_seek_records_are_used(format, monkeypatch):
    """A record that was refused would give the same pixels, but through libjpeg-turbo."""
    dataset = imgpack.open(GOLDEN / "packs" / format)
    baseline = dataset.subset(["progressive" not in key for key in dataset.table["key"].to_pylist()])
    expected = observe.batches(observe.loader(baseline, cut=False))
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *_, **__: pytest.fail("a JPEG was decoded whole"))
    assert observe.batches(observe.loader(baseline)) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_packing_still_writes_the_same_bytes(format, tmp_path):
    imgpack.pack(GOLDEN / "photos", tmp_path, format, shard_size=None if format in ("lmdb", "beton") else "30kB")
    then, now = files_of(GOLDEN / "packs" / format), files_of(tmp_path)
    assert now.keys() == then.keys()
    # The other files' bytes depend on libraries' versions, and beton has re-encoded JPEGs.
    ours = [name for name in then if format != "beton" and name.endswith((".tar", ".tfrecord", ".idx", ".seek"))]
    assert [name for name in ours if now[name] != then[name]] == []
    assert json.loads(now["imgpack.json"])["version"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PACKS if "/" not in name])
def test_a_lost_index_is_rebuilt_from_the_data_files(name, tmp_path):
    pack = shutil.copytree(GOLDEN / "packs" / name, tmp_path / "pack")
    for path in (*pack.glob("*.arrow"), *pack.glob("*.seek")):
        path.unlink()
    command("index", pack)
    assert observe.samples(imgpack.open(pack)).items() <= PACKS[name].items()
    assert all(path.read_bytes() == (pack / path.name).read_bytes() for path in GOLDEN.glob(f"packs/{name}/*.seek"))


@pytest.mark.parametrize("format", ["webdataset", "lmdb"])
def test_a_pack_can_be_appended_to(format, tmp_path):
    pack = shutil.copytree(GOLDEN / f"packs/appended-{format}", tmp_path / "pack")
    assert imgpack.pack(GOLDEN / "photos", pack, append=True).count == 2
    found = observe.samples(imgpack.open(pack))
    assert found["rows"][:6] == PACKS[f"appended-{format}"]["rows"]
    assert found["classes"] == ["dog", "cat", "öwl"]


def saved_for_a_copy(name, folder):
    """Copy the data, and file its saved index as version 1 does: by a digest of the path, stamped with the files."""
    path, is_folder = folder / SAVED[name]["path"], name != "file"
    (shutil.copytree if is_folder else shutil.copy)(GOLDEN / path.name, path)
    for each in (*path.rglob("*"), path):
        os.utime(each, ns=(observe.TIME, observe.TIME))
    files = [path / row[0] for row in SAVED[name]["samples"]["rows"]] if is_folder else [path]
    stamp = hashlib.sha256(b"%d" % (len(files) if is_folder else 0))
    for file in files:
        stamp.update(b"%s\0%d %d\0" % (os.fsencode(file), file.stat().st_size, observe.TIME))
    digest = hashlib.sha256(json.dumps([str(path)] if is_folder else [str(path), None, None]).encode()).hexdigest()
    slot = folder / "indexes" / f"{path.name.replace('.', '_')}-{digest[:16]}"
    summary = shutil.copytree(GOLDEN / "saved-indexes" / name, slot) / "saved.json"
    summary.write_text(json.dumps(json.loads(summary.read_bytes()) | {"path": str(path), "stamp": stamp.hexdigest()}))
    return path, slot.parent


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_index_is_found_and_used(name, tmp_path):
    path, index_dir = saved_for_a_copy(name, tmp_path)
    dataset = imgpack.open(path, index_dir=index_dir)
    assert observe.samples(dataset) == SAVED[name]["samples"]
    assert observe.presets(dataset) == SAVED[name]["presets"]
    assert json.loads(command("info", path, "--index-dir", index_dir, "--json"))["seek_index_bytes"] > 0


@pytest.mark.parametrize("name", STATES)
def test_a_loader_state_resumes_at_the_same_batch(name):
    dataset, options, pinned = imgpack.open(GOLDEN / "packs/webdataset"), observe.ORDERS[name], STATES[name]
    fresh = observe.loader(dataset, **options)
    assert [observe.batches(fresh), observe.batches(fresh)] == pinned["epochs"]
    for state, batches_done in ((pinned["between"], 0), (pinned["within"], 1)):
        resumed = observe.loader(dataset, seed=0, **options)
        resumed.load_state_dict(state)
        assert observe.batches(resumed) == pinned["epochs"][1][batches_done:]


@pytest.mark.slow
def test_a_pickled_recipe_of_every_step_draws_as_it_did():
    recipe = pickle.loads((GOLDEN / "pickles/recipe.pickle").read_bytes())
    dataset = imgpack.open(GOLDEN / "packs/webdataset")
    assert [observe.batches(observe.loader(dataset, recipe, seed=seed)) for seed in range(6)] == PICKLES["recipe"]


@pytest.mark.parametrize("name", PICKLES["datasets"])
def test_a_pickled_dataset_reads_and_loads(name):
    data = (GOLDEN / f"pickles/{name}.pickle").read_bytes()
    dataset = pickle.loads(data.replace(observe.ROOT_MARK, str(GOLDEN).encode("raw_unicode_escape")))
    expected = PICKLES["datasets"][name]
    assert observe.samples(dataset) == expected
    loaded = [key for keys, _ in observe.batches(observe.loader(dataset)) for key in keys]
    assert loaded == [row[0] for row in expected["rows"]]


@pytest.mark.slow
def test_a_results_file_draws_with_all_its_rows(tmp_path):
    bench.report(GOLDEN / "results.json", tmp_path)
    rows = json.loads((GOLDEN / "results.json").read_bytes())["rows"]
    with (tmp_path / "results.csv").open() as file:
        drawn = [(line["stage"], line["loader"], float(line["rate"] or 0)) for line in csv.DictReader(file)]
    assert drawn == [(row["case"]["stage"], row["case"]["loader"], row["rate"] or 0) for row in rows]
    fastest = max(row["rate"] for row in rows if row["case"]["stage"] == "load" and row["rate"])
    assert all(f"{fastest:,.0f}" in (tmp_path / name).read_text() for name in ("report.html", "report.md"))
