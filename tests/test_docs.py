"""The manual's examples run, its links lead somewhere, and its reference names all that the code has."""

import importlib.util
import inspect
import re
import shutil

import numpy as np
import pytest

import imgpack
from imgpack.errors import EXTRAS
from imgpack.options import FORMATS, OpenOptions, PackOptions
from tests.support import ROOT, encoded, lacking, python, write_files
from tests.support.shards import write_tars

PAGES = [ROOT / "README.md", ROOT / "scripts/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def _prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def _anchors(page):
    headings = re.findall(r"^#+ (.+)", _prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in _anchors(target))


def test_links_lead_to_pages_and_headings_that_exist():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", _prose(page))]
    assert len(links) > 100
    assert [f"{page.name}: {link}" for page, link in links if not _leads_somewhere(page, link)] == []


def test_the_code_points_to_pages_that_exist():
    named = {name for file in ROOT.glob("imgpack/**/*.py") for name in re.findall(r"docs/\S+\.md", file.read_text())}
    assert "docs/loader.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_or_the_index_lists_every_page():
    listed = (ROOT / "README.md").read_text() + (ROOT / "docs/README.md").read_text()
    assert [page.name for page in PAGES if page.name != "README.md" and f"{page.name})" not in listed] == []


def _parameters(function):
    return [x.name for x in inspect.signature(function).parameters.values() if x.kind != x.VAR_KEYWORD]


def _beyond_opens(names):
    return [name for name in names if name not in _parameters(OpenOptions)]


def _attributes(kind):
    return [name for name in {*dir(kind), *getattr(kind, "__annotations__", ())} if not name.startswith("_")]


@pytest.mark.parametrize(
    ("section", "names"),
    [
        ("Extras", list(EXTRAS)),
        ("`imgpack.open", _parameters(imgpack.open) + _parameters(OpenOptions)),
        ("`imgpack.open", _attributes(imgpack.Dataset) + _attributes(imgpack.Sample)),
        ("`imgpack.pack", _beyond_opens(_parameters(imgpack.pack) + _parameters(PackOptions))),
        ("`imgpack.edit", _beyond_opens(_parameters(imgpack.edit))),
        ("`imgpack.unpack", _parameters(imgpack.unpack)),
        ("`imgpack.Loader", _parameters(imgpack.Loader) + _attributes(imgpack.Loader) + _attributes(imgpack.Batch)),
    ],
)
def test_the_reference_names_every_option_and_attribute(section, names):
    (text,) = [part for part in (ROOT / "docs/reference.md").read_text().split("\n## ") if part.startswith(section)]
    named = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.+?)`", text))))
    assert set(names) - named <= {"batch_sampler"}  # which is there for Lightning alone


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
    pages = ("README.md", "docs/augmentation.md", "docs/guides/classification.md", "docs/frameworks.md")
    examples = [code for page in pages for code in _examples(page)]
    assert len(examples) >= 7
    python("\n".join(examples), cwd=workspace)
    rows = [line.split(",") for line in (workspace / "predictions.csv").read_text().splitlines()[1:]]
    assert [row[0] for row in rows] == imgpack.open(workspace / "photos").table["key"].to_pylist()
    assert {row[1] for row in rows} <= {"cat", "dog", "owl"}


@pytest.mark.slow
def test_examples_of_captions_and_streaming_run(data, tmp_path):
    (tmp_path / "captions").symlink_to(data / "captions")
    write_tars(tmp_path / "shards", [9, 7])
    write_tars(tmp_path / "other-shards", [8], first=100)
    check = "assert sum(len(batch.keys) for batch in mixed) == 24"
    printed = python("\n".join([*_examples("docs/guides/captions-and-streaming.md"), check]), cwd=tmp_path)
    assert printed.count("['caption', ") == 2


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
    printed = python("\n".join(_examples("docs/guides/arrays.md")), cwd=tmp_path)
    assert int(re.search(r"(\d+)% of the held-out photos", printed)[1]) >= 85  # there are five classes
    assert printed.endswith("1 (4, 8, 8) {'camera': 'left'}\n")


@pytest.mark.slow
def test_examples_of_deep_pictures_run_and_a_small_model_learns_hela(data):
    printed = python("\n".join(_examples("docs/guides/medical-and-satellite.md")), cwd=data / "deep")
    assert float(re.search(r"held-out frame: (\S+)", printed)[1]) >= 0.7  # nuclei cover a quarter of it
    assert "uint16 torch.Size([3, 4, 64, 64])" in printed


@pytest.mark.slow
def test_examples_with_fields_run_and_a_small_model_learns_camvid(data):
    pages = ("docs/guides/detection-and-segmentation.md", "docs/fields.md", "docs/classes.md")
    printed = python("\n".join(code for page in pages for code in _examples(page)), cwd=data)
    assert printed.endswith("['bicycle', 'vehicle', 'motorcycle']\n")
    assert int(re.search(r"(\d+)% of the held-out pixels", printed)[1]) >= 70  # its commonest class has a third
