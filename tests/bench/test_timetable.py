"""Fitting a run into its time, on a clock that only the cases move."""

import math
from types import SimpleNamespace

import pytest

from imgpack.bench.loaders import OWN_READERS
from imgpack.bench.measuring import timetable
from imgpack.bench.measuring.cases import CasePlanner
from imgpack.bench.measuring.runner import Runner
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import Results, Row

SECONDS = {"torchvision": 2.5, "ffcv": 12, "replayed-batch": 0.5, "imgpack-cpu": 0.7, "imgpack-pack": 0.7}


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(deadline, **options):
        settled, order = BenchOptions(**options), []
        results = Results({}, {}, {}, {}, {}, {})
        monkeypatch.setattr(timetable, "time", SimpleNamespace(monotonic=lambda: sum(x for _, x in order)))
        monkeypatch.setattr(Results, "save", lambda *_: None)

        class Timed(Runner):
            def is_refused(self, case):
                return False

            def _repeat(self, row):
                order.append((row, SECONDS.get(row.case.loader, 2.5)))
                row.status = "ok"
                row.runs.append({"rate": 1, "wall_s": order[-1][1]})

        planned = timetable.Timetable(Timed(settled, results, tmp_path, None, {}, None, "", lambda *_: None), deadline)
        planned.first_round(CasePlanner(settled, 2, "warm", 10, bool, 2).case_sets())
        planned.further_rounds()
        return results, order

    return run


@pytest.mark.parametrize("deadline", [110, 240, 400])
def test_every_formats_own_reader_and_dali_load_in_time(run, deadline):
    results, order = run(deadline)
    assert deadline - 25 < sum(seconds for _, seconds in order) <= deadline
    for storage, loader in (*OWN_READERS.items(), ("webdataset", "imgpack-dali")):
        assert results.find(stage="load", loader=loader, storage=storage)[0].runs
    short = {row.case.loader for row in results.rows if len(row.runs) < 5}
    readers = {*OWN_READERS.values(), "imgpack-dali", "albumentations"}
    assert short == {110: {*readers, "imgpack-cpu"}, 240: {"ffcv"}, 400: set()}[deadline]
    assert len(results.find(cache="cold")) in (0, 6)


def test_readers_are_left_out_by_name_only_if_the_user_set_the_time(run):
    assert run(20)[0].find(loader="h5py")
    results, _ = run(20, minutes=1 / 3)
    assert not results.find(loader="h5py") and "py-lmdb, h5py" in results.left_out[0]


def test_rounds_are_interleaved_and_turn_about(run):
    results, order = run(math.inf, studies=["remote"])
    rows = [row for row, _ in order]
    assert rows == (results.rows + results.rows[::-1]) * 2 + results.rows


def test_the_verdict_gets_its_rounds_unless_the_user_set_the_time(run):
    assert {len(row.runs) for row in run(30)[0].find("key")} == {5}
    assert {len(row.runs) for row in run(30, minutes=0.5)[0].find("key")} <= {1, 2}


def test_a_named_loader_trains_on_all_that_it_reads_and_on_a_pack_however_short_the_time(run):
    def trained(deadline):
        results, _ = run(deadline, only=["dali"], formats=["hdf5", "tfrecord", "lmdb"])
        return [row.case.storage for row in results.find(stage="train", loader="dali")]

    assert trained(30) == ["folder", "tfrecord"]
    assert trained(400) == ["folder", "tfrecord", "lmdb"]


def test_a_continued_run_takes_up_its_challenger(run):
    results, _ = run(400)
    planner = CasePlanner(BenchOptions(), 2, "warm", 10, bool, 2)
    results.rows.append(Row(begun := planner.case("train", "ffcv", "beton"), ["key"]))
    assert begun in planner.challenger(results).cases
