"""`prepare`, `layout`, bfloat16 in NumPy, and `fixed_shapes`."""

import itertools
import shutil
import threading

import numpy as np
import pytest
import torch

import imgpack
from imgpack import augment
from imgpack.errors import DamagedError, ImgpackError, OptionError

OBJECT_PARTS = ["boxes", "labels", "keypoints", "masks"]


def as_array(values):
    return np.asarray(values.float() if getattr(values, "dtype", None) == torch.bfloat16 else values, np.float32)


@pytest.mark.parametrize("stream", [False, True])
def test_a_function_runs_a_batch_ahead_and_the_state_counts_only_what_was_handed_out(shaped_packs, stream):
    dataset, calls, ran_ahead = imgpack.open(shaped_packs["webdataset"], stream=stream), [], threading.Event()

    def tokenise(batch):
        calls.append(threading.current_thread())
        if len(calls) == 2:
            ran_ahead.set()
        return {"keys": batch.keys, "tokens": [caption.split() for caption in batch.fields["caption"]]}

    def loader(**options):
        return imgpack.Loader(dataset, 2, augment.training(16), shuffle=True, fields=["caption"], **options)

    first, second = loader(prepare=tokenise), loader(prepare=tokenise)
    batches = iter(first)
    results = [next(batches)]
    assert ran_ahead.wait(60) and threading.current_thread() not in calls
    second.load_state_dict(first.state_dict())
    results += second
    assert results == list(map(tokenise, loader()))


def test_a_function_that_returns_nothing_has_changed_the_batch(packs):
    def number(batch):
        batch.fields["count"] = len(batch.images)

    loader = imgpack.Loader(imgpack.open(packs["lmdb"]), 10, augment.training(8), prepare=number)
    assert [batch.fields["count"] for batch in loader] == [10, 10, 6]


def test_an_error_comes_at_its_own_batch(packs, tmp_path):
    def fail_at_the_third(batch):
        return 1 / (4 - int(batch.indices[0]))

    loader = imgpack.Loader(imgpack.open(packs["lmdb"]), 2, augment.training(8), prepare=fail_at_the_third)
    batches = iter(loader)
    assert list(itertools.islice(batches, 2)) == [1 / 4, 1 / 2]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert loader.state_dict()["position"] == 4

    pack = shutil.copytree(packs["webdataset"], tmp_path / "pack")
    image = imgpack.open(pack)[4].data
    for shard in pack.glob("*.tar"):
        shard.write_bytes(shard.read_bytes().replace(image, image[::-1]))
    batches = iter(imgpack.Loader(imgpack.open(pack), 2, augment.training(8), prepare=lambda batch: batch.keys))
    assert len(list(itertools.islice(batches, 2))) == 2
    with pytest.raises(DamagedError):
        next(batches)


@pytest.mark.slow
@pytest.mark.parametrize("output", ["torch", "numpy"])
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_images_and_pairs_can_come_with_their_channels_last(shaped, backend, output):
    recipes = [augment.training(16), augment.Recipe([augment.Resize((8, 12)), augment.Grayscale(1)])]
    options = {"backend": backend, "output": output, "fields": ["pair", "mask"]}
    usual, turned = (next(iter(imgpack.Loader(shaped, 5, recipes, layout=x, **options))) for x in ("NCHW", "NHWC"))
    assert [tuple(images.shape) for images in turned.images] == [(5, 16, 16, 3), (5, 8, 12, 1)]
    pairs = zip([*usual.images, usual.fields[0]["pair"]], [*turned.images, turned.fields[0]["pair"]], strict=True)
    for first, last in pairs:
        assert np.asarray(last).flags.c_contiguous
        assert np.array_equal(np.asarray(first).transpose(0, 2, 3, 1), last)
    assert np.array_equal(usual.fields[0]["mask"], turned.fields[0]["mask"])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
@pytest.mark.parametrize("last_step", [augment.RandomErasing(1.0), augment.MixUp(), augment.CutMix()])
def test_numpy_gets_the_bfloat16_that_torch_gets(packs, backend, last_step):
    recipe = augment.Recipe([*augment.training(16).steps, last_step], dtype="bfloat16")
    dataset = imgpack.open(packs["lmdb"])
    tensor, array = (
        next(iter(imgpack.Loader(dataset, 6, recipe, output=x, backend=backend))) for x in ("torch", "numpy")
    )
    assert array.images.dtype.name == "bfloat16"
    assert np.allclose(as_array(array.images), as_array(tensor.images), atol=0.04)


@pytest.mark.parametrize("output", ["torch", "numpy"])
@pytest.mark.parametrize("stream", [False, True])
def test_fixed_shapes_pad_the_last_batch_and_the_objects(shaped_packs, stream, output):
    dataset = imgpack.open(shaped_packs["tfrecord"], stream=stream)
    options = {"fields": [*OBJECT_PARTS, "mask", "caption"], "output": output, "shuffle": True}
    usual = imgpack.Loader(dataset, 5, augment.detection(32, train=False), **options)
    fixed = imgpack.Loader(dataset, 5, augment.detection(32, train=False), fixed_shapes=True, max_objects=9, **options)
    for plain, padded in zip(usual, fixed, strict=True):
        count, is_object = len(plain.keys), np.asarray(padded.fields["object_valid"])
        assert padded.valid.tolist() == [True] * count + [False] * (5 - count)
        assert padded.keys[:count] == plain.keys and len(padded.keys) == len(padded.fields["caption"]) == 5
        for name in ("images", "matrices", "pixel_mask", "sizes"):
            assert len(getattr(padded, name)) == 5
            assert np.array_equal(getattr(padded, name)[:count], getattr(plain, name))
        assert np.array_equal(padded.pixel_mask[-1], plain.pixel_mask[-1])
        assert np.array_equal(padded.fields["mask"][:count], plain.fields["mask"])
        assert is_object.any() and not is_object[count:].any()
        for name in OBJECT_PARTS:
            values = np.asarray(padded.fields[name])
            assert values.shape[:2] == (5, 9) and (values[~is_object] == (-1 if name == "labels" else 0)).all()
            assert all(np.array_equal(values[at][is_object[at]], plain.fields[name][at]) for at in range(count))


def test_with_fixed_shapes_each_sample_is_valid_once_on_any_ranks(packs):
    dataset, recipe = imgpack.open(packs["lmdb"]).subset(range(7)), augment.training(8)
    loaders = [imgpack.Loader(dataset, 2, recipe, fixed_shapes=True, rank=rank, world_size=8) for rank in range(8)]
    batches = [batch for loader in loaders for batch in loader]
    assert {(len(batch.images), len(batch.labels)) for batch in batches} == {(2, 2)}
    assert sorted(index for batch in batches for index in batch.indices[batch.valid].tolist()) == list(range(7))


def test_what_cannot_have_fixed_shapes_is_refused(shaped, packs):
    photos, fixed = imgpack.open(packs["lmdb"]), {"fixed_shapes": True}
    with pytest.raises(OptionError, match="needs max_objects"):
        imgpack.Loader(shaped, 4, augment.detection(32, train=False), **fixed)
    with pytest.raises(OptionError, match="none are loaded"):
        imgpack.Loader(photos, 4, max_objects=3, **fixed)
    with pytest.raises(OptionError, match="goes with fixed_shapes"):
        imgpack.Loader(shaped, 4, max_objects=3)
    with pytest.raises(ImgpackError, match=r"made from '\S+' has \d objects, but max_objects is 1"):
        list(imgpack.Loader(shaped, 4, augment.detection(32, train=False), max_objects=1, **fixed))
    with pytest.raises(OptionError, match=r"'images' was .* in the first batch"):
        list(imgpack.Loader(photos, 1, **fixed))
    with pytest.raises(OptionError, match="without layout or fixed_shapes"):
        next(iter(imgpack.Loader(shaped, 4, augment.detection(32, train=False), layout="NHWC"))).targets("ultralytics")
