"""AspectBuckets: one shape for each step on all ranks, exact epochs, and resuming."""

import json

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack import augment as A
from tests.support import encoded, picture, write_files

SIZES = [(40, 40)] * 9 + [(90, 40)] * 7 + [(30, 70)] * 5 + [(61, 44)] * 6
RECIPE = A.Recipe([A.AspectBuckets(32, 8, random_crop=True)], dtype="uint8")


@pytest.fixture(scope="module", params=["folder", "pack"])
def dataset(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("buckets")
    write_files(root / "folder", {f"{n:02d}.jpg": encoded(picture(n, *size)) for n, size in enumerate(SIZES)})
    imgpack.pack(root / "folder", root / "pack")
    return imgpack.open(root / request.param)


def ranks(dataset, batch_size, world_size, recipe=RECIPE, **options):
    options = {"shuffle": "weights" not in options, "output": "numpy", "world_size": world_size, **options}
    return [imgpack.Loader(dataset, batch_size, recipe, rank=rank, **options) for rank in range(world_size)]


def seen(batches):
    return [
        (int(x), image.tobytes())
        for b in batches
        for x, image in zip(b.indices[b.valid], b.images[b.valid], strict=True)
    ]


def test_shapes_are_multiples_of_the_step_with_about_the_area():
    shapes = A.AspectBuckets(512, 64).shapes
    assert shapes[:5].tolist() == [[256, 1024], [320, 768], [384, 640], [448, 576], [512, 512]]
    assert np.array_equal(shapes[::-1, ::-1], shapes)


@pytest.mark.slow
@pytest.mark.parametrize(("world_size", "options"), [(1, {}), (2, {}), (4, {"pad": True})])
def test_each_sample_comes_once_and_a_step_has_one_shape(dataset, world_size, options):
    loaders, orders = ranks(dataset, 3, world_size, **options), []
    for _ in range(2):
        steps = list(zip(*loaders, strict=True))
        assert len(steps) == len(loaders[0]) and all(len({x.images.shape[2:] for x in step}) == 1 for step in steps)
        orders.append([index for step in steps for index, _ in seen(step)])
        assert sorted(orders[-1]) == list(range(len(SIZES)))
        shapes = {SIZES[x.indices[0]]: x.images.shape[:1:-1] for step in steps for x in step}
        assert shapes == {(40, 40): (32, 32), (90, 40): (40, 24), (30, 70): (24, 40), (61, 44): (40, 24)}
    assert orders[0] != orders[1]


def test_uneven_buckets_need_a_choice_and_drop_last_gives_full_batches(dataset):
    with pytest.raises(ImgpackError, match=r"samples of one bucket.*pad=True"):
        ranks(dataset, 1, 2)
    assert {len(batch.indices) for batch in ranks(dataset, 2, 2, drop_last=True)[1]} == {2}
    (weighted,) = ranks(dataset, 4, 1, weights=np.arange(len(SIZES)))
    assert all(len(weighted) == len(list(weighted)) for _ in range(3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The epoch's last")
@pytest.mark.parametrize(("batch_size", "world_size"), [(2, 2), (5, 1), (1, 3)])
def test_an_epoch_resumes_at_every_step_with_any_batch_size(dataset, batch_size, world_size):
    loaders = ranks(dataset, 2, 2, pad=True)
    steps = [(step, json.dumps(loaders[0].state_dict())) for step in zip(*loaders, strict=True)]
    for done, (_, state) in enumerate(steps[:-1], 1):
        resumed = ranks(dataset, batch_size, world_size, pad=True)
        for loader in resumed:
            loader.load_state_dict(json.loads(state))
        rest = [x for step in zip(*resumed, strict=True) for x in seen(step)]
        expected = [x for step, _ in steps[done:] for x in seen(step)]
        assert rest == expected if (batch_size, world_size) == (2, 2) else sorted(rest) == sorted(expected)


def test_a_state_is_refused_with_other_buckets_or_none(dataset):
    loaders = [ranks(dataset, 2, 1, x)[0] for x in (RECIPE, A.training(8), A.Recipe([A.AspectBuckets(32, 4)]))]
    for loader in loaders:
        next(iter(loader))
    for first, second in ((0, 1), (1, 0), (0, 2)):
        with pytest.raises(ImgpackError, match="the same buckets"):
            loaders[second].load_state_dict(loaders[first].state_dict())
