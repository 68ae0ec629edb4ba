"""Importing Ultralytics patches Pillow, OpenCV and torch, so the tests that need it run in a process of their own."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, lacking, python
from tests.support.servers import loopback_only

sys.path.append(str(ROOT / "scripts/benchmarks"))

WITHOUT = """
import sys
import imgpack.adapters.ultralytics
assert not {"ultralytics", "torch"} & sys.modules.keys()
sys.modules["ultralytics"] = None
try:
    from imgpack.adapters.ultralytics import PoseTrainer
except imgpack.ImgpackError as error:
    print(error)
"""


def test_it_is_imported_only_with_a_class_and_is_named_if_missing():
    assert 'Install the "ultralytics" extra' in python(WITHOUT)


@pytest.mark.slow
def test_with_ultralytics(tmp_path):
    if not importlib.util.find_spec("ultralytics"):
        lacking("ultralytics")
    from yolo_shapes import offline_environment

    environment = os.environ | offline_environment(tmp_path) | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    tests = ROOT / "tests/adapters/with_ultralytics.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests", tests]
    result = subprocess.run(loopback_only(command), env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, (result.stdout + result.stderr)[-8000:]
