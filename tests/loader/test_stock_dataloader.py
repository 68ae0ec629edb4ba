"""`to_torch(recipe)` under torch's own DataLoader; and what a Loader does when its surroundings change."""

import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader

import imgpack
from imgpack import augment as A
from imgpack.loader import ranks
from tests.support import peer

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def dataset(packs):
    return imgpack.open(packs["webdataset"])


def whole(loader):
    return torch.cat([images for images, _ in loader])


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_the_loaders(dataset, workers):
    recipe, stock = A.evaluation(48), dataset.to_torch(A.evaluation(48))
    assert torch.equal(whole(DataLoader(stock, 8, num_workers=workers)), whole(imgpack.Loader(dataset, 8, recipe)))
    image, label = pickle.loads(pickle.dumps(stock))[-1]
    assert torch.equal(image, whole(DataLoader(stock, batch_sampler=[[3, 25]]))[1]) and label == stock.targets[-1] == 2


@pytest.mark.slow
@pytest.mark.parametrize("way", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_randomness_is_fresh_and_follows_torchs_seed(dataset, way):
    def two_epochs(seed):
        torch.manual_seed(seed)
        loader = DataLoader(dataset.to_torch(A.training(16)), batch_sampler=BatchSampler([0] * 12, 3, False), **way)
        return torch.cat([whole(loader), whole(loader)])

    first = two_epochs(0)
    assert torch.equal(first, two_epochs(0)) and len(torch.cat([first, two_epochs(1)]).unique(dim=0)) == 48


def test_dicts_views_mixing_and_sizes_of_their_own(dataset):
    def first(transform, **options):
        return next(iter(DataLoader(dataset.to_torch(transform, **options), 4)))

    assert first(A.training(16), as_dict=True)["pixel_values"].shape == (4, 3, 16, 16)
    assert list(first(lambda image: np.zeros(2), as_dict=("x", "y"))) == ["x", "y"]
    assert [view.shape[2] for view in first([A.training(16), A.training(8)])[0]] == [16, 8]
    assert first(A.Recipe([A.CenterCrop(8), A.MixUp()]))[1].shape == (4, 3)
    (items,) = DataLoader(dataset.subset(range(4)).to_torch(A.Recipe([A.Resize(30)])), 4, collate_fn=list)
    assert len({image.shape for image, _ in items}) > 1
    for wrong, remedy in ((A.Recipe([A.AspectBuckets(64)]), "Use a Loader"), ([A.CenterCrop(8)], "Wrap steps")):
        with pytest.raises(imgpack.ImgpackError, match=remedy):
            dataset.to_torch(wrong)


def test_fields_come_as_the_loader_gives_them(shaped):
    recipe = A.detection(64, train=False)
    batch, stock = next(iter(imgpack.Loader(shaped, 4, recipe))), shaped.to_torch(recipe)
    for at, (image, target) in enumerate(next(iter(DataLoader(stock, 4, collate_fn=list)))):
        assert torch.equal(image, batch.images[at]) and target.keys() == batch.fields.keys()
        assert all(torch.equal(target[name], batch.fields[name][at]) for name in ("boxes", "mask", "pair"))


@pytest.mark.slow
@pytest.mark.parametrize("way", [{}, {"backend": "dali"}, {"process": True}], ids=str)
def test_a_new_recipe_and_batch_size_hold_from_the_next_pass(dataset, way):
    loader, stock = imgpack.Loader(dataset, 4, A.training(16), **way), dataset.to_torch(A.training(16))
    sizes = []
    for images, _ in loader:
        sizes.append(images.shape[2])
        loader.recipe = stock.transform = A.training(24)
    loader.batch_size = 13
    expected = imgpack.Loader(dataset, 13, A.training(24), **way)
    expected.set_epoch(1)
    assert set(sizes) == {16} and torch.equal(whole(loader), whole(expected)) and stock[0][0].shape == (3, 24, 24)
    with pytest.raises(imgpack.ImgpackError, match="from_transform"):
        loader.recipe = torch.nn.Identity()
    assert loader.recipe == A.training(24)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 2])
def test_a_sampler_that_remembers_resumes_with_the_same_samples(dataset, steps):
    def new_loader():
        sampler = peer("pytorch_metric_learning.samplers").MPerClassSampler(
            dataset.labels, 2, length_before_new_iter=24
        )
        return imgpack.Loader(dataset, 4, A.evaluation(8), sampler=sampler)

    def keys(loader, epochs):
        return [batch.keys for _ in range(epochs) for batch in loader]

    expected, first, resumed = keys(new_loader(), 5), new_loader(), new_loader()
    keys(first, 3)
    for _ in zip(range(steps), first, strict=False):
        pass
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert keys(resumed, 2) == expected[18 + steps :]


def test_a_sampler_that_cannot_be_replayed_is_named(dataset):
    class Unseeded:
        def __len__(self):
            return 26

        def __iter__(self):
            return iter(np.random.default_rng().permutation(26))

    loader = imgpack.Loader(dataset, 26, A.evaluation(8), sampler=Unseeded())
    list(loader)
    with pytest.warns(imgpack.ImgpackWarning, match="does not repeat"):
        imgpack.Loader(dataset, 26, A.evaluation(8), sampler=Unseeded()).load_state_dict(loader.state_dict())


def test_a_loader_from_before_the_process_group_says_so(dataset, monkeypatch):
    loader, meant = (imgpack.Loader(dataset, 26, A.evaluation(8), **x) for x in ({}, {"rank": 0, "world_size": 1}))
    monkeypatch.setattr(ranks, "group_rank", lambda: (1, 2))
    with pytest.warns(imgpack.ImgpackWarning, match="before the process group") as caught:
        assert len(whole(loader)) == len(whole(meant)) == 26
    assert len(caught) == 1


def test_each_joined_source_gets_its_share_of_the_draws(dataset):
    with pytest.warns(imgpack.ImgpackWarning):
        joined = imgpack.open([dataset, dataset.subset([0, 1])])
    loader = imgpack.Loader(joined, 28, A.evaluation(8), weights=[1, 3])
    drawn = torch.cat([batch.indices for _ in range(40) for batch in loader])
    assert (drawn >= 26).float().mean() == pytest.approx(0.75, abs=0.04) and len(drawn.unique()) == 28
    with pytest.raises(imgpack.ImgpackError, match="2, one per source"):
        imgpack.Loader(joined, weights=[1, 2, 3])


def test_mixing_warns_where_samples_come_one_at_a_time(packs):
    mixed = imgpack.open(packs["hdf5"]).to_torch(A.Recipe([A.Resize((16, 16)), A.MixUp()]))
    with pytest.warns(imgpack.ImgpackWarning, match="ConcatDataset"):
        next(iter(DataLoader(torch.utils.data.ConcatDataset([mixed, mixed]), 4)))


def test_torchs_seed_repeats_an_own_random_step_without_workers(packs):
    recipe = A.Recipe([A.Resize((16, 16)), lambda image: image // int(torch.randint(1, 9, ()))])
    loader, passes = DataLoader(imgpack.open(packs["hdf5"]).subset([*range(26)] * 8).to_torch(recipe), 208), []
    for _ in range(2):
        torch.manual_seed(0)
        passes.append(next(iter(loader))[0])
    assert torch.equal(*passes)
