"""Painted shapes in YOLO's files, and a YOLO that is small enough to learn them in seconds on a CPU."""

import shutil
from pathlib import Path

import matplotlib
import numpy as np
import yaml
from PIL import Image, ImageDraw

NAMES = ["square", "triangle", "disc"]
_COLOURS = np.array([(220, 50, 50), (50, 200, 70), (60, 90, 230)])
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_OUTLINES = [
    np.array([(0, 0), (1, 0), (1, 1), (0, 1)]),
    np.array([(0.5, 0), (1, 1), (0, 1)]),
    (1 + np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])) / 2,
]
_KEYPOINTS = np.array([(0.5, 0.2), (0.3, 0.8), (0.7, 0.8)])  # the last two swap in a mirror
_SIZES = [(128, 96), (96, 128), (100, 100), (150, 75)]
_HEADS = {"detect": ["Detect", ["nc"]], "segment": ["Segment", ["nc", 8, 16]], "pose": ["Pose", ["nc", "kpt_shape"]]}
TRAINING = {"imgsz": 64, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.01, "warmup_epochs": 0, "plots": False}


def offline_environment(folder: Path) -> dict[str, str]:
    """Variables that keep Ultralytics off the network. It would download a font unless it finds one of that name."""
    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), folder / "Ultralytics" / name)
    return {"YOLO_CONFIG_DIR": str(folder), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}


def write_model(folder: Path, task: str) -> str:
    layers = [(8, 2), (16, 2), (32, 2), (32, 1), (32, 2), (32, 1)]  # channels and stride
    backbone = [[-1, 1, "Conv", [channels, 3, stride]] for channels, stride in layers]
    model = {"nc": len(NAMES), "kpt_shape": [3, 3], "backbone": backbone, "head": [[[3, 5], 1, *_HEADS[task]]]}
    path = folder / f"tiny-{task}.yaml"
    path.write_text(yaml.safe_dump(model))
    return str(path)


def write_shapes(root: Path, task: str, counts: dict[str, int]) -> str:
    """Returns the data.yaml. Every tenth picture has no objects."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            picture, lines = _paint(rng, task, objects=0 if number % 10 == 9 else rng.integers(1, 4))
            picture.save(root / f"images/{split}/{number:04d}.jpg", quality=90)
            (root / f"labels/{split}/{number:04d}.txt").write_text("".join(lines))
    config = {"path": str(root), "names": NAMES} | {split: f"images/{split}" for split in counts}
    config |= {"kpt_shape": [3, 3], "flip_idx": [0, 2, 1]} if task == "pose" else {}
    (root / "data.yaml").write_text(yaml.safe_dump(config))
    return str(root / "data.yaml")


def _paint(rng: np.random.Generator, task: str, objects: int) -> tuple[Image.Image, list[str]]:
    """Each object has a quarter of the picture to itself."""
    size = np.array(_SIZES[rng.integers(len(_SIZES))])
    picture = Image.fromarray(rng.integers(60, 160, (6, 6, 3), np.uint8)).resize(size.tolist(), Image.BICUBIC)
    lines = []
    for quarter in rng.permutation(4)[:objects]:
        label = rng.integers(len(NAMES))
        sides = rng.uniform(0.3, 0.48, 2)
        corner = np.array(divmod(quarter, 2)) / 2 + rng.random(2) * (0.5 - sides)
        outline = corner + sides * _OUTLINES[label]
        colour = _COLOURS[label] + rng.integers(-25, 25, 3)
        ImageDraw.Draw(picture).polygon((outline * size - 0.5).ravel().tolist(), tuple(colour.tolist()))
        box = [*corner + sides / 2, *sides]
        keypoints = np.column_stack([corner + sides * _KEYPOINTS, np.full(len(_KEYPOINTS), 2)])
        numbers = {"detect": box, "segment": outline.ravel(), "pose": [*box, *keypoints.ravel()]}[task]
        lines.append(f"{label} {' '.join(f'{number:.6f}' for number in numbers)}\n")
    return picture, lines
