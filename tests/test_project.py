"""The package as it is installed."""

import os
import re
import subprocess
import sys

import pytest

from imgpack.errors import EXTRAS
from imgpack.options import FORMATS
from tests.support import ROOT, peer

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
