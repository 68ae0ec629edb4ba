"""The command line as a whole. What each command does is tested beside the code that does it."""

import dataclasses

import pytest

import imgpack
from imgpack.bench.options import BenchOptions
from imgpack.cli import main
from imgpack.options import OpenOptions, PackOptions
from imgpack.progress import images_per_second
from tests.support import cli

PYTHON_ONLY = {"storage_options", "verify", "loaders"}


@pytest.mark.parametrize(
    ("command", "options"), [("pack", PackOptions), ("bench", BenchOptions), ("info", OpenOptions)]
)
def test_every_option_is_a_flag(command, options):
    names = {field.name for kind in (options, OpenOptions) for field in dataclasses.fields(kind)} - PYTHON_ONLY
    text = cli(command, "--help")
    assert [name for name in names if f"--{name.replace('_', '-')} " not in text] == []


@pytest.mark.parametrize("command", sorted(set(main.commands) - {"doctor"}))
def test_a_path_that_does_not_exist_is_named_without_a_traceback(command, tmp_path):
    more = {"pack": ["out"], "unpack": ["out"]}.get(command, [])
    output = ["-o", tmp_path / "out.png"] if command in ("preview", "bench", "report") else []
    assert "absent" in cli(command, tmp_path / "absent", *(tmp_path / name for name in more), *output, status=1)


def test_a_low_rate_keeps_its_decimals():
    assert list(map(images_per_second, (0.25, 1, 1234.5))) == ["0.25 images/s", "1.00 images/s", "1,234 images/s"]


def test_a_plain_list_of_images_is_reported_as_one(photos, tmp_path):
    (tmp_path / "train.txt").write_text("".join(f"{sample.key}\n" for sample in imgpack.open(photos)))
    assert "train.txt, which lists the images" in cli("info", photos, "--labels", tmp_path / "train.txt")
