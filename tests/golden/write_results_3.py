"""Writes version 3's results file: `python -m tests.golden.write_results_3 NEW_FILE`. It is never written again."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from imgpack import bench
from tests.support import shapes

if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        os.chdir(work)
        annotations = shapes.write(Path("shapes"), 8)["annotations"]
        options = {"formats": ["lmdb"], "only": ["imgpack-cpu"], "samples": 32, "batch_size": 8, "size": 64}
        bench.run(
            "shapes/images",
            "report",
            annotations=annotations,
            recipe="yolo",
            step_ms=1,
            seconds=0.05,
            repeats=1,
            **options,
        )
        shutil.move("report/results.json", target)
