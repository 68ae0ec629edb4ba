"""torchvision's reference presets for detection and segmentation, as they are built for v2, convert whole."""

import collections
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import imgpack
from imgpack import augment as A
from tests.support import shapes
from tests.support.field_parity import assert_same_fields, converted_items

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

MEAN = (123.0, 117.0, 104.0)
STARTS = {"pil": [], "tensor": [v2.PILToTensor()], "tv_tensor": [v2.ToImage()]}
FLOATS = v2.ToDtype(torch.float, scale=True)
NORMALIZE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OBJECTS = ["boxes", "labels", "masks"]


class Preset:
    def __init__(self, *steps):
        self.transforms = v2.Compose(steps)

    def __call__(self, image, target):
        return self.transforms(image, target)


class PadIfSmaller(v2.Transform):
    """It has the name, the attributes and the effect of the references' class. So has the next."""

    def __init__(self, size, fill, centres=False):
        super().__init__()
        self.size, self.fill, self.centres = size, fill, centres

    def transform(self, value, params):
        below, right = (max(self.size - side, 0) for side in F.get_size(value))
        left = right // 2 if self.centres else 0
        return F.pad(value, [left, 0, right - left, below], self.fill.get(type(value), self.fill["others"]))


class FixedSizeCrop(torch.nn.Module):
    def __init__(self, size, fill):
        super().__init__()
        (self.crop_height, self.crop_width), self.fill = size, fill

    def forward(self, image, target=None):
        wanted, size = np.array([self.crop_height, self.crop_width]), F.get_size(image)
        kept = np.minimum(wanted, size)
        box = [*((size - kept) * torch.rand(1).item()).astype(int).tolist(), *kept.tolist()]
        padding = [0, 0, *(wanted - kept)[::-1].tolist()]
        if target is not None:
            target = target | {name: F.pad(F.crop(target[name], *box), padding) for name in ("boxes", "masks")}
        return F.pad(F.crop(image, *box), padding, self.fill), target


def detection(choice, backend):
    steps = {
        "hflip": [],
        "lsj": [v2.ScaleJitter((128, 128), antialias=True), FixedSizeCrop((128, 128), MEAN)],
        "multiscale": [v2.RandomShortestSize((96, 128, 160), 266)],
        "ssd": [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(collections.defaultdict(lambda: MEAN, {tv_tensors.Mask: 0})),
            v2.RandomIoUCrop(),
        ],
        "ssdlite": [v2.RandomIoUCrop()],
    }[choice]
    ending = [FLOATS, v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYXY), v2.SanitizeBoundingBoxes()]
    to_image = [v2.ToImage()] if backend == "pil" else []
    return Preset(*STARTS[backend], *steps, v2.RandomHorizontalFlip(), *to_image, *ending, v2.ToPureTensor())


def segmentation(backend, sides=(40, 200), flip=0.5):
    padding = PadIfSmaller(120, {tv_tensors.Mask: 255, "others": 0})
    geometry = [v2.RandomResize(*sides), v2.RandomHorizontalFlip(flip), padding, v2.RandomCrop(120)]
    image_type = tv_tensors.Image if backend == "tv_tensor" else torch.Tensor
    types = v2.ToDtype({image_type: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True)
    to_tensor = [v2.PILToTensor()] if backend == "pil" else []
    return Preset(*STARTS[backend], *geometry, *to_tensor, types, NORMALIZE, v2.ToPureTensor())


def converted(preset):
    recipe = A.from_transform(preset)
    assert not any(isinstance(step, A.Lambda) for step in recipe.steps)
    assert recipe == A.from_transform(preset.transforms) == pickle.loads(pickle.dumps(recipe))
    return recipe


@pytest.mark.slow
@pytest.mark.parametrize("backend", STARTS)
@pytest.mark.parametrize("choice", ["hflip", "lsj", "multiscale", "ssd", "ssdlite"])
def test_a_detection_preset_keeps_boxes_and_masks_on_their_shapes(shaped, choice, backend):
    items = list(converted_items(shaped, converted(detection(choice, backend)), OBJECTS))
    assert {ours.image.dtype for ours in items} == {torch.float32}
    assert sum(len(ours.fields["boxes"]) for ours in items) > 10
    for ours in items:
        assert choice != "lsj" or ours.image.shape == (3, 128, 128)
        for box, label, mask in zip(*(ours.fields[name] for name in OBJECTS), strict=True):
            rows, columns = np.nonzero(mask.numpy())
            assert np.allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)
            colour = ours.image[:, mask == 1].median(1).values
            assert colour.max() > 0.2 if choice == "ssd" else colour.argmax() == label  # ssd shuffles the channels


@pytest.mark.parametrize("backend", STARTS)
def test_the_segmentation_preset_pads_masks_with_255(shaped, backend):
    batch = next(iter(imgpack.Loader(shaped, 12, converted(segmentation(backend)), fields=["mask"])))
    masks = batch.fields["mask"]
    assert masks.dtype == torch.int64 and masks.shape == (12, 120, 120)
    assert torch.equal(masks != 255, batch.pixel_mask) and 0 < (masks[:, -1, -1] == 255).sum() < 12
    pixels = batch.images.permute(0, 2, 3, 1) * torch.tensor(NORMALIZE.std) + torch.tensor(NORMALIZE.mean)
    assert (255 * pixels - torch.from_numpy(shapes.COLOURS)[masks % 255]).abs().mean() < 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", STARTS)
def test_presets_without_chance_give_torchvisions_items(shaped, backend):
    to_image = STARTS[backend] or [v2.ToImage()]
    presets = [
        (Preset(*to_image, FLOATS, v2.ToPureTensor()), OBJECTS),
        (Preset(v2.Resize((64, 64)), *to_image, FLOATS, NORMALIZE, v2.ToPureTensor()), ["mask"]),
        (segmentation(backend, (70, 71), 1), ["mask"]),
    ]
    dataset = shaped.subset(range(3))
    for preset, fields in presets:
        theirs = dataset.to_torch(preset, fields)
        for at, ours in enumerate(converted_items(dataset, converted(preset), fields)):
            assert_same_fields(ours, theirs[at][1])
            assert (ours.image - theirs[at][0]).abs().mean() < 0.01


@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_the_fixed_size_crop_slides_along_the_diagonal_and_pads_below(shaped, backend):
    def batch(size):
        recipe = A.from_transform(FixedSizeCrop(size, MEAN))
        return next(iter(imgpack.Loader(shaped.subset([0] * 16), 16, recipe, fields=["mask"], backend=backend)))

    left, top = -batch((80, 70)).matrices[:, :2, 2].T  # of 120 x 180
    assert (top // 2 == left).all() and len(top.unique()) > 8
    padded = batch((200, 70))
    assert (padded.images[:, :, 180:] == torch.tensor(MEAN)[:, None, None]).all()
    assert not padded.fields["mask"][:, 180:].any()


def test_a_class_that_only_has_the_name_is_refused():
    class Mirroring(Preset):
        def __call__(self, image, target):
            return self.transforms(F.hflip(image), target)

    with pytest.raises(imgpack.ImgpackError, match="PadIfSmaller cannot be converted"):
        A.from_transform(PadIfSmaller(400, {"others": 0}, centres=True))
    with pytest.raises(imgpack.ImgpackError, match="Mirroring cannot be converted"):
        A.from_transform(Mirroring(v2.ToImage()))


class ForImages(Preset):
    def __call__(self, image):
        return self.transforms(image)


class Inverting(Preset):
    def __call__(self, image):
        return self.transforms(F.invert(image) if isinstance(image, Image.Image) else image)


def test_a_wrapper_loses_nothing_of_what_it_does(shaped):
    through_floats = ForImages(v2.ToImage(), FLOATS, v2.Lambda(torch.sqrt), v2.ToPILImage())
    for wrapper in (through_floats, Inverting(v2.RandomPosterize(3, 1))):
        batch = next(iter(imgpack.Loader(shaped, 1, A.from_transform(wrapper), fields=[])))
        assert torch.equal(batch.images[0], F.to_image(wrapper(Image.fromarray(shaped[0].decode()))))
    assert A.from_transform(ForImages(v2.Resize(8))).steps == A.from_transform(v2.Resize(8)).steps
    with pytest.raises(imgpack.ImgpackError, match="Inverting cannot be converted"):
        A.from_transform(Inverting(v2.Resize(8)))


def test_a_preset_makes_batches_with_padding_after_it(shaped):
    recipe = A.from_transform([detection("multiscale", "pil"), A.PadToBatch()])
    batch = next(iter(imgpack.Loader(shaped, 12, recipe, fields=["boxes", "mask"])))
    assert torch.equal(batch.fields["mask"] != 255, batch.pixel_mask)
