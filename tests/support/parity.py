"""Each operation's mean error against torchvision. `python -m tests.support.parity FOLDER [cuda]` prints them."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from timm.data import auto_augment
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms.autoaugment import _apply_op
from torchvision.transforms.v2 import functional as F

import imgpack
from imgpack import augment as A
from imgpack import hashing
from imgpack.augment import ops, policies, timm_policy
from imgpack.augment.noise import draw, quantiles
from imgpack.augment.planner import Step
from imgpack.augment.recipe import draw_plan
from imgpack.errors import FallbackWarning


class Primitive(Step):
    """An operation that only steps with several choose."""

    def __init__(self, make):
        self.make = make

    def _plan(self, planner):
        planner.add(self.make(planner))


def _with_pillow(function):
    return lambda image, op: F.pil_to_tensor(function(F.to_pil_image(image), op))


def _resized_crop(image, op):
    (left, top), (right, bottom) = (map(round, op.rois[edge]) for edge in ("start", "end"))
    return F.resized_crop(image, top, left, bottom - top, right - left, [96, 96])


def _padded_crop(mode):
    return lambda image, op: F.crop(F.pad(image, 8, padding_mode=mode), *(op.corners[::-1] + 8).tolist(), 120, 120)


def _erase(image, op):
    (left, top), (width, height) = op.corners.tolist(), op.extents.tolist()
    return F.erase(image, top, left, height, width, torch.tensor([9, 99, 199])[:, None, None])


def _noise(image, op):
    unrounded = quantiles(0, 25.5, np.float32)
    noise = unrounded[draw(op.seeds, np.arange(len(unrounded), dtype=np.int16), image.numel())].reshape(image.shape)
    return (image + torch.from_numpy(noise)).clamp(0, 255).round()


def _perspective(mode):
    def reference(image, op):
        return F.perspective(
            image, None, None, Mode(mode), [9, 99, 199], (op.matrices / op.matrices[2, 2]).ravel()[:8].tolist()
        )

    return [A.RandomPerspective(0.6, 1, mode, (9, 99, 199))], _with_pillow(reference)


class Planned(Step):
    """A policy's operation, with no choice left to chance."""

    def __init__(self, plan):
        self.plan = plan

    def _plan(self, planner):
        self.plan(planner)


def _timms(name, mode="bicubic"):
    """At magnitude 7, with the sign that timm draws from seed 1."""
    settings, theirs = A.TimmRandAugment(interpolation=mode), name + "Increasing" * (name in timm_policy.INCREASING)
    hparams = {"img_mean": settings.fill, "interpolation": getattr(Image, mode.upper())}

    def plan(p):
        timm_policy.apply_operations(p, np.full(p.count, name), p.always(0.7), p.always(1), True, settings)

    def reference(image, _):
        with hashing.seeded(1):
            return auto_augment.AugmentOp(theirs, 1, 7, hparams)(image)

    return [Planned(plan)], _with_pillow(reference)


def _auto_augments(ours, theirs, magnitude):
    """At the sixth of its ten magnitudes."""

    def plan(p):
        extremes, is_negative = policies._usual_extremes(p), np.zeros(p.count, bool)
        policies.apply_named(p, np.full(p.count, ours), p.always(5 / 9), is_negative, extremes, A.AutoAugment())

    return [Planned(plan)], lambda x, _: _apply_op(x, theirs, magnitude, Mode.NEAREST, None)


def _mixing(p):
    chains = []
    for make in (lambda: ops.Posterize(p.always(3)), lambda: ops.Brightness(p.always(1.4))):
        with p.apart() as chain:
            p.add(make(), p.chance(1))
        chains.append(chain)
    return ops.Mixture(chains, p.each(0.21, 0.33, 0.46))


# The steps, and torchvision's result from the input and what the last operation drew for it.
CASES = {
    "random resized crop": ([A.RandomResizedCrop(96)], _with_pillow(_resized_crop)),
    **{
        f"resize {way}, {mode}": (
            [A.Resize(side, mode)],
            _with_pillow(lambda x, _, side=side, mode=mode: F.resize(x, side, Mode(mode))),
        )
        for way, side in (("down", 77), ("up", 301))
        for mode in ("bilinear", "bicubic")
    },
    "centre crop": ([A.CenterCrop((101, 251))], lambda x, _: F.center_crop(x, (101, 251))),
    **{
        f"padded random crop, {mode}": ([A.RandomCrop(120, 8, padding_mode=mode)], _padded_crop(mode))
        for mode in ("constant", "edge", "reflect", "symmetric")
    },
    "pad": ([A.Pad((1, 2, 3, 4), (9, 99, 199))], lambda x, _: F.pad(x, [1, 2, 3, 4], [9, 99, 199])),
    "horizontal flip": ([A.RandomHorizontalFlip(1)], lambda x, _: F.hflip(x)),
    "vertical flip": ([A.RandomVerticalFlip(1)], lambda x, _: F.vflip(x)),
    "rotation, nearest": ([A.RandomRotation((25, 25), center=(30, 50))], lambda x, _: F.rotate(x, 25, center=[30, 50])),
    "rotation, bilinear": ([A.RandomRotation((25, 25), "bilinear")], lambda x, _: F.rotate(x, 25, Mode.BILINEAR)),
    "rotation, expanded": (
        [A.RandomRotation((-40, -40), expand=True, fill=(9, 99, 199))],
        lambda x, _: F.rotate(x, -40, expand=True, fill=[9, 99, 199]),
    ),
    "affine": (
        [A.RandomAffine((17, 17), scale=(1.2, 1.2), shear=(8, 8, -5, -5), interpolation="bilinear")],
        lambda x, _: F.affine(x, 17, [0, 0], 1.2, [8, -5], Mode.BILINEAR),
    ),
    "shear": (
        [Primitive(lambda p: ops.Affine(p.each(1, 0.27, 0, 0, 1, 0).reshape(-1, 2, 3), False, (0, 0, 0)))],
        lambda x, _: F.affine(x, 0, [0, 0], 1, [np.degrees(np.arctan(0.27)), 0], center=[0, 0]),
    ),
    "brightness": ([A.ColorJitter(brightness=0.6)], lambda x, op: F.adjust_brightness(x, op.amounts)),
    "contrast": ([A.ColorJitter(contrast=0.6)], lambda x, op: F.adjust_contrast(x, op.amounts)),
    "saturation": ([A.ColorJitter(saturation=0.6)], lambda x, op: F.adjust_saturation(x, op.amounts)),
    "hue": ([A.ColorJitter(hue=0.5)], lambda x, op: F.adjust_hue(x, op.amounts)),
    "channel order": (
        [Primitive(lambda p: ops.Permute(p.uniform(3).argsort(axis=1)))],
        lambda x, op: F.permute_channels(x, op.orders.tolist()),
    ),
    "greyscale, one channel": (
        [Primitive(lambda p: ops.Grey())],
        _with_pillow(lambda x, _: x.convert("L").convert("RGB")),
    ),
    "greyscale": ([A.Grayscale()], lambda x, _: F.rgb_to_grayscale(x, 3)),
    "Gaussian blur": ([A.GaussianBlur((5, 9))], lambda x, op: F.gaussian_blur(x, [5, 9], [op.sigmas] * 2)),
    "Gaussian noise": ([A.GaussianNoise()], _noise),
    "random erasing": ([A.RandomErasing(1, value=(9, 99, 199))], _erase),
    "cutout": ([A.Cutout(50, value=(9, 99, 199))], _erase),
    "solarize": ([A.RandomSolarize(150, 1)], lambda x, _: F.solarize(x, 150)),
    "posterize": ([Primitive(lambda p: ops.Posterize(p.always(3)))], lambda x, _: F.posterize(x, 3)),
    "sharpness": ([Primitive(lambda p: ops.Sharpness(p.always(1.8)))], lambda x, _: F.adjust_sharpness(x, 1.8)),
    "autocontrast": ([Primitive(lambda p: ops.Autocontrast())], lambda x, _: F.autocontrast(x)),
    "equalize": ([Primitive(lambda p: ops.Equalize())], lambda x, _: F.equalize(x)),
    **{f"perspective, {mode}": _perspective(mode) for mode in ("nearest", "bilinear", "bicubic")},
    **{f"timm's {name}": _timms(name) for name in timm_policy.OPERATIONS},
    "timm's Rotate, bilinear": _timms("Rotate", "bilinear"),
    "AutoAugment's invert": _auto_augments("invert", "Invert", 0),
    "AutoAugment's translation": _auto_augments("translate_x", "TranslateX", 150 / 331 * 200 * 5 / 9),
    "AugMix's sum": (
        [Primitive(_mixing)],
        lambda x, _: (0.21 * x + 0.33 * F.posterize(x, 3) + 0.46 * F.adjust_brightness(x, 1.4)).to(torch.uint8),
    ),
}
_START = A.CenterCrop((160, 200))


def photos(folder):
    dataset = imgpack.open(folder)
    return dataset.subset(range(0, len(dataset), max(len(dataset) // 12, 1)))


def error(dataset, name, backend, device="cpu"):
    steps, reference = CASES[name]
    recipe = A.Recipe([_START, *steps], dtype="uint8")
    images = next(iter(imgpack.Loader(dataset, len(dataset), recipe, backend=backend, device=device))).images.cpu()
    sources = [F.pil_to_tensor(Image.fromarray(sample.decode())) for sample in dataset]
    sizes = np.array([source.shape[:0:-1] for source in sources])
    last = draw_plan(recipe, hashing.derive(0, 0, 1), np.arange(len(dataset)), sizes).ops[-1]
    arrays = {name: values for name, values in vars(last).items() if isinstance(values, np.ndarray)}
    drawn = [SimpleNamespace(**{name: arrays[name][at] for name in arrays}) for at in range(len(dataset))]
    expected = [reference(F.center_crop(x, _START.size), op) for x, op in zip(sources, drawn, strict=True)]
    assert torch.stack(expected).shape == images.shape
    return (images.float() - torch.stack(expected).float()).abs().mean().item()


if __name__ == "__main__":
    warnings.simplefilter("error", FallbackWarning)
    chosen = photos(sys.argv[1])
    for case in CASES:
        errors = (f"{error(chosen, case, backend, *sys.argv[2:]):.2f}" for backend in ("cpu", "dali"))
        print("", case, *errors, "", sep=" | ", flush=True)
