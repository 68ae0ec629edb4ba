"""Pictures of coloured rectangles, with every kind of field. Each field tells where the same rectangles are."""

import json

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from tests.support import encoded, write_files

CLASSES = ["red", "green", "blue"]
CATEGORY_IDS = [3, 7, 90]
COLOURS = np.array([(0, 0, 0), (250, 0, 0), (0, 250, 0), (0, 0, 250)], np.uint8)  # by the mask's numbers
KEYPOINTS = ["nose", "left_foot", "right_foot"]
DEPTH_STEP = 20_000  # from one of the mask's numbers to the next


def paint(seed):
    """A mask, and its rectangles as (class, box). Each class has a third of the width. Seed 5 has no rectangles."""
    rng = np.random.default_rng(seed)
    width, height = 120 + 24 * (seed % 4), 180 - 20 * (seed % 5)
    mask, objects = np.zeros((height, width), np.uint8), []
    for third, label in enumerate(rng.permutation(3).tolist()[: 0 if seed == 5 else rng.integers(1, 4)]):
        left, top = third * width // 3 + 2 * int(rng.integers(3)), 2 * int(rng.integers(height // 4))
        box = [left, top, left + 2 * int(rng.integers(13, 17)), top + 2 * int(rng.integers(15, height // 4))]
        mask[box[1] : box[3], box[0] : box[2]] = label + 1
        objects.append((label, box))
    return mask, objects


def annotation(label, box, mask, number):
    """The red ones have run lengths, and the others polygons."""
    left, top, right, bottom = box
    outline = [[left, top, right, top, right, bottom, left, bottom]]
    if label == 0:
        runs = coco.encode(np.asfortranarray(mask == 1, np.uint8))
        outline = {"size": runs["size"], "counts": runs["counts"].decode()}
    points = [(left + right) / 2, top + 8, 2, left + 8, bottom - 8, 2, right - 8, bottom - 8, 1]
    place = {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
    return {"id": number, "category_id": CATEGORY_IDS[label], "segmentation": outline, "keypoints": points, **place}


def write(root, count, first=0):
    """Returns the options that open `root / "images"`."""
    files, images, annotations = {}, [], []
    for seed in range(first, first + count):
        mask, objects = paint(seed)
        picture, name = COLOURS[mask], f"{seed:03d}"
        files[f"images/{name}.jpg"] = encoded(picture, quality=98, subsampling=0)
        files[f"masks/{name}.png"] = encoded(mask, "PNG")
        files[f"depths/{name}.png"] = encoded(mask.astype(np.uint16) * DEPTH_STEP, "PNG")
        files[f"small/{name}.png"] = encoded(Image.fromarray(picture).reduce(2), "PNG")
        files[f"texts/{name}.txt"] = f"picture {seed}\ndéjà vu {seed}\n".encode()
        images.append({"id": 100 + seed, "file_name": f"{name}.jpg", "width": mask.shape[1], "height": mask.shape[0]})
        annotations += [annotation(*x, mask, 10 * seed + at) | {"image_id": 100 + seed} for at, x in enumerate(objects)]
    categories = [
        {"id": number, "name": name, "keypoints": KEYPOINTS, "skeleton": [[1, 2], [1, 3]]}
        for number, name in zip(CATEGORY_IDS, CLASSES, strict=True)
    ]
    files["coco.json"] = json.dumps({"images": images, "annotations": annotations, "categories": categories}).encode()
    write_files(root, files)
    masks = {"mask": root / "masks", "depth": root / "depths"}
    return {"annotations": root / "coco.json", "masks": masks, "pairs": root / "small", "captions": root / "texts"}


def fields_of(dataset):
    """Every sample's key and fields, in a form that compares."""

    def plain(value):
        return (value.dtype.name, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value

    return [(sample.key, {name: plain(value) for name, value in sample.fields.items()}) for sample in dataset]
