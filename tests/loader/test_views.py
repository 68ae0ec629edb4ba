"""Several views share a decode where that pays, and each has the pixels that it would have alone."""

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack.augment import rendering
from imgpack.augment.cpu import decoding
from imgpack.images.regions import BOX, share_boxes
from tests.support import encoded, picture, write_files

RECIPES = [
    A.training(96, interpolation="bicubic"),
    A.Recipe([A.RandomResizedCrop(24, (0.5, 1))], dtype="uint8"),  # at a reduced scale
    A.Recipe([A.RandomCrop(40)], dtype="uint8"),
    A.Recipe([A.Resize(50), A.Pad(3), A.CenterCrop(48)]),  # of several sizes on the way
    A.training(32, 0.4),
]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root, styles = tmp_path_factory.mktemp("mixed"), [{}, {"orientation": 6}, {"progressive": True}, {"keep_rgb": True}]
    files = {f"{n}.jpg": encoded(picture(n, 420 + n, 333, 25), quality=92, **styles[n % 4]) for n in range(8)}
    files |= {f"{kind}.{kind}": encoded(picture(9, 300, 200), kind) for kind in ("png", "webp", "bmp")}
    imgpack.pack(write_files(root / "loose", files | {"small.jpg": encoded(picture(9, 60, 50))}), root / "pack")
    return root


def first_batch(path, recipes, **options):
    dataset = imgpack.open(path)
    return next(iter(imgpack.Loader(dataset, len(dataset), recipes, output="numpy", **options))).images


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu", "dali"])
@pytest.mark.parametrize("folder", ["pack", "loose"])
def test_a_view_does_not_depend_on_the_others(mixed, folder, name):
    together = first_batch(mixed / folder, RECIPES, backend=name)
    for view, recipe in enumerate(RECIPES):
        others = [A.Recipe([A.CenterCrop(1)])] * view  # which keep its place, and so its random choices
        assert np.array_equal(together[view], first_batch(mixed / folder, [*others, recipe], backend=name)[view])
    assert np.array_equal(together[0], first_batch(mixed / folder, RECIPES[0], backend=name))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "jpegs", "png_attempts"), [("cpu", 4, 0), ("dali", 0, 3)])
def test_what_cannot_be_cropped_is_decoded_once(mixed, monkeypatch, name, jpegs, png_attempts):
    calls = []

    def count(module, function):
        real = getattr(module, function)
        monkeypatch.setattr(module, function, lambda data, *more: calls.append((function, data)) or real(data, *more))

    for place in ((decoding, "decode_with_libjpeg"), (rendering, "decode_png"), (rendering, "decode_image")):
        count(*place)
    first_batch(mixed / "pack", [A.training(160)] * 6, backend=name)
    assert len(calls) == len({(function, bytes(data)) for function, data in calls}) == jpegs + png_attempts + 2


def test_boxes_are_shared_where_that_is_less_work():
    near, far = [(0, 0, 300, 300, 1), (20, 30, 330, 310, 1)], [(0, 0, 50, 50, 1), (900, 900, 950, 950, 1)]
    unlike = [(0, 0, 300, 300, 1), (0, 0, 320, 320, 2)]
    boxes = np.array([near, far, far, unlike], BOX)
    share_boxes(boxes, np.array([True, True, False, True]))
    assert boxes.tolist() == [[(0, 0, 330, 310, 1)] * 2, far, [(0, 0, 950, 950, 1)] * 2, unlike]
