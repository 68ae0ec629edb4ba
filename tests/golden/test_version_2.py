"""Files of version 2 still open, whole, and give the same batches. Do not edit these tests to pass."""

import csv
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import imgpack
from imgpack import bench
from imgpack.dataset import view_of
from tests.golden import observe
from tests.golden.write import FORMATS
from tests.golden.write_version_2 import RECIPES, batches, loader, samples
from tests.support import cli

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

GOLDEN = Path(__file__).with_name("v2")
EXPECTED = json.loads((GOLDEN / "expected.json").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_pack_gives_its_fields_and_batches_and_its_index_can_be_rebuilt(format, tmp_path):
    dataset = imgpack.open(GOLDEN / "packs" / format)
    assert samples(dataset) == EXPECTED["samples"]
    assert {name: batches(loader(dataset, recipe)) for name, recipe in RECIPES.items()} == EXPECTED["batches"]
    assert "are sound" in cli("verify", GOLDEN / "packs" / format)
    copy = shutil.copytree(GOLDEN / "packs" / format, tmp_path / "copy")
    (copy / "index-00000.arrow").unlink()
    cli("index", copy)
    assert samples(imgpack.open(copy)) == EXPECTED["samples"]


def test_a_state_with_buckets_resumes():
    resumed = loader(imgpack.open(GOLDEN / "packs/hdf5"), RECIPES["buckets"])
    resumed.load_state_dict(EXPECTED["state"])
    assert EXPECTED["state"]["version"] == 2 and batches(resumed) == EXPECTED["batches"]["buckets"][1:] != []


def test_a_saved_index_with_fields_is_used(tmp_path):
    file = shutil.copy(GOLDEN / "alone.tfrecord", tmp_path)
    os.utime(file, ns=(observe.TIME, observe.TIME))
    cli("index", file, "--index-dir", tmp_path / "indexes")
    (slot,) = (path.parent for path in (tmp_path / "indexes").glob("*/saved.json"))
    stamp = json.loads((slot / "saved.json").read_bytes())["stamp"]  # which depends on the file's path
    shutil.rmtree(slot)
    summary = shutil.copytree(GOLDEN / "saved-index", slot) / "saved.json"
    summary.write_text(json.dumps(json.loads(summary.read_bytes()) | {"stamp": stamp}))
    dataset = imgpack.open(file, index_dir=tmp_path / "indexes")
    assert view_of(dataset).source.column("crc") is not None and samples(dataset) == EXPECTED["samples"]


def test_pickles_load():
    assert pickle.loads((GOLDEN / "recipes.pickle").read_bytes()) == RECIPES
    joined = pickle.loads((GOLDEN / "joined.pickle").read_bytes().replace(observe.ROOT_MARK, os.fsencode(GOLDEN)))
    assert samples(joined) == EXPECTED["samples"]


def test_names_keep_their_parameters_and_commands_their_flags():
    for name, parameters in EXPECTED["names"].items():
        assert observe.broken_parameters(parameters, observe.parameters(observe.public_objects()[name])) == [], name
    assert all(set(flags) <= set(observe.command_line()[name]) for name, flags in EXPECTED["flags"].items())


@pytest.mark.slow
def test_a_results_file_draws_with_all_its_rows(tmp_path):
    bench.report(GOLDEN / "results.json", tmp_path)
    rows = json.loads((GOLDEN / "results.json").read_bytes())["rows"]
    with (tmp_path / "results.csv").open() as file:
        drawn = [(line["stage"], line["storage"], float(line["rate"])) for line in csv.DictReader(file)]
    assert drawn == [(row["case"]["stage"], row["case"]["storage"], round(row["rate"], 4)) for row in rows]
    assert "--encode lossless" in (tmp_path / "report.html").read_text()
