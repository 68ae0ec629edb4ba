import threading

import numpy as np
import pytest

import imgpack
from imgpack.dataset import view_of
from imgpack.dataset.source import around_damage
from imgpack.parallel import ordered_map


def test_a_view_counts_its_own_samples_and_maps_them_to_the_sources_rows(packs):
    dataset = imgpack.open(packs["hdf5"]).filter(classes=["owl", "cat"], relabel=True).subset([10, 0])
    view = view_of(dataset)
    assert (view.rows().tolist(), view.keys()) == ([20, 0], ["owl/001.jpg", "cat/000.jpg"])
    assert (view.labels.each(), view.classes) == ([0, 1], ["owl", "cat"])
    assert view.values("size").tolist() == list(map(len, view.encoded([0, 1])))
    assert view_of(imgpack.open(packs["hdf5"])).fingerprint() != view.fingerprint()


@pytest.mark.parametrize("damaged", [[], [0], [3, 4, 12], list(range(13))])
def test_damage_costs_only_the_samples_that_have_it(damaged):
    def read(samples):
        if np.isin(samples, damaged).any():
            raise imgpack.DamagedError(samples.tolist())
        return samples.tolist()

    found = around_damage(read, np.arange(13))
    assert [each.args[0] if at in damaged else [each] for at, each in enumerate(found)] == [[at] for at in range(13)]


def test_the_ordered_map_keeps_order_and_runs_a_bounded_way_ahead():
    taken, second_is_done = [], threading.Event()

    def work(number):
        assert second_is_done.wait(60) if number == 0 else second_is_done.set() is None
        return number

    results = ordered_map(work, (taken.append(number) or number for number in range(1000)), threads=2)
    assert [next(results), next(results)] == [0, 1]
    assert len(taken) < 20
    assert list(results) == list(range(2, 1000))
