"""Train a small YOLO on painted shapes through imgpack's adapter and through Ultralytics' own loader, and compare.

python scripts/benchmarks/yolo_accuracy.py
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import imgpack
import yolo_shapes
from imgpack.adapters import ultralytics as adapter

_NAMES = {"detect": "Detection", "segment": "Segmentation", "pose": "Pose"}
_SCORED = {"detect": "box", "segment": "seg", "pose": "pose"}


def compare(root: Path, task: str, seeds: int, epochs: int) -> None:
    """Prints two rows of a table. Ultralytics' own validator scores every model, and ours checks it."""
    from ultralytics import YOLO, settings

    settings.update(sync=False, raytune=False)
    config = yolo_shapes.write_shapes(root / task, task, {"train": 192, "val": 200})
    packed = root / f"{task}-packed"
    imgpack.pack(config, packed)
    trainer, validator = (getattr(adapter, _NAMES[task] + role) for role in ("Trainer", "Validator"))
    for loader, how in {"imgpack": {"trainer": trainer, "data": packed}, "Ultralytics": {"data": config}}.items():
        scores, gap = [], 0.0
        for seed in range(seeds):
            model = YOLO(yolo_shapes.write_model(root, task), task)
            schedule = {"epochs": epochs, "close_mosaic": epochs // 4, "val": False, "save": False}
            model.train(**how, **schedule, **yolo_shapes.TRAINING, seed=seed, project=root / "runs")
            theirs = model.val(data=config, plots=False, project=root / "runs")
            ours = model.val(validator=validator, data=packed, plots=False, project=root / "runs")
            gap = max(gap, *(abs(ours.results_dict[name] - value) for name, value in theirs.results_dict.items()))
            scores.append(getattr(theirs, _SCORED[task]))
        columns = [[score.map50 for score in scores], [score.map for score in scores]]
        cells = [f"{statistics.mean(each):.3f} ({min(each):.3f} to {max(each):.3f})" for each in columns]
        print(f"| {task} | {loader} | {' | '.join(cells)} | {gap:.4f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=_NAMES, default=list(_NAMES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(yolo_shapes.offline_environment(Path(folder)))
        print("| Task | Loader | mAP50 | mAP50-95 | Greatest gap between the validators |\n|---|---|---|---|---|")
        for task in options.tasks:
            compare(Path(folder), task, options.seeds, options.epochs)


if __name__ == "__main__":
    main()
