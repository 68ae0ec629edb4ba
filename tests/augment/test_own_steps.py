"""Your own functions with fields: those that move pixels are refused, and those that change colours go on working."""

import io
import pickle
import random

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from imgpack.augment import motion

UNSEEDED = np.random.default_rng(0)  # a function's own generator, which no trial can seed


def with_pillow(function):
    return lambda pixels: np.asarray(function(Image.fromarray(pixels)))


def recompressed(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=10)
    return np.asarray(Image.open(buffer))


def erased(pixels):
    for top, left in UNSEEDED.integers(0, 100, (4, 2)):
        pixels[top : top + 40, left : left + 40] = UNSEEDED.integers(256)
    return pixels


def grainy(pixels):
    return (pixels + UNSEEDED.normal(0, UNSEEDED.uniform(0, 40), pixels.shape)).clip(0, 255).astype(np.uint8)


def patched_with_noise(pixels):
    pixels[:50, :50] = np.random.randint(0, 2, (50, 50, 3)) * 255
    pixels[-50:, -50:] = 0
    return pixels


COLOURS = {
    "inverted": lambda pixels: 255 - pixels,
    "channels reversed": lambda pixels: pixels[..., ::-1],
    "constant": np.zeros_like,
    "threshold": lambda pixels: (pixels > 99).astype(np.uint8) * 255,
    "shaded": lambda pixels: (pixels * np.linspace(0, 1, pixels.shape[1])[:, None]).astype(np.uint8),
    "equalised": with_pillow(ImageOps.equalize),
    "solarised": with_pillow(ImageOps.solarize),
    "blurred": with_pillow(lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(0, 5)))),
    "edges": with_pillow(lambda image: image.filter(ImageFilter.FIND_EDGES)),
    "dilated": with_pillow(lambda image: image.filter(ImageFilter.MaxFilter(3))),
    "pixelated": with_pillow(lambda image: image.reduce(6).resize(image.size, Image.Resampling.NEAREST)),
    "recompressed": recompressed,
    "blurred and recompressed": lambda pixels: recompressed(ndimage.uniform_filter(pixels, (3, 3, 1))),
    "grainy and erased": lambda pixels: erased(grainy(pixels)),
    "patched with noise": patched_with_noise,
    "failing": lambda pixels: 1 / 0,
}
MOVES = {
    "mirrored": np.fliplr,
    "mirrored now and then": lambda pixels: pixels[::-1] if random.random() < 0.02 else pixels,
    "mirrored by its own generator": lambda pixels: pixels[:, ::-1] if UNSEEDED.random() < 0.5 else pixels,
    "transposed": lambda pixels: pixels.transpose(1, 0, 2),
    "shifted": lambda pixels: np.roll(pixels, 4, axis=1),
    "turned a little": with_pillow(lambda image: image.rotate(8, Image.Resampling.BILINEAR)),
    "zoomed": with_pillow(lambda image: ImageOps.crop(image, 10).resize(image.size)),
    "mirrored, blurred and darkened": lambda pixels: ndimage.gaussian_filter(pixels[::-1] // 2, (0.8, 0.8, 0)),
    "mirrored, and grainy now and then": lambda pixels: grainy(pixels[::-1]) if random.random() < 0.5 else pixels[::-1],
    "mirrored, and always grainy": lambda x: (x[::-1] + UNSEEDED.normal(0, 25, x.shape)).clip(0, 255).astype(np.uint8),
    "shuffled tiles of one size": lambda pixels: pixels.reshape(4, 16, 64, 3)[[2, 0, 3, 1]].reshape(64, 64, 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*COLOURS, *MOVES])
def test_a_trial_tells_moves_from_changes_of_colour(name):
    function = (COLOURS | MOVES)[name]
    assert motion.moves_pixels(lambda pixels, _: function(pixels), np.array([64, 64])) == (name in MOVES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        np.fliplr,
        A.RandomApply([np.fliplr], 0.001),
        A.Lambda(lambda pixels, generator: np.roll(pixels, generator.integers(20), 0), random=True),
        A.Lambda(np.copy, moves_pixels=True),
    ],
    ids=["function", "rarely applied", "random", "declared"],
)
def test_an_own_step_that_moves_pixels_is_refused_with_fields_that_have_places(shaped, step):
    recipe = A.Recipe([A.Resize((64, 64)), step])
    for field in ("boxes", "keypoints", "mask", "masks", "pair"):
        with pytest.raises(imgpack.ImgpackError, match=f"Your own step .* cannot carry {field}: it moves pixels"):
            imgpack.Loader(shaped, 4, recipe, fields=[field])
    with pytest.raises(imgpack.ImgpackError, match="moves pixels"):
        shaped.to_torch(recipe)
    assert len(next(iter(imgpack.Loader(shaped, 4, recipe, fields=["caption", "labels"]))).images) == 4


def test_an_own_step_of_colours_loads_with_fields_and_its_trial_draws_nothing(shaped):
    def first(*steps):
        return next(iter(imgpack.Loader(shaped, 4, A.Recipe([A.Resize((64, 64)), *steps], dtype="uint8"))))

    plain, inverted = first(), first(COLOURS["inverted"])
    assert torch.equal(inverted.images, 255 - plain.images) and torch.equal(
        inverted.fields["mask"], plain.fields["mask"]
    )
    before = random.getstate()
    imgpack.Loader(shaped, 4, A.Recipe([COLOURS["blurred"]]))
    assert random.getstate() == before


def test_a_step_that_says_it_moves_nothing_is_not_tried(shaped):
    calls = []
    imgpack.Loader(shaped, 4, A.Recipe([A.Lambda(calls.append, moves_pixels=False)]))
    imgpack.Loader(shaped, 4, A.Recipe([calls.append]), fields=["caption"])
    assert calls == []


class Nudge(v2.Transform):
    def transform(self, value, params):
        return v2.functional.affine(value, 0, [1, 0], 1, [0, 0])


class Relabel(torch.nn.Module):
    def forward(self, image, target=None):
        return image if target is None else (image, target | {"labels": target["labels"] + 1})


class Count(torch.nn.Module):
    def forward(self, image, target=None):
        return image if target is None else (image, target | {"count": len(target["boxes"])})


class DropCrowds(torch.nn.Module):
    def forward(self, image, target=None):
        return image if target is None else (image, target | {"boxes": target["boxes"][target["iscrowd"] == 0]})


class Darken(v2.Transform):
    def transform(self, value, params):
        return v2.functional.adjust_gamma(value, 2) if isinstance(value, Image.Image) else value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (Nudge(), "Nudge cannot carry boxes"),
        (Relabel(), "Relabel cannot carry .*labels"),
        (Count(), "Count cannot carry boxes"),
        (DropCrowds(), "DropCrowds cannot carry boxes"),
        (ImageOps.mirror, "mirror cannot carry boxes"),
        (transforms.Lambda(ImageOps.flip), "Lambda cannot carry boxes"),
        (transforms.ElasticTransform(5.0, 1.0), "ElasticTransform cannot carry boxes"),
        (timm.data.auto_augment.auto_augment_transform("v0", {"translate_const": 30}), "AutoAugment cannot carry"),
    ],
    ids=lambda each: each.split()[0] if isinstance(each, str) else "",
)
def test_a_transform_without_a_counterpart_is_refused_if_fields_should_change(shaped, transform, message):
    recipe = pickle.loads(pickle.dumps(A.from_transform([v2.Resize((64, 64)), transform])))
    with pytest.raises(imgpack.ImgpackError, match=message):
        imgpack.Loader(shaped, 4, recipe)
    assert next(iter(imgpack.Loader(shaped, 4, recipe, fields=[]))).images.shape == (4, 3, 64, 64)


@pytest.mark.slow
@pytest.mark.parametrize("transform", [Darken(), ImageOps.invert, v2.Lambda(ImageOps.invert)], ids=lambda _: "")
def test_a_transform_of_colours_without_a_counterpart_loads_with_fields(shaped, transform):
    batch = next(iter(imgpack.Loader(shaped, 1, A.from_transform(transform))))
    assert np.array_equal(batch.images[0].permute(1, 2, 0), transform(Image.fromarray(shaped[0].decode())))
    assert np.array_equal(batch.fields["boxes"][0], shaped[0].fields["boxes"])


def test_a_lambda_for_tensors_runs_if_the_transform_expects_them_and_else_is_named(shaped):
    invert = v2.Lambda(lambda image: 255 - image, tv_tensors.Image)
    recipe = A.from_transform([invert, v2.ToDtype(torch.float32)])
    image = next(iter(imgpack.Loader(shaped, 1, recipe))).images[0]
    assert np.allclose(image.permute(1, 2, 0), 255 - shaped[0].decode(), atol=0.01)
    with pytest.warns(imgpack.ImgpackWarning, match="Lambda for Image never runs"):
        A.from_transform([invert, v2.ToImage()])
