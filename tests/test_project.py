"""The package as it is installed, and its documentation's examples."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import imgpack
from imgpack.errors import EXTRAS
from imgpack.options import FORMATS
from tests.support import ROOT, encoded, lacking, peer, python, write_files
from tests.support.shards import write_tars

CORE_ONLY = """
import importlib.util, sys, imgpack
assert not any(map(importlib.util.find_spec, ("torch", "nvidia", "tensorflow", "ffcv", "webdataset")))
assert "site-packages" in imgpack.__file__ and importlib.util.find_spec("imgpack.bench")
source = [sample.data for sample in imgpack.open(sys.argv[1])]
for name in sys.argv[2:]:
    imgpack.pack(sys.argv[1], name, name)
    assert [sample.data for sample in imgpack.open(name)] == source
try:
    imgpack.Loader(imgpack.open(sys.argv[1]))
except imgpack.ImgpackError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_wheel_and_a_git_install_work_with_the_core_dependencies_alone(photos, tmp_path):
    def run(*command):
        result = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    uv, inside = peer("uv").find_uv_bin(), tmp_path / "env/bin/python"
    run(uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT)
    run(uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "env")
    run(uv, "pip", "install", "--quiet", "--python", inside, next(tmp_path.glob("*.whl")))
    assert 'Install the "torch" extra' in run(inside, "-c", CORE_ONLY, photos, *FORMATS)
    assert list(tmp_path.glob("env/lib/*/site-packages/imgpack/py.typed"))
    run(uv, "pip", "uninstall", "--quiet", "--python", inside, "imgpack")
    run(sys.executable, "-m", "pip", "--python", inside, "install", "--quiet", "--no-deps", f"git+{ROOT.as_uri()}")
    assert "26," in run(tmp_path / "env/bin/imgpack", "info", "lmdb", "--no-near-duplicates")


def test_messages_name_the_packages_that_an_extra_has():
    declared = peer("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    def packages(extra):
        for requirement in declared[extra]:
            inner = re.fullmatch(r"imgpack\[(.+)\]", requirement)
            yield from packages(inner[1]) if inner else [re.match(r"[\w.-]+", requirement)[0]]

    assert {extra: " ".join(packages(extra)) for extra in declared} == EXTRAS


def _examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture
def workspace(photos, tmp_path):
    """What the examples call `photos`, `packed` and `photos-FORMAT`."""
    shutil.copytree(photos, tmp_path / "photos")
    imgpack.pack(photos, tmp_path / "packed", split="0.8,0.2")
    for name in FORMATS:
        imgpack.pack(photos, tmp_path / f"photos-{name}", name)
    return tmp_path


@pytest.mark.slow
def test_examples_of_use_run(workspace):
    examples = [code for page in ("README.md", "docs/augmentation.md", "docs/loader.md") for code in _examples(page)]
    assert len(examples) >= 7
    python("\n".join(examples), cwd=workspace)
    rows = [line.split(",") for line in (workspace / "predictions.csv").read_text().splitlines()[1:]]
    assert [row[0] for row in rows] == imgpack.open(workspace / "photos").table["key"].to_pylist()
    assert {row[1] for row in rows} <= {"cat", "dog", "owl"}


@pytest.mark.slow
def test_examples_of_streaming_run(tmp_path):
    write_tars(tmp_path / "shards", [9, 7])
    write_tars(tmp_path / "other-shards", [8], first=100)
    check = "assert sum(len(batch.keys) for batch in mixed) == 24"
    assert python("\n".join([*_examples("docs/streaming.md"), check]), cwd=tmp_path).count("['caption', ") == 2


@pytest.mark.slow
def test_the_jax_example_learns_and_compiles_once_without_torch(tmp_path):
    if not importlib.util.find_spec("jax"):
        lacking("jax")
    colours = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
    files = {
        f"{name}/{n}.jpg": encoded(np.full((40, 40 + n, 3), rgb, np.uint8))
        for name, rgb in colours.items()
        for n in range(7)
    }
    imgpack.pack(write_files(tmp_path / "colours", files), tmp_path / "packed/train")
    checks = """
import sys
assert "torch" not in sys.modules and step._cache_size() == 1 and not batch.valid.all()
assert sum(losses[-6:]) < 0.5 * sum(losses[:6]), losses
"""
    python("\n".join([*_examples("docs/jax.md"), checks]), cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("apart", ["tensorflow", "ffcv", None])
def test_examples_of_native_readers_run(workspace, apart):
    def library(code):
        return next((name for name in ("tensorflow", "ffcv") if name in code), None)

    if apart and not importlib.util.find_spec(apart):
        lacking(apart)
    examples = [code for code in _examples("docs/packs.md") if library(code) == apart]
    assert python("\n".join(examples), cwd=workspace).count("\n") == len(examples) > 0


@pytest.mark.slow
def test_a_linear_probe_learns_the_flowers_from_added_embeddings(data, tmp_path):
    (tmp_path / "flowers").symlink_to(data / "flowers")
    printed = python("\n".join(_examples("docs/array-fields.md")), cwd=tmp_path)
    assert int(re.search(r"(\d+)% of the held-out photos", printed)[1]) >= 85  # there are five classes
    assert printed.endswith("1 (4, 8, 8) {'camera': 'left'}\n")


@pytest.mark.slow
def test_examples_of_deep_pictures_run_and_a_small_model_learns_hela(data):
    printed = python("\n".join(_examples("docs/native-pixels.md")), cwd=data / "deep")
    assert float(re.search(r"held-out frame: (\S+)", printed)[1]) >= 0.7  # nuclei cover a quarter of it
    assert "uint16 torch.Size([3, 4, 64, 64])" in printed


@pytest.mark.slow
def test_examples_with_fields_run_and_a_small_model_learns_camvid(data):
    printed = python("\n".join([*_examples("docs/fields.md"), *_examples("docs/classes.md")]), cwd=data)
    assert printed.endswith("['bicycle', 'vehicle', 'motorcycle']\n")
    assert int(re.search(r"(\d+)% of the held-out pixels", printed)[1]) >= 70  # its commonest class has a third
