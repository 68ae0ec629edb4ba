"""`augment.yolo` and Ultralytics' own training loader must give the same distribution of results.

Both augment the same pictures many times. Each result is reduced to some numbers, such as its count of small boxes or
its share of padding, and each number's mean and spread must agree to within chance.
"""

import colorsys
import itertools
import json
import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw

import imgpack
from imgpack import augment as A
from tests.support import python

pytestmark = pytest.mark.slow

SIZE, PICTURES = 128, 48
EPOCHS = {"boxes": 25, "outlines": 12}  # Ultralytics takes longer over outlines
SQUARE, SPECK, OTHER = range(3)  # the classes
ORANGE, BLUE = (170, 130, 90), (60, 90, 170)  # neither is grey or saturated after any default gain
CASES = {
    "defaults": ("boxes", {}),
    "no-mosaic": ("boxes", {"mosaic": 0.0}),
    "turned": ("boxes", {"degrees": 30.0, "shear": 15.0, "flipud": 0.5, "mosaic": 0.7}),
    "perspective": ("boxes", {"perspective": 0.003, "translate": 0.2}),
    "mixup": ("boxes", {"mixup": 0.5}),
    "turned-outlines": ("outlines", {"degrees": 30.0, "scale": 0.7}),
    # A mirrored mosaic with a share under 1 is known to differ. Ultralytics takes that share of the whole mosaic's
    # objects, and imgpack of those that show, so that at 0.3 about a third more of imgpack's pasted objects show.
    "pasted-mirror": ("outlines", {"copy_paste": 1.0}),
    "pasted-mirror-no-mosaic": ("outlines", {"copy_paste": 0.6, "mosaic": 0.0}),
    "pasted-from-another": ("outlines", {"copy_paste": 0.8, "copy_paste_mode": "mixup"}),
}
MOST_STANDARD_ERRORS = 4
# What may differ beyond chance. Ultralytics rounds each colour down, and the hue to 2 degrees. It also blends a
# picture's edges into the padding.
PIXEL_SLACK = {"hue": 2.1, "saturation": 0.01, "value": 1, "padding's value": 1, "padding": 0.01}
# After a rotation, it keeps one more sliver in about 100 images.
BOX_SLACK = 0.015

BY_ULTRALYTICS = """
import json, pickle, random, sys
import numpy as np
sys.modules["albumentations"] = None  # with which it would also blur
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset
from ultralytics.utils.ops import xywh2xyxy

root, size, cases, epochs = sys.argv[1], *map(json.loads, sys.argv[2:])
about = {"names": {0: "square", 1: "speck", 2: "other"}, "channels": 3}
for name, (kind, settings) in cases.items():
    random.seed(0)
    np.random.seed(0)
    config = get_cfg(overrides={"imgsz": size, "cache": "ram", **settings})
    dataset = build_yolo_dataset(config, f"{root}/{kind}/images", 16, about)
    samples = (dataset[at] for _ in range(epochs[kind]) for at in range(len(dataset)))
    results = [
        (x["img"].numpy()[:, 2::4, 2::4].copy(), xywh2xyxy(x["bboxes"].numpy()) * size, x["cls"].numpy().ravel())
        for x in samples
    ]
    with open(f"{root}/{name}.pickle", "wb") as file:
        pickle.dump(results, file)
"""


def draw_picture(rng):
    """Blue triangles on orange, more of them towards the top left, so that flips show. Gives their corners too."""
    width, height = rng.permutation([SIZE, rng.choice([64, 96, 128])]) * rng.choice([0.75, 1, 1.5])
    picture = Image.new("RGB", (int(width), int(height)), ORANGE)
    objects = []
    for label in rng.permutation([SQUARE, SQUARE, SPECK, OTHER]) if rng.random() < 0.95 else ():
        sides = {SQUARE: np.full(2, 0.2), SPECK: rng.uniform(0.012, 0.03, 2), OTHER: rng.uniform(0.05, 0.45, 2)}[label]
        sides = sides * max(width, height)
        corner = rng.random(2) ** 2 * ((width, height) - sides)
        triangle = corner + sides * [(0, 0), (1, 0.3), (0.4, 1)]
        ImageDraw.Draw(picture).polygon(triangle.ravel().tolist(), BLUE)
        objects.append((label, triangle / (width, height)))
    return picture, objects


def write_set(root, kind):
    rng = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(PICTURES):
        picture, objects = draw_picture(rng)
        picture.save(root / f"images/{number}.jpg", quality=95, subsampling=0)
        lines = []
        for label, points in objects:
            low, high = points.min(axis=0), points.max(axis=0)
            numbers = points.ravel() if kind == "outlines" else [*(low + high) / 2, *(high - low)]
            lines.append(" ".join(map(str, [label, *numbers])))
        (root / f"labels/{number}.txt").write_text("\n".join(lines))
    imgpack.pack(root / "images", root / "pack", annotations=root / "labels", classes=["square", "speck", "other"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The pictures with each kind of annotation, and what Ultralytics makes of them in each case."""
    root = tmp_path_factory.mktemp("against-ultralytics")
    for kind in EPOCHS:
        write_set(root / kind, kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_CONFIG_DIR", str(root))
        patch.setenv("YOLO_AUTOINSTALL", "0")
        python(BY_ULTRALYTICS, root, *map(json.dumps, (SIZE, CASES, EPOCHS)), cwd=root, timeout=900)
    return root


def by_imgpack(root, kind, settings):
    dataset = imgpack.open(root / kind / "pack")
    recipe = A.yolo(SIZE, dtype="uint8", **settings)
    loader = imgpack.Loader(dataset, PICTURES, recipe, fields=["boxes", "labels"], output="numpy")
    results = []
    for _ in range(2 * EPOCHS[kind]):
        for batch in loader:
            images = batch.images[:, :, 2::4, 2::4].copy()
            results += zip(images, batch.fields["boxes"], batch.fields["labels"], strict=True)
    return results


def describe_boxes(results):
    """For each result, how many of its boxes lie in each of several ranges of size, shape and place."""
    _, boxes, labels = zip(*results, strict=True)
    owners = np.repeat(np.arange(len(results)), list(map(len, boxes)))
    left, top, right, bottom = np.concatenate(boxes).T
    labels = np.concatenate(labels)
    width, height = right - left, bottom - top
    short, long = np.minimum(width, height), np.maximum(width, height)
    is_square = labels == SQUARE
    ranges = {
        "short side": (short, [0, 2, 2.5, 3, 8, 16, 32, 64, SIZE]),
        # A square's long side tells the scale, and the ratio of its sides tells how much of it is still in the image.
        "square's long side": (np.where(is_square, long, -1), [0, 13, 16, 20, 26, 32, 36, 39, 48, SIZE]),
        "square's ratio": (np.where(is_square, short / long, -1), [0, 0.09, 0.15, 0.25, 0.5, 0.8, 0.95, 1]),
        "centre's x": ((left + right) / 2, np.arange(0, SIZE + 1, SIZE // 4)),
        "centre's y": ((top + bottom) / 2, np.arange(0, SIZE + 1, SIZE // 4)),
    }
    counts = {"objects": np.bincount(owners, minlength=len(results))}
    for name, (values, edges) in ranges.items():
        for low, high in itertools.pairwise(edges):
            is_inside = (low < values) & (values <= high)
            counts[f"{name} {low} to {high}"] = np.bincount(owners, is_inside, len(results))
    return counts


def describe_pixels(results):
    """For each result, how much of it is padding and where, and its colours. A number that it lacks is left out."""
    images = np.stack([image for image, _, _ in results]).astype(np.int16)
    warmth = images[:, 0] - images[:, 2]
    is_padding = np.ptp(images, axis=1) <= 1
    middle = images.shape[-1] // 2
    backgrounds = [np.median(x[:, warm], axis=1) for x, warm in zip(images, warmth > 5, strict=True) if warm.any()]
    hue, saturation, value = np.transpose([colorsys.rgb_to_hsv(*colour) for colour in backgrounds])
    numbers = {
        "padding": is_padding.mean(axis=(1, 2)),
        "padding's lean to the left": is_padding[..., :middle].mean(axis=(1, 2)) - is_padding.mean(axis=(1, 2)),
        "padding's lean to the top": is_padding[:, :middle].mean(axis=(1, 2)) - is_padding.mean(axis=(1, 2)),
        "padding's value": np.array([x[0, at][0] for x, at in zip(images, is_padding, strict=True) if at.sum() > 50]),
        "objects' pixels": (warmth < -5).mean(axis=(1, 2)),
        "hue": 360 * hue,
        "saturation": saturation,
        "value": value,
    }
    return numbers | {f"spread of {name}": np.abs(values - values.mean()) for name, values in numbers.items()}


def differences(root, case, **changes):
    """By name, our mean and Ultralytics' of each number in which they differ. `changes` go to our side alone."""
    kind, settings = CASES[case]
    ours = by_imgpack(root, kind, settings | changes)
    theirs = pickle.loads((root / f"{case}.pickle").read_bytes())
    found = {}
    for describe in (describe_boxes, describe_pixels):
        expected = describe(theirs)
        for name, own in describe(ours).items():
            other = expected[name]
            slack = BOX_SLACK if describe is describe_boxes else PIXEL_SLACK.get(name, 0)
            error = np.sqrt(own.var() / len(own) + other.var() / len(other))
            if abs(own.mean() - other.mean()) > MOST_STANDARD_ERRORS * error + slack:
                found[name] = float(own.mean()), float(other.mean())
    return found


@pytest.mark.parametrize("case", CASES)
def test_results_are_distributed_as_ultralytics_are(root, case):
    assert differences(root, case) == {}


@pytest.mark.parametrize(
    ("changes", "shown_by"),
    [
        ({"scale": 0.4}, {"square's long side 36 to 39"}),
        ({"hsv_h": 0.012, "hsv_s": 0.6, "hsv_v": 0.35}, {"spread of hue", "spread of saturation", "spread of value"}),
    ],
)
def test_slightly_wrong_settings_would_show(root, changes, shown_by):
    assert differences(root, "no-mosaic", **changes).keys() >= shown_by
