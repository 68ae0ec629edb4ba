"""Writes version 2's results file: `python -m tests.golden.write_results_2 NEW_FILE`. It is never written again."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from imgpack import bench

if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        os.chdir(work)
        shutil.copytree(Path(__file__).with_name("v1") / "photos", "photos")
        options = {"formats": ["webdataset", "lmdb"], "only": ["imgpack-cpu"], "samples": 64, "batch_size": 8}
        bench.run("photos", "report", size=32, step_ms=1, seconds=0.05, repeats=5, **options)
        shutil.move("report/results.json", target)
