"""Every public transform of torchvision v2, on painted shapes: the same fields as torchvision, or a refusal by name."""

import collections
import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from tests.support import field_parity
from tests.support.field_parity import ALL_FIELDS, assert_same_fields, converted_items

pytestmark = [
    pytest.mark.filterwarnings("error::imgpack.ImgpackWarning"),
    pytest.mark.filterwarnings("ignore:.*passing through:UserWarning", "ignore::DeprecationWarning"),
]

Mask, Boxes = tv_tensors.Mask, tv_tensors.BoundingBoxes
FLOATS = v2.ToDtype(torch.float32, scale=True)
FLIP, UPSIDE_DOWN = v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)
MASKS = ("mask", "masks")


def fills():
    """One colour, and then dicts by type. Each is new, since torchvision changes the one that it is given."""
    return [0, 9, {tv_tensors.Image: (0, 0, 90), Mask: 255, "others": 0}, {Mask: 7, "others": 40}, {Image.Image: 200}]


class Same(NamedTuple):
    """It gives torchvision's fields. A random one is given the parameters that imgpack drew, by `params`."""

    steps: list[Any]
    params: Any = None
    same_pixels: bool = True
    fields: tuple[str, ...] = ALL_FIELDS


class OneOf(NamedTuple):
    """Each sample comes out as from one of these, and more than one of them occurs."""

    steps: list[Any]
    outcomes: list[list[Any]]


class Follows(NamedTuple):
    """torchvision takes no fields through it. imgpack's masks stay on their shapes."""

    steps: list[Any]


class Refused(NamedTuple):
    """A loader refuses it with each of these fields, and takes it for images alone. With None, it is not converted."""

    steps: list[Any]
    fields: tuple[str, ...] | None


def to_tensor():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is deprecated
        return v2.ToTensor()


def other_pixels(*steps):
    return [Same(list(steps), same_pixels=False)]


def crop_params(matrix, size, new_size):
    (left, top), (right, bottom) = field_parity.box_in_source(matrix, new_size)
    return {"top": top, "left": left, "height": bottom - top, "width": right - left}


def padded_crop_params(matrix, size, new_size):
    reach = 200
    crop = crop_params(matrix, size, new_size)
    crop |= {"top": crop["top"] + reach, "left": crop["left"] + reach}
    return crop | {"needs_crop": True, "needs_pad": True, "padding": [reach] * 4}


def zoom_params(matrix, size, new_size):
    before = np.rint(matrix[:2, 2]).astype(int)
    return {"padding": [*before.tolist(), *(new_size - size - before).tolist()]}


def perspective_params(matrix, size, new_size):
    backwards = np.linalg.inv(matrix)
    return {"coefficients": (backwards / backwards[2, 2]).ravel()[:8].tolist()}


def iou_params(matrix, size, new_size):
    def of_inputs(inputs):
        start, end = torch.tensor(field_parity.box_in_source(matrix, new_size))
        centres = v2.get_bounding_boxes(inputs).reshape(-1, 2, 2).mean(1)
        return crop_params(matrix, size, new_size) | {
            "is_within_crop_area": ((start < centres) & (centres < end)).all(1)
        }

    return of_inputs


CASES = {
    "AugMix": [Refused([v2.AugMix()], ALL_FIELDS)],
    "AutoAugment": [Follows([v2.AutoAugment(v2.AutoAugmentPolicy.SVHN)])],
    "CenterCrop": [
        *(Same([v2.CenterCrop(size)]) for size in (70, (200, 101))),
        Same([v2.CenterCrop(163)], fields=("labels", *MASKS)),  # where torchvision's boxes are a pixel off its masks
    ],
    "ClampBoundingBoxes": [Same([v2.CenterCrop(70), v2.ClampBoundingBoxes()])],
    "ClampKeyPoints": [Refused([v2.ClampKeyPoints()], ("keypoints",))],
    "ColorJitter": other_pixels(v2.ColorJitter(0.4, 0.4)),
    "Compose": [
        Same([v2.Compose([v2.Pad(5, {Mask: 255}), v2.Pad((1, 9), 3)]), v2.CenterCrop((160, 220))]),
        Same([v2.Pad(4), v2.Pad(9, {Mask: 255}), v2.RandomRotation((20, 20), fill={Mask: 100})]),
    ],
    "ConvertBoundingBoxFormat": [
        *(Same([v2.ConvertBoundingBoxFormat(x), v2.CenterCrop(90), FLIP]) for x in ("XYXY", "xywh", "CXCYWH")),
        Same([FLOATS, v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYWH), v2.SanitizeBoundingBoxes(28)]),
        Same([v2.ToPureTensor(), v2.ConvertBoundingBoxFormat("XYWH")]),
        Refused([v2.ConvertBoundingBoxFormat("XYWHR")], ("boxes",)),
        Refused([v2.RandomApply([v2.ConvertBoundingBoxFormat("XYWH")])], ("boxes",)),
    ],
    "ConvertImageDtype": [Same([v2.ConvertImageDtype()]), Same([v2.ConvertImageDtype(torch.float16)])],
    "CutMix": [Refused([FLOATS, v2.CutMix(num_classes=3)], ALL_FIELDS)],
    "ElasticTransform": [Refused([v2.ElasticTransform(10.0, 1.0)], (*MASKS, "boxes", "keypoints", "pair"))],
    "FiveCrop": [Refused([v2.FiveCrop(8)], None)],
    "GaussianBlur": [Same([v2.GaussianBlur(5, 1.0)])],
    "GaussianNoise": other_pixels(FLOATS, v2.GaussianNoise()),
    "Grayscale": [
        *(Same([v2.Grayscale(first), v2.Grayscale(second)]) for first in (1, 3) for second in (1, 3)),
        Same([v2.Grayscale(), v2.Lambda(lambda image: image.repeat(3, 1, 1), tv_tensors.Image)]),
    ],
    "Identity": [Same([v2.Identity()])],
    "JPEG": other_pixels(v2.JPEG((5, 60))),
    "Lambda": [
        Same([v2.Lambda(lambda image: 255 - image, tv_tensors.Image)]),
        Same([v2.ToPILImage(), v2.Lambda(ImageOps.invert, Image.Image), v2.ToImage()]),
        Refused([v2.Lambda(lambda image: image.flip(-1), tv_tensors.Image)], (*MASKS, "boxes", "keypoints", "pair")),
        Refused([FLOATS, v2.Lambda(lambda mask: mask * 7, Mask)], MASKS),
        Refused([v2.Lambda(lambda boxes: boxes + 1, Boxes)], ("boxes",)),
        Refused([v2.Lambda(lambda each: each // 2)], (*MASKS, "boxes", "keypoints")),
    ],
    "LinearTransformation": [Refused([FLOATS, v2.LinearTransformation(torch.eye(12), torch.zeros(12))], None)],
    "MixUp": [Refused([FLOATS, v2.MixUp(num_classes=3)], ALL_FIELDS)],
    "Normalize": [Same([FLOATS, v2.Normalize([0.4] * 3, [0.9] * 3)])],
    "PILToTensor": [Same([v2.ToPILImage(), v2.PILToTensor(), v2.Pad(3, {torch.Tensor: 70, "others": 1})])],
    "Pad": [
        *(Same([v2.Pad((1, 2, 3, 14), fill)]) for fill in fills()),
        Same([v2.Pad(9, collections.defaultdict(lambda: 200, {Mask: 3}))]),
        Same([FLOATS, v2.Pad(9, {Mask: 255, "others": 0.5})]),
        Same([v2.ToDtype({Mask: torch.int64, "others": None}), v2.Pad(9, {Mask: -100})], fields=("mask",)),
        *(Same([v2.Pad(9, padding_mode=mode)], fields=("mask",)) for mode in ("edge", "reflect", "symmetric")),
        Refused([v2.Pad(9, {Mask: -100})], ("masks",)),
    ],
    "RGB": [
        Same([v2.RGB()]),
        Same([v2.Grayscale(), v2.RGB(), v2.Pad(9, {"others": (200, 0, 0), Mask: 0}), v2.RGB()]),
        Same([v2.RandomApply([v2.Grayscale(), v2.RGB()], 1)]),
    ],
    "RandAugment": [Follows([v2.RandAugment(fill={tv_tensors.Image: 0})])],
    "RandomAdjustSharpness": [Same([v2.RandomAdjustSharpness(2, 1)])],
    "RandomAffine": [Same([v2.RandomAffine((17, 17), None, (0.8, 0.8), (8, 8, -5, -5), fill=x)]) for x in fills()],
    "RandomApply": [
        OneOf(
            [v2.RandomApply([FLIP, v2.RandomRotation((30, 30), fill=9)])],
            [[FLIP, v2.RandomRotation((30, 30), fill=9)], []],
        ),
        OneOf([v2.RandomApply([v2.SanitizeBoundingBoxes(99)])], [[v2.SanitizeBoundingBoxes(99)], []]),
        Same([v2.RandomApply([v2.RandomIoUCrop(sampler_options=[0.0])], 0)]),
    ],
    "RandomAutocontrast": [Same([v2.RandomAutocontrast(1)])],
    "RandomChannelPermutation": other_pixels(v2.RandomChannelPermutation()),
    "RandomChoice": [
        OneOf([v2.RandomChoice(choices)], [[each] for each in choices])
        for choices in (
            [v2.RandomRotation((30, 30), fill={Mask: 255}), v2.RandomRotation((-30, -30), fill=9), FLIP],
            [v2.Resize(50), v2.Compose([v2.Resize(300), v2.SanitizeBoundingBoxes(70)])],
        )
    ],
    "RandomCrop": [Same([v2.RandomCrop((170, 80), 6, True, fill)], padded_crop_params) for fill in fills()],
    "RandomEqualize": other_pixels(v2.RandomEqualize(1)),
    "RandomErasing": other_pixels(v2.RandomErasing(1)),
    "RandomGrayscale": [Same([v2.RandomGrayscale(1)])],
    "RandomHorizontalFlip": [Same([FLIP])],
    "RandomInvert": [Same([v2.RandomInvert(1)])],
    "RandomIoUCrop": [Same([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()], iou_params)],
    "RandomOrder": [
        OneOf([v2.RandomOrder(steps)], [steps, steps[::-1]])
        for steps in ([FLIP, v2.RandomRotation((30, 30), fill={Mask: 255})],)
    ],
    "RandomPerspective": [Same([v2.RandomPerspective(p=1, fill=fill)], perspective_params) for fill in fills()],
    "RandomPhotometricDistort": other_pixels(v2.RandomPhotometricDistort()),
    "RandomPosterize": [Same([v2.RandomPosterize(3, 1)])],
    "RandomResize": [Same([v2.RandomResize(side, side + 1)]) for side in (51, 233)],
    "RandomResizedCrop": [Same([v2.RandomResizedCrop(90, (0.3, 1))], crop_params)],
    "RandomRotation": [
        *(Same([v2.RandomRotation((65, 65), fill=fill)]) for fill in fills()),
        Same([v2.RandomRotation((25, 25), v2.InterpolationMode.BILINEAR, center=(30, 50))]),
        Same([v2.RandomRotation((90, 90), expand=True)]),
        Same([v2.RandomRotation((25, 25), expand=True, fill=9)], fields=("labels", *MASKS)),
        Refused([v2.ToPILImage(), v2.RandomRotation(1, v2.InterpolationMode.BICUBIC)], (*MASKS, "boxes", "pair")),
    ],
    "RandomShortestSize": [Same([v2.RandomShortestSize(150, 200)])],
    "RandomSolarize": [Same([v2.RandomSolarize(128, 1)])],
    "RandomVerticalFlip": [Same([UPSIDE_DOWN])],
    "RandomZoomOut": [Same([v2.RandomZoomOut(fill, (1, 2), 1)], zoom_params) for fill in fills()],
    "Resize": [Same([v2.Resize(size)]) for size in (77, (200, 90))],
    "SanitizeBoundingBoxes": [
        Same([v2.SanitizeBoundingBoxes(29)]),
        Same([v2.CenterCrop(90), v2.SanitizeBoundingBoxes(10, 900), v2.Resize(33)]),
        Same([v2.CenterCrop(90), v2.Resize(33), v2.SanitizeBoundingBoxes(10)]),
        Same([FLOATS, v2.Normalize([0.5], [0.9]), v2.SanitizeBoundingBoxes(min_area=1500)]),
    ],
    "SanitizeKeyPoints": [Refused([v2.SanitizeKeyPoints()], ("keypoints", "boxes", "labels", "masks"))],
    "ScaleJitter": [Same([v2.ScaleJitter((100, 150), (0.771, 0.771))])],
    "SetClampingMode": [
        Same([v2.SetClampingMode("hard"), v2.CenterCrop(70)]),
        Refused([v2.SetClampingMode(None)], ("boxes",)),
    ],
    "TenCrop": [Refused([v2.TenCrop(8)], None)],
    "ToDtype": [
        Same([FLOATS]),
        Same([v2.ToDtype({tv_tensors.Image: torch.float32, Mask: torch.int64, "others": None}, scale=True)]),
        Same([v2.ToDtype({Mask: torch.bool, Boxes: torch.float64, "others": None}), FLIP]),
        Same([v2.ToDtype({"others": torch.float32})]),
        Refused([v2.ToDtype({Boxes: torch.int64, "others": None})], ("boxes",)),
    ],
    "ToImage": [Same([v2.ToImage()])],
    "ToPILImage": [Same([v2.ToPILImage(), v2.Pad(4, {Image.Image: 200, Mask: 9}), v2.ToImage()])],
    "ToPureTensor": [Same([FLIP, v2.ToPureTensor()])],
    "ToTensor": [Same([v2.ToPILImage(), to_tensor()])],
    "Transform": [Refused([v2.Transform()], None)],
    "TrivialAugmentWide": [Follows([v2.TrivialAugmentWide()])],
    "UniformTemporalSubsample": [Same([v2.UniformTemporalSubsample(2)])],
}


def of_kind(kind):
    cases = ((name, at, case) for name in CASES for at, case in enumerate(CASES[name]) if isinstance(case, kind))
    return pytest.mark.parametrize(("name", "case"), [pytest.param(x, case, id=f"{x}-{at}") for x, at, case in cases])


def whole(steps):
    return v2.Compose([v2.ToImage(), *steps])


def test_every_public_transform_has_a_case():
    public = {name for name, kind in vars(v2).items() if inspect.isclass(kind) and issubclass(kind, v2.Transform)}
    assert public == CASES.keys()


@pytest.mark.slow
@of_kind(Same)
def test_fields_are_torchvisions(shaped, monkeypatch, name, case):
    dataset, transform = shaped.subset([0, 3, 5]), whole(case.steps)
    theirs = dataset.to_torch(transform, case.fields)
    for at, ours in enumerate(converted_items(dataset, A.from_transform(transform), case.fields)):
        if case.params:
            params = case.params(ours.matrix, ours.source_size, np.array(ours.image.shape[:0:-1]))
            monkeypatch.setattr(case.steps[0], "make_params", params if callable(params) else lambda _, x=params: x)
        image, target = theirs[at]
        assert_same_fields(ours, target)
        assert (ours.image.shape, ours.image.dtype) == (image.shape, image.dtype)
        if case.same_pixels:
            assert (ours.image.float() - image.float()).abs().mean() <= 0.01 * image.float().abs().max()


@pytest.mark.slow
@of_kind(OneOf)
def test_a_choice_gives_one_of_torchvisions_outcomes(shaped, name, case):
    dataset = shaped.subset([0] * 12)
    outcomes = [dataset.to_torch(whole(steps), ALL_FIELDS)[0][1] for steps in case.outcomes]
    items = converted_items(dataset, A.from_transform(whole(case.steps)), ALL_FIELDS)
    matches = [tuple(field_parity.has_same_fields(ours, target) for target in outcomes) for ours in items]
    assert all(sum(each) == 1 for each in matches) and len(set(matches)) > 1


@pytest.mark.slow
@of_kind(Follows)
def test_masks_follow_a_policy(shaped, name, case):
    dataset, transform = shaped.subset([0] * 24), whole(case.steps)
    with pytest.raises(TypeError, match="not supported"):
        dataset.to_torch(transform, ALL_FIELDS)[0]
    items = converted_items(dataset, A.from_transform(transform), ["mask"])
    moved = [ours for ours in items if not np.allclose(ours.matrix, np.eye(3))]
    for ours in moved:
        pixels, mask = ours.image.float(), ours.fields["mask"]
        for shape in (pixels[:, mask == number] for number in (1, 2, 3) if (mask == number).sum() > 99):
            assert (shape - shape.median(1, keepdim=True).values).abs().amax(0).median() < 40  # of one colour
    assert moved


@pytest.mark.slow
@of_kind(Refused)
def test_what_cannot_be_done_is_refused_by_name(shaped, name, case):
    transform = whole([v2.Resize((64, 64)), *case.steps])
    if case.fields is None:
        with pytest.raises(imgpack.ImgpackError, match=f"{name} cannot be converted"):
            A.from_transform(transform)
        return
    recipe = A.from_transform(transform)
    for field in case.fields:
        with pytest.raises(imgpack.ImgpackError, match=f"{name}.* cannot carry {field}"):
            imgpack.Loader(shaped, 2, recipe, fields=[field])
    imgpack.Loader(shaped, 2, recipe, fields=[])
