"""Converted transforms against their originals: pixel by pixel, or over many draws where they are random."""

import pickle

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from torchvision import models, transforms
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from tests.support import error_between, parity

NORMALIZE = transforms.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
BICUBIC = transforms.InterpolationMode.BICUBIC
FIXED = {
    "timm": timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95),
    "timm, squashed, as bytes": timm.data.create_transform(96, crop_mode="squash", normalize=False),
    "weights": models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
    "v1": transforms.Compose(
        [transforms.Resize(90, BICUBIC), transforms.CenterCrop(80), transforms.ToTensor(), NORMALIZE]
    ),
    "left as PIL": transforms.Compose([transforms.Resize((50, 70)), transforms.Pad(3, (9, 99, 199))]),
    "one channel": v2.Compose([v2.Resize((40, 40)), v2.Grayscale(), transforms.ToTensor(), v2.Normalize([0.5], [0.5])]),
    "long side": v2.Compose(
        [v2.Resize(None, max_size=99), v2.CenterCrop(100), v2.ToImage(), v2.ToDtype(torch.half, True)]
    ),
    "unscaled": v2.Compose(
        [v2.CenterCrop(60), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([99] * 3, [50] * 3)]
    ),
    "on floats": v2.Compose(
        [transforms.ToTensor(), v2.CenterCrop(60), v2.Pad(9, 0.5), v2.RandomSolarize(0.7, 1), NORMALIZE]
    ),
    "own steps": v2.Compose(
        [v2.CenterCrop(64), ImageOps.mirror, v2.PILToTensor(), v2.Lambda(lambda image: image // 2)]
    ),
    "small steps": v2.Compose([v2.CenterCrop(64), v2.RandomInvert(1), v2.RandomPosterize(5, 1), v2.RandomEqualize(1)]),
    "choices": v2.RandomChoice([v2.Resize((30, 30)), v2.Compose([v2.Resize(40), v2.CenterCrop(30)])], [0, 1]),
}
RANDOM = {
    "timm's standard": timm.data.create_transform(
        48, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    ),
    "timm's, not increasing": timm.data.create_transform(
        48, True, auto_augment="rand-m6-n3-p0.8-mstd101", interpolation="random"
    ),
    "AutoAugment": transforms.Compose([transforms.Resize((48, 48)), transforms.AutoAugment()]),
    "AutoAugment, svhn": v2.Compose([v2.Resize((48, 48)), v2.AutoAugment(v2.AutoAugmentPolicy.SVHN)]),
    "AugMix": v2.Compose([v2.Resize((48, 48)), v2.AugMix(8)]),
    "RandomPerspective": v2.Compose([v2.Resize((48, 48)), v2.RandomPerspective(0.7, 0.8)]),
    "RandomChoice": v2.Compose(
        [v2.Resize((48, 48)), v2.RandomChoice([v2.RandomInvert(1), v2.RandomRotation(90)], [1, 3])]
    ),
    "padded unevenly": v2.Compose([v2.Resize((48, 48)), v2.RandomCrop(48, (12, 0))]),
    "sometimes a crop": v2.Compose([v2.RandomApply([v2.RandomResizedCrop(48)], 0.3), v2.Resize((48, 48))]),
    "erasing floats": v2.Compose([v2.Resize((48, 48)), transforms.ToTensor(), v2.RandomErasing(value=0.9), NORMALIZE]),
}


def both_ways(dataset, transform, **options):
    """The converted transform's batch and the original's, out of 255."""
    recipe = A.from_transform(transform)
    ours = next(iter(imgpack.Loader(dataset, len(dataset), recipe, dct_scaling=False, **options))).images
    theirs = [transform(Image.fromarray(sample.decode())) for sample in dataset]
    theirs = torch.stack([each if torch.is_tensor(each) else v2.functional.pil_to_tensor(each) for each in theirs])
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    std = next((np.max(step.std) for step in recipe.steps if isinstance(step, A.Normalize)), 1 / 255)
    return ours.float() * 255 * std, theirs.float() * 255 * std


@pytest.mark.slow
@pytest.mark.parametrize("name", FIXED)
def test_a_fixed_transform_gives_the_same_pixels(packs, name):
    assert error_between(*both_ways(imgpack.open(packs["hdf5"]), FIXED[name])) < 0.3


def test_timms_evaluation_transform_on_photos(data):
    assert error_between(*both_ways(parity.photos(data / "imagenet"), FIXED["timm"])) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM)
def test_a_random_transform_draws_alike(packs, name):
    """Each measure's distribution over 1,500 draws, by the Kolmogorov-Smirnov test."""
    from scipy.stats import ks_2samp

    assert not any(isinstance(step, A.Lambda) for step in A.from_transform(RANDOM[name]).steps)
    with imgpack.hashing.seeded(0):
        batches = both_ways(imgpack.open(packs["hdf5"]).subset([3] * 1500), RANDOM[name])
    dither = np.random.default_rng(0)  # so that an error below a step cannot tell apart a value that many draws share
    measures = (lambda x: x.mean((1, 2, 3)), lambda x: x.std((1, 2, 3)), lambda x: x[..., :8, :8].mean((1, 2, 3)))
    for measure in (*measures, lambda x: x.diff(dim=3).abs().mean((1, 2, 3))):
        assert ks_2samp(*(measure(each).numpy() + dither.normal(0, 1.5, 1500) for each in batches)).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM)
def test_both_back_ends_agree_on_a_random_transform(packs, name):
    dataset = imgpack.open(packs["hdf5"])
    cpu, dali = (both_ways(dataset, RANDOM[name], backend=backend)[0] for backend in ("cpu", "dali"))
    assert (cpu - dali).abs().mean((1, 2, 3)).median() < 2


class Sideways(transforms.RandomHorizontalFlip):
    def forward(self, image):
        return image.rotate(90, expand=True)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([transforms.FiveCrop(8)], "FiveCrop cannot.*tuple"),
        ([Sideways()], "Sideways cannot.*size"),
        ([transforms.Resize(8, transforms.InterpolationMode.NEAREST)], "Resize cannot.*'nearest'"),
        ([v2.ToImage(), v2.Resize(8, antialias=False)], "Resize cannot.*antialiased"),
        ([transforms.ToTensor(), transforms.Lambda(torch.sqrt)], "Lambda cannot.*8-bit"),
        ([transforms.ToTensor(), NORMALIZE, v2.RandomVerticalFlip()], "RandomVerticalFlip cannot.*before Normalize"),
        ([timm.data.create_transform(32, True, re_prob=0.5, re_count=3)], "RandomErasing cannot.*re_count=1"),
        ([v2.RandomChoice([v2.Pad(2), v2.Resize(8)])], "RandomChoice cannot.*only crop"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(steps, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        A.from_transform(transforms.Compose(steps))


def test_timms_other_policies_run_as_own_steps_and_converting_draws_nothing(packs):
    before = torch.get_rng_state(), np.random.get_state()[1]
    recipe = pickle.loads(pickle.dumps(A.from_transform(timm.data.create_transform(32, True, auto_augment="v0"))))
    assert torch.equal(before[0], torch.get_rng_state()) and np.array_equal(before[1], np.random.get_state()[1])
    assert [type(step) for step in recipe.steps] == [A.RandomResizedCrop, A.RandomHorizontalFlip, A.Lambda, A.Normalize]
    assert next(iter(imgpack.Loader(imgpack.open(packs["hdf5"]), 4, recipe))).images.shape == (4, 3, 32, 32)


@pytest.mark.parametrize("step", [torch.nn.Identity(), Sideways(), v2.RandomInvert()], ids=str)
def test_a_torch_module_is_no_step(step):
    for steps in ([step], [A.RandomApply([step])], [A.RandomChoice([step])]):
        with pytest.raises(imgpack.ImgpackError, match="from_transform"):
            A.Recipe(steps)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_random_interpolation_is_one_of_the_two_for_each_image(packs, backend):
    def images(name):
        recipe = A.Recipe([A.RandomResizedCrop(200, interpolation=name, antialias=True)], dtype="uint8")
        return next(iter(imgpack.Loader(imgpack.open(packs["hdf5"]), 26, recipe, backend=backend))).images

    is_linear, is_cubic = ((images("random") == images(name)).flatten(1).all(1) for name in ("bilinear", "bicubic"))
    assert (is_linear ^ is_cubic).all() and 5 < is_cubic.sum() < 21


def test_boxes_and_masks_follow_a_perspective_and_augmix_refuses_them(shaped):
    recipe = A.Recipe([A.Resize((200, 200)), A.RandomPerspective(0.6, 1)], dtype="uint8")
    batch = next(iter(imgpack.Loader(shaped, 12, recipe, fields=["boxes", "masks"], output="numpy")))
    pairs = [pair for each in zip(*batch.fields.values(), strict=True) for pair in zip(*each, strict=True)]
    for box, mask in pairs if list(batch.fields) == ["boxes", "masks"] else [pair[::-1] for pair in pairs]:
        rows, columns = np.nonzero(mask)
        own = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (own[:2] > box[:2] - 2).all() and (own[2:] < box[2:] + 2).all() and np.abs(own - box).max() < 20
    assert len(pairs) > 12 and batch.matrices[:, 2, :2].any()
    with pytest.raises(imgpack.ImgpackError, match="AugMix cannot carry"):
        imgpack.Loader(shaped, 4, A.Recipe([A.Resize((64, 64)), A.AugMix()]))
