"""Epoch rules, orders and resuming."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import imgpack
from imgpack import augment as A
from imgpack.dataset import view_of
from imgpack.fields import ClassLabels
from imgpack.loader.order import block_order
from tests.support import write_files

RECIPE = A.training(8, dtype="uint8")


@pytest.fixture(scope="module")
def dataset(packs):
    return imgpack.open(packs["lmdb"])


def ranks(dataset, batch_size, world_size, **options):
    options = {"output": "numpy", "shuffle": True, "world_size": world_size, **options}
    return [imgpack.Loader(dataset, batch_size, RECIPE, rank=rank, **options) for rank in range(world_size)]


def samples(loaders):
    """The pixels of each real sample, in the order of steps and then ranks."""
    batches = [batch for step in zip(*loaders, strict=True) for batch in step]
    return [(int(i), x.tobytes()) for b in batches for i, x, ok in zip(b.indices, b.images, b.valid, strict=True) if ok]


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    count=st.integers(1, 26),
    batch_size=st.integers(1, 9),
    world_size=st.integers(1, 5),
    threads=st.integers(1, 4),
    ending=st.sampled_from([{}, {"pad": True}, {"drop_last": True}]),
    shuffle=st.sampled_from([False, True, "block"]),
)
def test_epoch_rules(dataset, count, batch_size, world_size, threads, ending, shuffle):
    part, full = dataset.subset(range(count)), batch_size * world_size
    steps = count // full if "drop_last" in ending else -(-count // full)
    if steps == 0 or (not ending and count < steps * world_size):
        with pytest.raises(imgpack.ImgpackError, match=r"pad=True|drop_last"):
            ranks(part, batch_size, world_size, **ending)
        return
    loaders = ranks(part, batch_size, world_size, threads=threads, shuffle=shuffle, **ending)
    epochs = [list(loader) for loader in loaders]
    assert [len(loader) for loader in loaders] == [len(epoch) for epoch in epochs] == [steps] * world_size
    sizes = [len(batch.images) for epoch in epochs for batch in epoch]
    assert 1 <= min(sizes) <= max(sizes) <= batch_size
    assert sum(sizes) == (steps * full if "drop_last" in ending else count + -count % world_size * bool(ending))
    assert all(np.array_equal(batch.labels, part.labels[batch.indices]) for epoch in epochs for batch in epoch)
    alone = samples(ranks(part, 26, 1, threads=1, shuffle=shuffle))
    assert sorted(index for index, _ in alone) == list(range(count))
    assert samples(epochs) == alone[: sum(sizes)]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_26_samples_4_ranks_batches_of_6(packs, format, backend):
    epochs = [list(loader) for loader in ranks(imgpack.open(packs[format]), 6, 4, backend=backend)]
    assert [[len(batch.keys) for batch in epoch] for epoch in epochs] == [[5, 1], [6, 1], [5, 1], [6, 1]]
    assert sorted(index for index, _ in samples(epochs)) == list(range(26))


def test_each_pass_is_a_new_epoch_and_set_epoch_repeats_one(dataset):
    (loader,) = ranks(dataset, 5, 1)
    first, second = samples([loader]), samples([loader])
    assert [index for index, _ in first] != [index for index, _ in second]
    loader.set_epoch(1)
    assert samples([loader]) == second
    assert samples(ranks(dataset, 5, 1, seed=1)) != first


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"backend": "dali"}, {"process": True}], ids=str)
def test_leaving_early_then_gives_a_full_epoch(dataset, options):
    (loader,) = ranks(dataset, 3, 1, **options)
    kept = iter(loader)
    next(kept)
    for _ in loader:
        break
    assert sorted(index for index, _ in samples([loader])) == list(range(26))
    assert len(list(kept)) == 8


ORDERS = {
    "shuffle": lambda dataset: {},
    "block": lambda dataset: {"shuffle": "block"},
    "weights": lambda dataset: {"weights": "balanced"},
    "sampler": lambda dataset: {"shuffle": False, "sampler": torch.utils.data.RandomSampler(dataset)},
    "dali": lambda dataset: {"backend": "dali"},
}


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
def test_resuming_at_every_step_with_other_threads_batches_and_ranks(dataset, order):
    loaders, states, seen = ranks(dataset, 3, 2, seed=5, pad=True, **ORDERS[order](dataset)), [], []
    for _ in range(3):
        for step in zip(*loaders, strict=True):
            seen += samples([[batch] for batch in step])
            assert loaders[0].state_dict() == loaders[1].state_dict()
            states.append((len(seen), json.dumps(loaders[0].state_dict())))
    for done, state in states[:10]:
        assert len(state) < 200
        resumed = ranks(dataset, 4, 3, threads=3, pad=True, **ORDERS[order](dataset))
        for loader in resumed:
            loader.load_state_dict(json.loads(state))
            loader.set_epoch(loader.epoch)
        assert samples(resumed) == seen[done : done // 26 * 26 + 26]
        assert done >= 52 or samples(resumed) == seen[done // 26 * 26 + 26 :][:26]


def test_resuming_reads_no_earlier_sample(tmp_path):
    dataset = imgpack.open(write_files(tmp_path, {f"a/{i}.jpg": None for i in range(9)}))
    (loader,), (resumed,) = ranks(dataset, 4, 1), ranks(dataset, 2, 1)
    for key in next(iter(loader)).keys:
        (tmp_path / key).unlink()
    resumed.load_state_dict(loader.state_dict())
    assert len(samples([resumed])) == 5


def test_a_state_fits_only_its_dataset_and_order(dataset, photos):
    (loader,) = ranks(dataset, 4, 1)
    next(iter(loader))
    state = loader.state_dict()
    ranks(imgpack.open(photos), 4, 1)[0].load_state_dict(state)
    for other, options, given_state, message in (
        (dataset.subset(range(25, -1, -1)), {}, state, "other samples"),
        (imgpack.open(photos, classes=["owl", "dog", "cat"]), {}, state, "other samples"),
        (dataset, {"shuffle": "block"}, state, "another order"),
        (dataset, {}, {**state, "version": 99}, "Upgrade"),
        (dataset, {}, {"epoch": 1}, "not a loader state"),
    ):
        with pytest.raises(imgpack.ImgpackError, match=message):
            ranks(other, 4, 1, **options)[0].load_state_dict(given_state)


def test_weights(dataset):
    lopsided = dataset.subset([0] * 900 + [10] * 90 + [20] * 10)
    labels = np.concatenate([batch.labels for batch in ranks(lopsided, 250, 1, weights="balanced")[0]])
    assert np.bincount(labels).tolist() == pytest.approx([333] * 3, abs=45)
    chosen = [index for index, _ in samples(ranks(dataset, 4, 2, weights=[0] * 24 + [1, 1]))]
    assert (len(chosen), set(chosen)) == (26, {24, 25})


def test_torch_samplers_are_dealt_out_once(dataset):
    def indices(make):
        options = {"output": "numpy", "world_size": 2}
        loaders = [imgpack.Loader(dataset, 4, RECIPE, sampler=make(rank), rank=rank, **options) for rank in (0, 1)]
        return sorted(index for index, _ in samples(loaders))

    data = torch.utils.data
    assert indices(lambda rank: data.SubsetRandomSampler(range(5, 20))) == list(range(5, 20))
    assert indices(lambda rank: data.RandomSampler(dataset, generator=torch.Generator().manual_seed(rank))) == [
        *range(26)
    ]
    assert indices(lambda rank: data.DistributedSampler(dataset, 2, rank)) == list(range(26))


@pytest.mark.parametrize("classes", [10, 1000])
@pytest.mark.parametrize("layout", ["sorted", "shuffled"])
def test_block_shuffle_keeps_neighbours_together_and_mixes_classes(dataset, classes, layout):
    count, rng = 128_000, np.random.default_rng(0)
    labels = np.arange(count) * classes // count
    labels = rng.permutation(labels) if layout == "shuffled" else labels
    order = block_order(view_of(dataset.subset([0] * count)).changed(new_labels=ClassLabels(labels, [])), key=7)

    def variety(indices):
        return np.mean([len(set(batch)) for batch in labels[indices].reshape(-1, 64).tolist()])

    assert variety(order) >= 0.95 * variety(rng.permutation(count))
    distance = np.abs(np.diff(np.argsort(order)))  # in the epoch, between neighbours on disk
    assert np.mean(distance <= (1 if layout == "shuffled" else 768)) > 0.9


def test_a_launcher_without_a_process_group_is_an_error(dataset, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(imgpack.ImgpackError, match="no process group"):
        imgpack.Loader(dataset, 4, RECIPE)
    assert len(imgpack.Loader(dataset, 4, RECIPE, rank=0, world_size=1)) == 7


def test_a_version_1_state_resumes_where_it_always_did(tmp_path):
    """These literals are a promise: a state that a release has written must keep its meaning."""
    dataset = imgpack.open(write_files(tmp_path, {f"{'ab'[i % 2]}/{i}.jpg": None for i in range(10)}))
    (loader,) = ranks(dataset, 10, 1)
    loader.load_state_dict(
        {
            "version": 1,
            "dataset": "0c3ee94da4bb2432264a2d65174b16fa",
            "seed": 7,
            "epoch": 3,
            "position": 4,
            "order": 2304427981,
        }
    )
    assert next(iter(loader)).indices.tolist() == [5, 9, 2, 8, 1, 7]


def test_an_epoch_resumes_near_its_end_on_more_ranks(photos):
    dataset, options = imgpack.open(photos), {"recipe": imgpack.augment.evaluation(8), "output": "numpy"}
    first = imgpack.Loader(dataset, 4, **options)
    seen = [index for _, batch in zip(range(6), first, strict=False) for index in batch.indices]
    for rank in range(4):
        loader = imgpack.Loader(dataset, 4, rank=rank, world_size=4, **options)
        with pytest.warns(imgpack.ImgpackWarning, match="last 2 samples"):
            loader.load_state_dict(first.state_dict())
        (batch,) = loader
        seen += batch.indices[batch.valid].tolist()
        assert all(each.valid.all() for each in loader)
    assert sorted(seen) == list(range(26))
