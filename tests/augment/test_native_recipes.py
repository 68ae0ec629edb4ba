"""Recipes on native pixels."""

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from tests.support import cli, encoded, peer, picture, write_files
from tests.support.native import scene, write_scenes, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore:.*no data:imgpack.ImgpackWarning")


def first(dataset, *steps, size=None, dtype="float32", channels_last=False, **options):
    recipe = A.Recipe(steps, dtype=dtype, channels_last=channels_last)
    return next(iter(imgpack.Loader(dataset, size or len(dataset), recipe, **{"output": "numpy"} | options)))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    planes = np.stack(write_scenes(folder)).transpose(0, 3, 1, 2).astype(np.float32)
    return imgpack.open(folder, pixels="native"), planes


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(7, 9), (23, 56), (40, 31), (97, 130)])
def test_resizing_is_torchs(scenes, mode, size):
    (dataset, planes), torch = scenes, peer("torch")
    expected = torch.nn.functional.interpolate(torch.from_numpy(planes), size, mode=mode, antialias=True).numpy()
    for before in ([], [A.Lambda(np.copy)]):  # while decoding, and as a later step
        assert np.abs(first(dataset, *before, A.Resize(size, mode)).images - expected).max() < 1e-4 * 65535
    cropped = torch.nn.functional.interpolate(
        torch.from_numpy(planes[..., 10:30, 13:43]), size, mode=mode, antialias=True
    )
    found = first(dataset, A.CenterCrop((20, 30)), A.Resize(size, mode), A.RandomVerticalFlip(1)).images
    assert np.abs(found[:, :, ::-1] - cropped.numpy()).max() < 1e-4 * 65535


GEOMETRY = {
    "crop": [A.RandomResizedCrop(48), A.RandomHorizontalFlip(), A.RandomVerticalFlip()],
    "pad": [A.Pad(9, fill=(1, 2, 3)), A.RandomCrop(64)],
    **{mode: [A.RandomCrop(64, padding=20, padding_mode=mode)] for mode in ("edge", "reflect", "symmetric")},
    "quarters": [A.CenterCrop(50), A.RandomRotate90()],
    "rotation": [A.RandomRotation(40, "bilinear", fill=9)],
    "affine": [A.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10)],
    "perspective": [A.RandomPerspective(p=1)],
    "zoom": [A.RandomZoomOut(), A.Resize((40, 40))],
    "letterbox": [A.Letterbox(100, fill=0)],
    "batch": [A.ScaleJitter((64, 64)), A.PadToBatch()],
    "mosaic": [A.Mosaic(96, fill=0)],
    "blur": [A.GaussianBlur((5, 3), (0.5, 2))],
    "erasing": [A.RandomErasing(1, value=7), A.Cutout(20)],
}


@pytest.fixture(scope="module")
def photos_with_fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    samples = []
    for number in range(4):
        mask = np.zeros((60, 80), np.uint8)
        mask[10:40, 20 + number : 60] = 1
        image = picture(number, 80, 60, grain=2)
        samples.append(
            {"image": image, "pair": image, "mask": mask, "boxes": [[20 + number, 10, 60, 40]], "labels": [0]}
        )
    imgpack.pack(samples, folder / "pack")
    return folder / "pack"


@pytest.mark.slow
@pytest.mark.parametrize("name", GEOMETRY)
def test_a_step_does_what_it_does_to_8_bit_rgb_and_fields_follow(photos_with_fields, name):
    fields = ["pair", "mask"] + ["boxes"] * (name not in ("reflect", "symmetric"))
    rgb, own = (
        first(imgpack.open(photos_with_fields, pixels=kind), *GEOMETRY[name], fields=fields)
        for kind in ("rgb", "native")
    )
    for ours, theirs in ((own.images, rgb.images), (own.fields["pair"], rgb.fields["pair"])):
        assert np.abs(ours - 255 * theirs).mean() < 0.6 and np.quantile(np.abs(ours - 255 * theirs), 0.995) < 2
    assert np.array_equal(own.fields["mask"], rgb.fields["mask"])
    assert all(map(np.array_equal, own.fields.get("boxes", []), rgb.fields.get("boxes", [])))


def test_yolo_gathers_native_pictures(photos_with_fields):
    recipe = A.yolo(64, hsv_h=0, hsv_s=0, hsv_v=0, mixup=0.5, degrees=10)
    rgb, own = (
        first(imgpack.open(photos_with_fields, pixels=x), *recipe.steps, fields=["boxes"]) for x in ("rgb", "native")
    )
    assert np.median(np.abs(own.images - 255 * rgb.images)[own.images != 0]) < 1


def test_normalising_windows_and_percentiles(scenes):
    dataset, planes = scenes
    mean, std = np.arange(5) * 1000.0, np.arange(1, 6) * 100.0
    expected = (planes - mean[:, None, None]) / std[:, None, None]
    np.testing.assert_allclose(first(dataset, A.Normalize(mean, std)).images, expected, 1e-6)
    for dtype in ("float16", "bfloat16"):
        images = first(dataset, A.Normalize(mean, std), dtype=dtype, channels_last=True, output="torch").images
        np.testing.assert_allclose(images.float(), expected, 1e-2)
    window = ((planes - 1000) / 39000).clip(0, 1)
    np.testing.assert_allclose(first(dataset, A.ValueRange(1000, 40000)).images, window, 1e-6)
    np.testing.assert_allclose(first(dataset, A.ValueRange(1000, 40000), A.RandomGamma(2)).images, window**2, 1e-5)
    low, high = np.percentile(planes, (2, 98), axis=(2, 3), keepdims=True)
    found = first(dataset, A.ValueRange(2, 98, percentiles=True)).images
    np.testing.assert_allclose(found, ((planes - low) / (high - low)).clip(0, 1), atol=1e-5)


def test_noise_gamma_erasing_and_mixing_keep_the_files_units(scenes):
    dataset, planes = scenes
    noise = first(dataset, A.GaussianNoise(100, 30)).images - planes
    assert abs(noise.mean() - 100) < 1 and abs(noise.std() - 30) < 1
    darker = first(dataset, A.RandomGamma(2)).images
    assert darker.mean() < 0.7 * planes.mean() and np.allclose(darker.max(axis=(2, 3)), planes.max(axis=(2, 3)))
    erased = first(dataset, A.Normalize(0, 1), A.RandomErasing(1, value=(-1, -2, -3, -4, -5))).images
    assert [set(np.unique(plane[plane < 0])) for plane in erased[0]] == [{-1}, {-2}, {-3}, {-4}, {-5}]
    random = first(dataset, A.Normalize(-100, 1), A.RandomErasing(1, value="random")).images
    assert ((random < 10).all(axis=1) == (random < 10).any(axis=1)).all() and (random < 10).any()
    mixed = first(dataset, A.MixUp())
    share = mixed.labels[0, 0]
    np.testing.assert_allclose(mixed.images[0], share * planes[0] + (1 - share) * planes[-1], 1e-4)


@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_gamma_on_8_bit_rgb_is_torchvisions(tmp_path, backend):
    pixels = picture(0)
    dataset = imgpack.open(write_files(tmp_path, {"a.png": encoded(pixels, "PNG")}))
    planes = peer("torch").from_numpy(pixels).permute(2, 0, 1)
    expected = peer("torchvision.transforms.v2.functional").adjust_gamma(planes, 0.6).numpy()
    assert (
        np.abs(first(dataset, A.RandomGamma(0.6), dtype="uint8", backend=backend).images[0] - 1.0 * expected).mean()
        < 0.05
    )


@pytest.mark.parametrize("gap", [-9999, np.nan])
@pytest.mark.parametrize(
    "step",
    [
        A.Resize((13, 17)),
        A.Resize((90, 99), "bicubic"),
        A.GaussianBlur(9, 3),
        A.RandomAffine(0, (0.01, 0.01), (1.3, 1.3), interpolation="bilinear"),
    ],
)
def test_no_data_neither_spreads_nor_leaks_and_is_said(tmp_path, gap, step):
    pixels = np.full((40, 56, 2), 500, np.float32)
    pixels[:20, :28, 0] = gap
    dataset = imgpack.open(
        write_tiff(tmp_path / "a.tif", pixels, nodata=-9999 if gap < 0 else None).parent, pixels="native"
    )
    with pytest.warns(imgpack.ImgpackWarning, match="no data"):
        (image,) = first(dataset, step).images
    is_gap = np.isnan(image) | (image == -9999)
    assert abs(is_gap[0].mean() - 0.25) < 0.04 and not is_gap[1].any() and np.allclose(image[~is_gap], 500)
    (normalised,) = first(dataset, step, A.Normalize(400, 50)).images
    np.testing.assert_allclose(normalised, np.where(is_gap, 0, 2), atol=1e-4)


def test_the_presets_pad_with_no_data_and_a_pair_gets_the_same_range(tmp_path):
    pixels = scene(0)
    imgpack.pack([{"image": pixels, "pair": pixels}], tmp_path / "pack", pixels="native")
    dataset = imgpack.open(tmp_path / "pack")
    assert np.array_equal(dataset[0].fields["pair"], pixels)
    batch = first(dataset, A.ValueRange(0, 65535), *A.segmentation(56, train=False, mean=-1, std=1).steps)
    assert np.array_equal(batch.images, batch.fields["pair"])
    assert (batch.images[..., :8, :] == 0).all() and (batch.images[..., 8:48, :] >= 1).all()


@pytest.mark.parametrize(
    ("steps", "options", "words"),
    [
        ([A.RandomApply([A.ColorJitter(0.3)])], {}, "ColorJitter.* needs 8-bit RGB"),
        ([A.RandAugment()], {}, "RandAugment.* needs 8-bit RGB"),
        ([A.Grayscale(1)], {}, "Grayscale.* needs 8-bit RGB"),
        ([], {"backend": "dali"}, "dali back end takes only 8-bit RGB"),
        ([], {"dtype": "uint8"}, "uint8 batches"),
        (A.training(32).steps, {}, "ImageNet's mean"),
        ([A.Normalize((1, 2), 1)], {}, "mean has 2 numbers.* 5 bands"),
        ([A.Pad(1, fill=(1, 2, 3))], {}, "fill has 3 numbers"),
        ([], {"bands": [5]}, "no band 5"),
    ],
)
def test_what_cannot_work_is_refused_by_name(scenes, steps, options, words):
    with pytest.raises(imgpack.ImgpackError, match=words):
        first(scenes[0], *steps, **options)


@pytest.mark.parametrize(
    "step", [A.ValueRange(0, 9), A.Pad(1, fill=300), A.Normalize((1, 2), 1), A.GaussianNoise(0, 25)]
)
def test_what_is_for_native_pixels_is_refused_for_rgb(photos, step):
    with pytest.raises(imgpack.ImgpackError, match=r"native|0 to 255|3 bands|fractions of 255"):
        first(imgpack.open(photos), A.CenterCrop(8), step)


@pytest.mark.slow
def test_views_processes_and_to_torch(scenes):
    dataset, planes = scenes
    views = [A.Recipe([A.CenterCrop(20)]), A.Recipe([])]
    (batch,) = imgpack.Loader(dataset, 6, views, process=True, layout="NHWC")
    assert np.array_equal(batch.images[1], planes.transpose(0, 2, 3, 1)) and batch.images[0].shape == (6, 20, 20, 5)
    albumentations = peer("albumentations")
    for transform in (A.Recipe([]), lambda image: image, None):
        assert np.array_equal(dataset.to_torch(transform)[2][0], planes[2])
    flipped, _ = dataset.to_torch(albumentations.Compose([albumentations.VerticalFlip(p=1)]))[2]
    assert np.array_equal(flipped, planes[2].transpose(1, 2, 0)[::-1])


def test_preview_stretches_the_chosen_bands(tmp_path):
    pixels = np.zeros((64, 64, 5), np.uint16)
    pixels[:, 32:, 4] = 30
    write_tiff(tmp_path / "in/a.tif", pixels + 2000)
    options = "--pixels", "native", "--bands", "0,4,1", "--recipe", "letterbox", "--size", 128
    cli("preview", tmp_path / "in", "-o", tmp_path / "grid.png", *options)
    grid = peer("PIL.Image").open(tmp_path / "grid.png")
    assert (grid.getpixel((20, 60)), grid.getpixel((120, 60))) == ((0, 0, 0), (0, 255, 0))


@pytest.mark.slow
@pytest.mark.parametrize("process", [False, True])
def test_a_value_that_float16_cannot_hold_is_refused(tmp_path, process):
    np.save(tmp_path / "bright.npy", np.full((8, 8), 65535, np.uint16))
    dataset = imgpack.open(tmp_path, pixels="native")
    with pytest.raises(imgpack.ImgpackError, match="65,535, which float16 cannot hold"):
        first(dataset, dtype="float16", process=process)
    assert (first(dataset, A.ValueRange(0, 65535), dtype="float16").images == 1).all()
