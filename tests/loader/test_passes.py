"""Peeks, passes inside passes, launchers, and assignments to a loader."""

import itertools
import pickle
import warnings

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack import cpus
from tests.support.servers import torchrun
from tests.support.trainers import noted
from tests.support.trainers.with_peeks import DRIFTING, TOGETHER

ALL = list(range(26))


@pytest.fixture(scope="module")
def dataset(packs):
    return imgpack.open(packs["lmdb"])


def new_loader(dataset, batch_size=2, **options):
    return imgpack.Loader(dataset, batch_size, A.training(8), **{"shuffle": True, "output": "numpy", **options})


def indices(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


@pytest.mark.slow
def test_ranks_that_drift_apart_warn_and_others_do_not(packs, tmp_path):
    result = torchrun(2, "-m", "tests.support.trainers.with_peeks", packs["lmdb"], tmp_path)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr[-4000:]
    for name in DRIFTING:
        for (rank,) in noted(tmp_path, name):
            assert len(rank["warnings"]) == 1 and "different epochs" in rank["warnings"][0], name
    for name in TOGETHER:
        (first,), (second,) = noted(tmp_path, name)
        assert first["warnings"] == second["warnings"] == [], name
        assert sorted(first["passes"][-1] + second["passes"][-1]) == ALL, name
    for name in ("one step an epoch", "fixed steps"):
        (first,), (second,) = noted(tmp_path, name)
        starts = [(a[0], b[0]) for a, b in zip(first["passes"], second["passes"], strict=True)]
        assert len(set(starts)) == len(starts)


def test_two_passes_side_by_side_are_two_epochs(dataset):
    loader = new_loader(dataset, rank=0, world_size=2)
    loader.set_epoch(3)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert indices(first) != indices(second) and loader.epoch == 5


def test_without_a_process_group_a_peek_uses_up_no_epoch(dataset):
    first, second = (new_loader(dataset, rank=rank, world_size=2) for rank in (0, 1))
    for _ in range(3):
        next(iter(first))
        assert sorted(indices(first) + indices(second)) == ALL
        assert first.state_dict() == second.state_dict()


@pytest.mark.parametrize(("steps", "world_size", "orders"), [(1, 1, 6), (2, 2, 6), (1, 2, 5)])
def test_passes_that_are_left_early_get_new_orders(dataset, steps, world_size, orders):
    loader = new_loader(dataset, 4, rank=0, world_size=world_size)
    assert len({tuple(indices(itertools.islice(loader, steps))) for _ in range(6)}) == orders


class Remembering:
    def __init__(self):
        self.order = list(ALL)

    def __len__(self):
        return len(self.order)

    def __iter__(self):
        np.random.shuffle(self.order)
        return iter(self.order)


@pytest.mark.slow
@pytest.mark.parametrize("order", [dict, lambda: {"shuffle": False, "sampler": Remembering()}])
@pytest.mark.parametrize("keeps_iterator", [False, True])
def test_a_peek_inside_an_epoch_changes_neither_the_state_nor_the_batches(dataset, order, keeps_iterator):
    peeking, plain, kept = new_loader(dataset, **order()), new_loader(dataset, **order()), []
    for _ in range(2):
        for batch, expected in zip(peeking, plain, strict=True):
            kept.append(iter(peeking))
            next(kept[-1] if keeps_iterator else kept.pop())
            assert np.array_equal(batch.images, expected.images)
            assert (peeking.epoch, peeking.state_dict()) == (plain.epoch, plain.state_dict())


def test_a_longer_look_inside_an_epoch_leaves_the_state_and_each_look_is_new(dataset):
    loader, looks = new_loader(dataset), set()
    for _ in range(2):
        for _ in loader:
            state = loader.state_dict()
            looks.add(tuple(indices(itertools.islice(loader, 3))))
            assert loader.state_dict() == state
    assert len(looks) == 26 and loader.epoch == 2


def test_a_forgotten_iterator_does_not_hold_the_state_back(dataset):
    loader, resumed = new_loader(dataset), new_loader(dataset)
    forgotten = iter(loader)
    next(forgotten)
    seen = indices(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    assert resumed.epoch == 1 and sorted(seen + indices(resumed)) == ALL


def test_a_loaded_state_keeps_its_place_through_a_peek_and_set_epoch(dataset):
    loader, resumed = new_loader(dataset), new_loader(dataset)
    seen = indices(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    resumed.set_epoch(0)
    assert resumed.state_dict() == loader.state_dict()
    assert sorted(seen + indices(resumed)) == ALL


def test_set_epoch_during_a_pass_chooses_the_next(dataset):
    loader, expected = new_loader(dataset), new_loader(dataset)
    for _ in loader:
        loader.set_epoch(7)
    expected.set_epoch(7)
    assert indices(loader) == indices(expected)


def test_a_pickled_loader_carries_on(dataset):
    loader = new_loader(dataset)
    next(iter(loader))
    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == loader.state_dict() and indices(copy) == indices(loader)


@pytest.mark.parametrize("name", ["dataset", "shuffle", "seed", "sampler", "batch_sampler", "drop_last", "device"])
def test_what_cannot_change_is_refused(dataset, name):
    loader = new_loader(dataset)
    loader.dataset, loader.note = dataset, "the user's own"
    with pytest.raises(imgpack.ImgpackError, match=f"{name} cannot be changed"):
        setattr(loader, name, dataset.subset([3, 4]) if name == "dataset" else 1)
    assert sorted(indices(loader)) == ALL


def test_the_dataset_of_to_torch_cannot_change_either(dataset):
    with pytest.raises(imgpack.ImgpackError, match="cannot be changed"):
        dataset.to_torch(A.training(8)).dataset = dataset.subset([3, 4])


def test_a_subclass_may_keep_options_as_attributes(dataset):
    class Own(imgpack.Loader):
        def __init__(self, dataset):
            super().__init__(dataset)
            self.device = "cpu"

    assert Own(dataset).device == "cpu"


@pytest.mark.parametrize("unfit", [0, 2.5, None, 27])
def test_a_batch_size_is_checked_when_it_is_set(dataset, unfit):
    loader = new_loader(dataset, drop_last=True)
    with pytest.raises(imgpack.ImgpackError, match="batch_size"):
        loader.batch_size = unfit
    assert len(loader) == 13
    loader.batch_size = 12
    assert [len(batch.indices) for batch in loader] == [12, 12]


SBATCH = {"SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 8, "SLURM_PROCID": 0}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": 8}
LAUNCHES = {
    "srun": (SRUN, "SLURM_PROCID"),
    "a later task": (SBATCH | {"SLURM_PROCID": 3}, "SLURM_PROCID"),
    "Open MPI in a batch script": (SBATCH | {"OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_RANK": 0}, "OMPI_COMM"),
    "MPICH": ({"PMI_SIZE": 4, "PMI_RANK": 0}, "PMI_RANK"),
    "PMIx": ({"PMIX_RANK": 2}, "PMIX_RANK"),
    "a batch script": (SBATCH, None),
    "a job array": ({"SLURM_NTASKS": 1, "SLURM_PROCID": 0, "SLURM_ARRAY_TASK_ID": 5}, None),
    "one step of a sweep": (SBATCH | {"SLURM_STEP_NUM_TASKS": 1}, None),
    "a shell from srun": (SRUN | {"SLURM_PTY_PORT": 4000}, None),
    "a lone torchrun in each task": (SRUN | {"SLURM_PROCID": 3, "WORLD_SIZE": 1, "RANK": 0}, None),
    "one MPI rank": ({"PMI_SIZE": 1, "PMI_RANK": 0}, None),
}


@pytest.mark.slow
@pytest.mark.parametrize("launch", LAUNCHES)
def test_tasks_with_no_process_group_warn_that_each_reads_everything(dataset, monkeypatch, launch):
    environment, variable = LAUNCHES[launch]
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        loader = new_loader(dataset)  # Lightning makes its process group later
        assert len(indices(new_loader(dataset, rank=0, world_size=1))) == 26
        assert len(indices(new_loader(dataset, rank=1, world_size=2))) == 13
        assert said == []
        assert sorted(indices(loader)) == ALL
    assert [f"from {variable}" in str(each.message) for each in said] == [True] * bool(variable)


@pytest.mark.parametrize(("environment", "share"), [(SBATCH, 24), (SRUN, 3), ({"MPI_LOCALNRANKS": 2}, 12)])
def test_cpus_are_divided_only_among_tasks_that_were_started(monkeypatch, environment, share):
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 24)
    monkeypatch.setattr(cpus, "_bound_apart_from_launcher", lambda: False)
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert cpus.cpus_per_rank() == share
