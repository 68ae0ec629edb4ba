"""Each operation against torchvision's, given the same parameters, on both back ends."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from imgpack.augment.erasing import erase_on_device, erase_on_host
from imgpack.augment.policies import OPERATIONS
from imgpack.augment.recipe import draw_plan
from tests.support import ROOT, dali_devices, error_between, parity

BACKENDS = [
    "cpu",
    "dali",
    pytest.param("cpu@cuda", marks=pytest.mark.gpu),
    pytest.param("dali@cuda", marks=pytest.mark.gpu),
]


def load(dataset, recipe, backend="cpu", **options):
    name, _, device = backend.partition("@")
    return next(iter(imgpack.Loader(dataset, len(dataset), recipe, backend=name, device=device or "cpu", **options)))


@pytest.fixture(scope="module")
def dataset(packs):
    return imgpack.open(packs["webdataset"])


@pytest.fixture(scope="module")
def real(data):
    return parity.photos(data / "imagenet")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
@pytest.mark.parametrize("name", parity.CASES)
def test_operation_matches_torchvision_as_the_docs_say(real, name, backend):
    row = re.search(rf"^\| {re.escape(name)} \| (\S+) \| (\S+) \|", (ROOT / "docs/performance.md").read_text(), re.M)
    stated = float(row[2 if backend == "dali" else 1]) if row else 0  # the table leaves out those with no error
    assert parity.error(real, name, backend) <= stated + 0.03


@pytest.mark.slow
@pytest.mark.parametrize("name", parity.CASES)
def test_operation_matches_torchvision_on_made_up_pictures(dataset, name):
    """So that a clone with no real data checks the pixels too."""
    assert parity.error(dataset.subset(range(0, 26, 5)), name, "cpu") <= (0.5 if name.startswith("timm's Co") else 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 3, 16, 64])
def test_any_number_of_threads_gives_the_same_batches(dataset, threads):
    steps = [*A.training(32, dtype="uint8").steps, A.TimmRandAugment("rand-m9-mstd0.5-inc1"), A.GaussianNoise()]
    recipe = A.Recipe([*steps, A.Normalize(), A.RandomErasing(value="random"), A.MixUp()])

    def epoch(threads):
        loader = imgpack.Loader(dataset, 11, recipe, shuffle=True, threads=threads, output="numpy")
        return [(images.tobytes(), labels.tobytes()) for images, labels in loader]

    assert epoch(threads) == epoch(1)


@pytest.mark.parametrize("value", ["random", (0.5, -1, 2)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_erasing_with_tensor_operations_is_that_of_the_kernel(value, layout):
    """Batches on a GPU are erased that way."""
    recipe = A.Recipe([A.Normalize(), A.RandomErasing(0.7, value=value)])
    (erasure,) = draw_plan(recipe, 1, np.arange(9), np.full((9, 2), (40, 30))).finishing
    rows = np.array([1, 2, 3, 5, 6, 8])
    by_kernel, by_tensors = torch.zeros(6, 3, 30, 40), torch.zeros(6, 3, 30, 40).contiguous(memory_format=layout)
    erase_on_host(by_kernel.numpy(), "float32", erasure, rows)
    erase_on_device(by_tensors, erasure, rows, torch.from_numpy)
    assert by_kernel.any() and torch.equal(by_kernel, by_tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("name", parity.CASES)
def test_dali_on_a_gpu_matches_the_cpu_back_end(dataset, name, cut):
    recipe = A.Recipe([A.RandomResizedCrop((160, 200)), *parity.CASES[name][0]], dtype="uint8")
    images = load(dataset, recipe, "dali@cuda", cut=cut).images
    assert images.is_cuda
    assert error_between(images.cpu(), load(dataset, recipe).images) < (5 if name == "equalize" else 1.5)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "limit"), [("cpu", 0.3), ("dali", 1.0)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_evaluation_is_resize_and_center_crop(data, backend, limit, interpolation):
    dataset = imgpack.open(data / "imagenet").subset(range(0, 250, 1 if interpolation == "bilinear" else 10))
    resize = transforms.Resize(256, transforms.InterpolationMode(interpolation))
    reference = dataset.to_torch(transforms.Compose([resize, transforms.CenterCrop(224), transforms.PILToTensor()]))
    recipe = A.evaluation(224, interpolation=interpolation, dtype="uint8")
    images = load(dataset, recipe, backend, dct_scaling=False).images
    errors = [error_between(image, reference[i][0]) for i, image in enumerate(images)]
    assert np.mean(errors) <= limit
    assert max(errors) <= 2 * limit


@pytest.mark.slow
def test_random_resized_crop_draws_as_torchvision_does():
    from scipy.stats import ks_2samp

    torch.manual_seed(0)
    for width, height in ((500, 375), (40, 900)):
        image, count = torch.empty(3, height, width), 2000
        theirs = np.array(
            [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]
        )
        plan = draw_plan(A.Recipe([A.RandomResizedCrop(8)]), 1, np.arange(count), np.full((count, 2), (width, height)))
        (left, top), (right, bottom) = plan.first_roi.rois["start"].T, plan.first_roi.rois["end"].T
        for ours, reference in zip((top, left, bottom - top, right - left), theirs.T, strict=True):
            assert ks_2samp(ours, reference).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_policies_give_one_of_torchvisions_results(dataset, name, backend):
    """Every output is what torchvision makes of some operation, sign and magnitude, and all operations occur."""
    options = {"num_ops": 1, "magnitude": 9} if name == "RandAugment" else {"num_magnitude_bins": 4}
    many, resize = dataset.subset([0] * 160), A.Resize((64, 80))
    plain = load(dataset.subset([0]), A.Recipe([resize], dtype="uint8"), backend).images[0]
    theirs, candidates = getattr(v2, name)(**options), []
    for operation, (magnitudes, signed) in theirs._AUGMENTATION_SPACE.items():
        values = magnitudes(theirs.num_magnitude_bins, 64, 80)
        for value in [0.0] if values is None else values[[9] if name == "RandAugment" else slice(None)].tolist():
            for sign in (1, -1) if signed else (1,):
                arguments = plain, operation, sign * value, theirs.interpolation, theirs._fill
                candidates.append((operation, theirs._apply_image_or_video_transform(*arguments)))
    seen = set()
    for image in load(many, A.Recipe([resize, getattr(A, name)(**options)], dtype="uint8"), backend).images:
        error, operation = min((error_between(image, candidate), operation) for operation, candidate in candidates)
        assert error < (0.3 if backend == "cpu" else 3.5), operation
        seen.add(operation)
    assert len(seen) >= len(OPERATIONS) - 1  # the picture may already have full contrast


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_output_types(dataset, backend, dtype, channels_last):
    expected = load(dataset, A.evaluation((24, 40), dtype="uint8"), backend).images.cpu()
    if dtype != "uint8":
        expected = v2.functional.normalize(expected / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    images = load(
        dataset, A.evaluation((24, 40), dtype=getattr(torch, dtype), channels_last=channels_last), backend
    ).images
    assert images.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    torch.testing.assert_close(images.cpu(), expected.to(getattr(torch, dtype)))


@pytest.mark.slow
def test_normalising_bytes_on_the_device_equals_normalising_in_the_pool(dataset):
    """The arithmetic that a CUDA device runs, here on the CPU."""
    recipe = A.evaluation(24, channels_last=True)
    loader = imgpack.Loader(dataset, 26, recipe)
    pixels = load(dataset, A.evaluation(24, dtype="uint8", channels_last=True)).images.numpy()
    images = loader._maker._destination.images(pixels, recipe)
    torch.testing.assert_close(images, next(iter(loader)).images)
    assert images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("step", [A.MixUp(), A.CutMix(), A.RandomChoice([A.MixUp(), A.CutMix()])], ids=repr)
def test_mixing_weights_labels_as_it_weights_pixels(dataset, step, backend):
    three, base = dataset.subset([0, 10, 20]), A.evaluation(32).steps
    plain = load(three, A.Recipe(base), backend).images.cpu()
    for seed in range(3):
        images, labels = (tensor.cpu() for tensor in load(three, A.Recipe([*base, step]), backend, seed=seed))
        share, others = labels[0, 0], plain.roll(1, 0)
        torch.testing.assert_close(labels, share * torch.eye(3) + (1 - share) * torch.eye(3).roll(1, 0))
        pasted = (images != plain).any(0).any(0)
        if torch.equal(images, torch.where(pasted, others, plain)):
            assert not isinstance(step, A.MixUp)
            torch.testing.assert_close(1 - pasted.float().mean(), share)
        else:
            assert not isinstance(step, A.CutMix)
            torch.testing.assert_close(images, share * plain + (1 - share) * others)


def test_noise_has_the_stated_spread_and_differs_by_sample(dataset):
    grey = [A.Resize((64, 64)), lambda image: np.full_like(image, 128)]
    noise = load(dataset, A.Recipe([*grey, A.GaussianNoise(0.02, 0.1)])).images.flatten(1) - 128 / 255
    assert noise.mean() == pytest.approx(0.02, abs=0.001)
    assert noise.std() == pytest.approx(0.1, abs=0.001)
    assert (torch.corrcoef(noise) - torch.eye(26)).abs().max() < 0.05


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_erasing_after_normalising(dataset, output):
    base = A.evaluation(64).steps
    plain = np.asarray(load(dataset, A.Recipe(base)).images)
    for value, mean, spread in ((0, 0, 0), ("random", 0, 1)):
        images = np.asarray(load(dataset, A.Recipe([*base, A.RandomErasing(1, value=value)]), output=output).images)
        erased = images != plain
        assert all(0.015 < share < 0.35 for share in erased.mean(axis=(1, 2, 3)))
        assert (images[erased].mean(), images[erased].std()) == pytest.approx((mean, spread), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_back_ends_agree_on_a_long_random_recipe(dataset, backend):
    steps = [A.RandomRotation(20, "bilinear", expand=True), *A.heavy(64, dtype="uint8").steps, A.RandomVerticalFlip()]
    steps += [A.RandomApply([A.GaussianBlur(5), A.RandomGrayscale(0.5)]), A.Cutout(9), A.RandomCrop(56, padding=4)]
    recipe = A.Recipe(steps, dtype="uint8")
    pairs = zip(load(dataset, recipe).images, load(dataset, recipe, backend).images.cpu(), strict=True)
    assert max(error_between(*pair) for pair in pairs) < 1.5


@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_views_are_drawn_apart(dataset, backend):
    views = load(dataset, [A.training(32), A.training(32), A.training(16)], backend).images
    assert [view.shape[-1] for view in views] == [32, 32, 16]
    assert torch.equal(views[0], load(dataset, A.training(32), backend).images)
    assert not any(torch.equal(*pair) for pair in zip(views[0], views[1], strict=True))


def test_own_function_gets_pixels_and_a_seeded_generator(dataset):
    def shift(image, rng):
        return np.roll(image, rng.integers(1, 20), axis=1)

    recipe = A.Recipe([A.CenterCrop(32), A.Lambda(shift, random=True)], dtype="uint8")
    images = load(dataset, recipe, threads=1).images
    assert torch.equal(images, load(dataset, recipe, threads=4).images)
    crop = v2.functional.center_crop(v2.functional.pil_to_tensor(Image.fromarray(dataset[0].decode())), 32)
    assert any(torch.equal(images[0], crop.roll(by, 2)) for by in range(1, 20))


ON_THE_HOST = {"ExternalSource", "Constant", "Split", "_ArithmeticGenericOp"}


@pytest.mark.slow
def test_gpu_graphs_keep_the_pixels_on_the_gpu():
    from imgpack.augment.dali.graph import build_pipeline

    steps = [step for steps, _ in parity.CASES.values() for step in (A.Resize((160, 200)), *steps)]
    groups = [steps[start : start + 20] for start in range(0, len(steps), 20)] + [[A.RandAugment(), A.AugMix()]]
    for recipe in (
        A.training(224),
        A.evaluation(224, dtype="uint8"),
        *(A.Recipe([A.Resize((160, 200)), *group, A.Mosaic(96)], dtype="float16") for group in groups),
    ):
        devices = dali_devices(build_pipeline(recipe, 8, 2, on_gpu=True, device_id=None))
        assert devices.pop("ImageSlice") == {"mixed"}
        # Parameters come from the host and are divided there; whatever touches pixels stays on the GPU.
        assert {name for name, where in devices.items() if "cpu" in where} <= ON_THE_HOST
        assert devices["Resize"] == devices["CropMirrorNormalize"] == {"gpu"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: A.Recipe([A.Normalize(), A.ColorJitter(0.1)]), "before Normalize"),
        (lambda: A.Recipe([A.Normalize(), A.RandomHorizontalFlip()]), "before Normalize"),
        (lambda: A.Recipe([A.MixUp()], dtype="uint8"), "float dtype"),
        (lambda: A.Recipe([transforms.ToTensor()]), "not a step"),
        (lambda: A.Recipe([A.RandomApply([A.Pad(2)])]), "only some images"),
        (lambda: A.Recipe([A.GaussianBlur(4)]), "odd"),
        (lambda: A.Recipe([A.ColorJitter(hue=0.7)]), "hue"),
        (lambda: A.training(0), "size"),
        (lambda: A.training(8, interpolation="area"), "bilinear"),
    ],
)
def test_a_bad_recipe_is_refused_at_once(make, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        make()
