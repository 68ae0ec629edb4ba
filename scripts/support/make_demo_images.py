"""Write a small synthetic image folder that a model can learn: photo-sized JPEGs of shapes on textured ground."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# Each class has its own number of corners and its own hue, of 255.
CLASSES = {"disc": (40, 0), "hexagon": (6, 42), "square": (4, 95), "triangle": (3, 165)}


def picture(name: str, rng: np.random.Generator) -> Image.Image:
    corners, hue = CLASSES[name]
    width, height = (500, 375) if rng.random() < 0.7 else (375, 500)
    ground = rng.integers(60, 170, (9, 9, 1)) + rng.integers(0, 40, (9, 9, 3))
    image = Image.fromarray(ground.astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(6, 12)):
        shade = (int(hue + rng.integers(-14, 15)) % 256, *rng.integers(130, 256, 2).tolist())
        colour = Image.new("HSV", (1, 1), shade).convert("RGB").getpixel((0, 0))
        circle = rng.uniform(0, width), rng.uniform(0, height), rng.uniform(35, 80)
        draw.regular_polygon(circle, corners, rng.uniform(0, 360), colour)
    # Grain makes the files as large, and as slow to decode, as photos.
    grain = rng.integers(-20, 21, (height, width, 1), np.int16)
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--per-class", type=int, default=300)
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists. Name a new folder.")

    def write(name: str, number: int) -> None:
        rng = np.random.default_rng([CLASSES[name][0], number])
        picture(name, rng).save(arguments.folder / name / f"{number:05d}.jpg", quality=92)

    with ThreadPoolExecutor() as threads:
        for name in CLASSES:
            (arguments.folder / name).mkdir(parents=True)
            list(threads.map(write, [name] * arguments.per_class, range(arguments.per_class)))
    print(f"Wrote {len(CLASSES) * arguments.per_class:,} synthetic images")


if __name__ == "__main__":
    main()
