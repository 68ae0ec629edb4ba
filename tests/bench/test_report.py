"""Verdicts and reports, from results whose figures are set here."""

import csv
import html
import itertools
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import imgpack
from imgpack.bench.options import BenchOptions
from imgpack.bench.ratios import ratio
from imgpack.bench.reporting import curve, formats
from imgpack.bench.reporting.tables import ranking
from imgpack.bench.reporting.verdict import costs, judge
from imgpack.bench.results import METRICS, Case, Results, Row
from imgpack.options import RECIPES
from tests.support import cli, lacking

NAME, CLASS, FILE = '=cmd|"<b>data', "<script>document.title='x'</script>", "a/<img src=x>\x1b[2J\udcff.jpg"


def row(stage, loader, storage, *rates, cache="warm", group="key"):
    """One rate stands for five rounds of it."""
    metrics = dict.fromkeys(METRICS, 2) | {"gpu_use": None, "other_cores": 0, "timeline_s": [0.1, 0.2], "wall_s": 1}
    runs = [metrics | {"rate": rate} for rate in (rates * 5 if len(rates) == 1 else rates)]
    return Row(Case(stage, loader, storage, "few", cache, 2, 32), [group], "", "ok", "", runs)


def results(read=9000, decode=700, load=500, ceiling=5000, loose=800, packed=1000, cache="warm", train=None, others=0):
    rows = [
        row("read", "torchvision", "folder", 9000),
        row("read", "torchvision", "folder", read, cache="cold"),
        row("decode", "torchvision", "folder", decode),
        row("load", "torchvision", "folder", load),
        row("train", "replayed-batch", "memory", ceiling),
        row("train", "torchvision", "folder", train or min(read, load, ceiling), cache=cache),
        row("train", "imgpack-cpu", "folder", min(loose, ceiling), cache=cache),
        row("train", "imgpack-cpu", "webdataset", min(packed, ceiling), cache=cache),
        row("train", "imgpack-cpu", "lmdb", min(packed, ceiling) * 1.01, cache=cache),
        row("load", "imgpack-cpu", "webdataset", packed, cache=cache),
        row("load", "imgpack-cpu", "lmdb", packed * 1.02, cache=cache),
    ]
    for run in (run for each in rows for run in each.runs):
        run["other_cores"] = others
    setup = {"size": 224, "device": "cpu", "model": "resnet18", "amp": False, "cache": cache}
    disk = {"type": "nfs4", "networked": True}
    source = {"name": NAME, "split": "", "options": {}, "count": 100_000, "bytes": 10**10, "classes": 1}
    sample = {"count": 1000, "distinct": 1000, "bytes": 10**8, "classes": 1, "has_classes": True, "linked": True}
    sample |= {"unusual": 0, "unreadable": 1, "unreadable_names": [FILE], "same_device": False}
    return Results(
        BenchOptions().recorded(),
        {**source, "first_classes": [CLASS]},
        {"cpu": "Some CPU", "cores": 2, "memory": 8 * 10**9, "gpu": None, "system": "Linux", "versions": {}},
        {**sample, "source_file_system": disk, "scratch_file_system": disk},
        {**setup, "fits_in_memory": False, "cold_refused": ""},
        {name: {"seconds": 2.5, "bytes": 10**8, "rewritten": 0} for name in ("webdataset", "lmdb")},
        rows,
        complete=True,
    )


@pytest.mark.parametrize(
    ("figures", "bottleneck", "format", "headline"),
    [
        ({}, "decode", "webdataset", "CPU-bound: imgpack-cpu on a pack makes epochs 50% shorter (48% to 51%)"),
        ({"load": 200}, "augmentation", "webdataset", "CPU-bound"),
        ({"read": 100, "loose": 110, "cache": "cold"}, "disk", "webdataset", "Disk-bound"),
        ({"ceiling": 50}, "model", "folder", "Model-bound: packing will not help"),
        ({"ceiling": 300, "train": 200}, "model", "folder", "Mostly model-bound"),
        ({"loose": 990}, "decode", "folder", "on loose files"),
        ({"loose": 510, "packed": 515}, "decode", "folder", "CPU-bound: packing will not help"),
    ],
)
def test_verdicts(figures, bottleneck, format, headline):
    verdict = judge(results(**figures))
    assert (verdict.bottleneck, verdict.format) == (bottleneck, format)
    assert headline in verdict.headline


def test_savings_are_scaled_to_the_whole_data_set():
    verdict = judge(results())
    assert (verdict.epoch_s, verdict.saved_s, verdict.pays_after_epochs) == pytest.approx((200, 100, 2.5))
    assert verdict.commands[0] == f"imgpack pack '{NAME}' '{NAME}-webdataset' --format webdataset"
    assert "after 3 epochs" in (said := " ".join(verdict.reasons + verdict.conditions))
    assert "extrapolated from a sample of 1,000" in said


def test_there_is_no_verdict_without_the_baseline():
    lacking_one = results()
    lacking_one.rows[5].status, lacking_one.rows[5].reason = "failed", "It broke."
    verdict = judge(lacking_one)
    assert (verdict.bottleneck, verdict.reasons) == (None, ["train, torchvision: It broke."])


def test_rows_are_compared_round_by_round():
    drift = np.array([600, 1000, 1400, 800, 1200])
    rates = {"a": drift * 1.1, "b": drift * (1.2, 1, 1.1, 1, 1.15), "c": drift}
    rows = {name: row("load", name, "folder", *values) for name, values in rates.items()}
    assert [cells[3] for cells in ranking(list(rows.values())).rows] == ["1 (tie)", "1 (tie)", "3"]
    assert ratio(rows["a"], rows["c"]) == pytest.approx((1.1, 1.067, 1.133), abs=0.001)


@pytest.mark.parametrize("rounds", [5, 9])
def test_the_interval_holds_nineteen_of_twenty_further_runs(rounds):
    rng, steady = np.random.default_rng(0), row("load", "b", "folder", *[1] * rounds)
    runs = [ratio(row("load", "a", "folder", *rng.lognormal(1, 0.2, rounds)), steady) for _ in range(2000)]
    assert 0.935 < np.mean([run.low < later.value < run.high for run, later in itertools.pairwise(runs)]) < 0.965


@pytest.mark.slow
def test_no_gain_is_quoted_above_the_ceiling(tmp_path):
    lucky = results(ceiling=1146)
    lucky.rows[7].runs = row("train", "", "", 1386).runs
    verdict = judge(lucky)
    assert verdict.gain == pytest.approx(1146 / 500) and "beat its own ceiling" in verdict.conditions[-1]
    assert verdict.gain_interval == pytest.approx([2.224, 2.362], abs=0.001)  # the ceiling's own
    lucky.save(tmp_path / "results.json")
    cli("report", tmp_path)
    assert max(map(float, re.findall(r"(\d\.\d\d)x \(", (tmp_path / "report.md").read_text()))) == 2.29


def test_formats_that_tie_are_told_apart_by_what_differs():
    measured = results()
    measured.rows += [
        row("load", "imgpack-cpu", name, rate, cache="cold") for name, rate in (("lmdb", 600), ("webdataset", 900))
    ]
    measured.packs["lmdb"]["bytes"] *= 1.2
    assert judge(measured).tied_formats == ["webdataset", "lmdb"]
    (section,) = formats.section(measured)
    assert section.blocks[0] == (
        "Loading, warm: a tie. Loading, cold: lmdb is slower, webdataset is faster. "
        "Size: lmdb is 20% above the smallest."
    )


@pytest.mark.parametrize(
    ("rounds", "format", "said"), [(1, "webdataset", "too few rounds to tell"), (5, "lmdb", "lmdb is faster")]
)
def test_a_format_is_preferred_only_over_five_rounds(rounds, format, said):
    measured = results()
    for each in measured.rows:
        if each.case.storage == "lmdb":
            each.runs = row("", "", "", 1400).runs
        del each.runs[rounds:]
    assert judge(measured).format == format
    (section,) = formats.section(measured)
    assert said in section.blocks[0] and ("faster" in str(section.blocks[1].rows)) == (rounds == 5)


@pytest.mark.parametrize(
    ("figures", "format"),
    [({}, None), ({"packed": 4000}, "webdataset"), ({"ceiling": 400}, None), ({"ceiling": 50}, "folder")],
)
def test_other_work_is_named_and_a_verdict_that_it_could_have_changed_is_withheld(figures, format):
    assert judge(results(**figures, others=0.1)).warnings == []
    verdict = judge(results(**figures, others=0.8))
    assert "Other work took 0.8 of the 2 cores" in verdict.warnings[0]
    assert verdict.format == format and verdict.headline.startswith("No verdict") == (format is None)


def test_wild_rounds_give_no_verdict_and_few_give_a_warning():
    wild, brief = results(), results()
    for each in wild.rows[7:9]:
        each.runs = row("train", "", "", 400, 3000, 1500, 500, 2500).runs
    assert judge(wild).headline == "No verdict: the rounds disagree too much"
    del brief.rows[5].runs[2:]
    assert "rest on 2 rounds" in judge(brief).warnings[0]


def test_slight_other_work_on_a_large_machine_withholds_no_verdict():
    large = results(loose=1000, packed=1000, others=0.6)
    large.machine["cores"] = 64
    verdict = judge(large)
    assert verdict.warnings and (verdict.loader, verdict.format) == ("imgpack-cpu", "folder")


def test_a_row_that_ties_with_all_does_not_hide_a_packs_gain():
    measured = results(packed=600)
    measured.rows[6].runs = row("train", "", "", 450, 650, 550, 480, 620).runs
    assert judge(measured).format == "webdataset"


def test_an_unproven_gain_is_not_called_none():
    measured = results(loose=500, packed=500)
    measured.rows[7].runs = row("train", "", "", 450, 750, 600, 480, 700).runs
    verdict = judge(measured)
    assert verdict.headline == "CPU-bound: no gain from packing was measured"
    assert "trains at 1.17x (0.79 to 1.74) its rate" in verdict.reasons[0]


@pytest.mark.parametrize("rate", [600, 1000])
def test_a_ceiling_that_a_pack_beats_does_not_make_training_model_bound(rate):
    measured = results(ceiling=510)
    measured.rows[7].runs = row("train", "", "", rate).runs
    assert judge(measured).headline.startswith("No verdict")


def test_the_formats_table_has_remote_lmdb_and_each_formats_own_reader():
    measured = results()
    measured.rows += [row("load", "imgpack-cpu", "lmdb", 900, cache="remote"), row("load", "py-lmdb", "lmdb", 400, 420)]
    measured.rows.append(Row(row("load", "webdataset", "webdataset").case, ["main"], status="unsupported"))
    (section,) = formats.section(measured)
    assert section.blocks[1].rows[0][:4] == ["webdataset", "1,000", "", "webdataset: cannot run this"]
    assert section.blocks[1].rows[1][:4] == ["lmdb", "1,020", "900", "py-lmdb: 410 (2 rounds)"]


def test_the_gain_is_against_the_runs_baseline():
    measured = results()
    measured.setup["baseline"], measured.sample["fields"] = "albumentations", ["boxes", "labels"]
    stages = {"read": 9000, "decode": 1200, "load": 900, "train": 800}
    measured.rows += [row(stage, "albumentations", "folder", rate) for stage, rate in stages.items()]
    verdict = judge(measured)
    assert verdict.gain == pytest.approx(1000 / 800) and "Albumentations trains on 800" in verdict.reasons[0]
    assert "fields=['boxes', 'labels']" in verdict.commands[1]


@pytest.mark.parametrize("name", RECIPES)
def test_the_advised_call_makes_the_recipe_that_was_measured(name):
    measured = results()
    for each in measured.rows:
        each.case = each.case._replace(recipe=name)
    call = re.search(r"(imgpack\.augment.*), shuffle", judge(measured).commands[1])[1]
    assert eval(call, {"imgpack": imgpack}) == BenchOptions(recipe=name).recipe_at(224)


def test_a_toy_model_is_named_in_the_headline_and_no_part_is_put_at_nothing():
    toy = results(decode=480)
    toy.setup["model"] = "small"
    assert judge(toy).headline.startswith("CPU-bound with a toy model:")
    assert list(costs(toy)) == ["disk", "decode and augmentation", "model"]


def test_the_curve_bends_where_a_batch_takes_as_long_as_a_step():
    measured = results()
    measured.rows.append(row("paced", "torchvision", "folder", 400, group="paced"))
    measured.setup["paces"] = {"torchvision": 64}
    epochs, cores = (section.blocks[0] for section in curve.charts(measured))
    minutes = np.array([(6.4 / 3, 200 / 60), (64, 200 / 60), (192, 10)])
    assert epochs.series["torchvision on folder"] == pytest.approx(minutes) and epochs.measured[-1] == (64, 250 / 60)
    assert cores.series["imgpack-cpu on webdataset"][0] == pytest.approx((6.4 / 3, 30))
    assert re.search(r" by \+0% and \+0%\. .* limit differed .* by \+25%", next(curve.figures(measured)).blocks[0])


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    results().save(folder / "results.json")
    return folder, cli("report", folder / "results.json")


@pytest.mark.slow
def test_users_text_stays_text_in_csv_markdown_and_terminal(drawn):
    folder, printed = drawn
    with (folder / "results.csv").open() as file:
        assert {line["source"] for line in csv.DictReader(file)} == {"'" + NAME}
    assert "\x1b" not in printed and r"<img src=x>\x1b[2J\udcff.jpg" in printed
    assert not re.search(r"(?<!\\)<(script|img)", (folder / "report.md").read_text())


def test_a_case_that_ran_once_gets_no_place_and_no_interval():
    rows = [row("load", "torchvision", "folder", 100), row("load", "imgpack-cpu", "lmdb", 900)]
    lucky = row("load", "imgpack-cpu", "parquet", 1200)
    del lucky.runs[1:]
    cells = [line[2:4] for line in ranking([*rows, lucky]).rows]
    assert cells == [["about 12.0x", "not ranked"], ["9.00x (8.73 to 9.27)", "1"], ["", "2"]]


@pytest.mark.slow
def test_markdown_leaves_out_the_sections_that_are_only_a_chart(drawn):
    folder, _ = drawn
    assert "The first batches" in (folder / "report.html").read_text()
    assert "The first batches" not in (folder / "report.md").read_text()


def test_the_report_states_where_it_was_measured(drawn):
    assert "another device than the source" in drawn[1]
    assert "only this client is cold" in drawn[1]


@pytest.mark.slow
def test_the_page_in_chromium(drawn, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or lacking("chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path}", (drawn[0] / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"<h2>(.*?)</h2>", dom)[1].startswith("CPU-bound")
    text = html.unescape(re.sub(r"<[^>]*>", "", dom))
    assert NAME in text and CLASS in text and "<img src=x>" in text
    assert "<script" not in dom
    assert {link[:5] for link in re.findall(r'<[^>]*(?:src|href)="([^"]*)', dom)} == {"data:"}


def test_two_runs_side_by_side(tmp_path):
    results().save(tmp_path / "a.json")
    results(ceiling=50, load=432).save(tmp_path / "b.json")
    cli("report", tmp_path / "a.json", tmp_path / "b.json", "-o", tmp_path / "both")
    text = (tmp_path / "both/report.md").read_text()
    assert "A. CPU-bound" in text and "B. Model-bound" in text
    assert "| torchvision on folder | 500 | 432 |" in text


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 4}, "Upgrade"), ({"rows": [{}]}, "damaged"), ({"sample": {}}, "damaged")]
)
def test_unusable_results_are_refused(drawn, tmp_path, change, message):
    (tmp_path / "r.json").write_text(json.dumps(json.loads((drawn[0] / "results.json").read_text()) | change))
    assert message in cli("report", tmp_path / "r.json", status=1)
