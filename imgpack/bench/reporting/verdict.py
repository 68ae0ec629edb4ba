"""From measurements to advice: what limits training, what to use instead, and what that saves."""

import dataclasses
import math
from typing import Any

from rich.filesize import decimal

from imgpack.bench.loaders import CEILING, FOLDER, OURS
from imgpack.bench.ratios import Ratio, gain, ratio
from imgpack.bench.reporting import advice, formats, slow_files
from imgpack.bench.reporting.disturbance import disturbance
from imgpack.bench.reporting.words import baseline_name, duration, step_name, work_sentence
from imgpack.bench.results import ROUNDS, Results, Row
from imgpack.errors import counted

_NEAR_CEILING = 0.92  # at this share of the model's own rate, the rest is noise
_WORTHWHILE = 1.05  # the least gain for which a change is advised
_SMALL_LEAD = 1.1
_PLAIN_LEAD = 1.25
_LIMITS = {
    "disk": "Disk-bound",
    "decode": "CPU-bound",
    "augmentation": "CPU-bound",
    "model": "Mostly model-bound",
    None: "On a busy machine",
}


@dataclasses.dataclass
class Verdict:
    headline: str
    bottleneck: str | None = None  # disk, decode, augmentation or model
    format: str | None = None  # "folder" if packing is not advised
    loader: str | None = None
    epoch_s: float | None = None  # of the whole data set with the baseline, extrapolated
    saved_s: float = 0.0
    pays_after_epochs: float | None = None
    commands: list[str] = dataclasses.field(default_factory=list)
    reasons: list[str] = dataclasses.field(default_factory=list)
    conditions: list[str] = dataclasses.field(default_factory=list)
    gain: float | None = None  # in training, over the baseline
    gain_interval: list[float] | None = None
    rounds: int = 0
    tied_formats: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


def costs(results: Results) -> dict[str, float]:
    """Seconds per image in each part of the baseline, from the differences between its stages."""
    stages = (("read", results.setup["cache"]), ("read", "warm"), ("decode", "warm"), ("load", "warm"))
    found = [results.best(loader=results.baseline, stage=stage, cache=state) for stage, state in stages]
    if len(rows := list(filter(None, (*found, results.best(loader=CEILING))))) < 5:
        return {}
    read, warm_read, decoded, loaded, model = (1 / row.rate for row in rows)
    if warm_read < decoded < loaded and not ratio(rows[2], rows[3]).is_tie:
        return {"disk": read, "decode": decoded - warm_read, "augmentation": loaded - decoded, "model": model}
    return {"disk": read, "decode and augmentation": max(loaded - warm_read, 0), "model": model}


def judge(results: Results) -> Verdict:
    cache = results.setup["cache"]
    trained = [row for row in results.find(stage="train", cache=cache) if {"key", "main"} & {*row.groups}]
    rows = [row for row in trained if row.rate and row.case.loader != CEILING]
    baseline = results.best(stage="train", loader=results.baseline, cache=cache)
    ceiling = results.best(loader=CEILING)
    if not (baseline and ceiling and costs(results) and len(rows) > 1):
        lacking = {row.reason: row for row in reversed(results.find("key")) if row.status != "ok"}
        reasons = [f"{row.case.stage}, {row.case.loader}: {row.reason}" for row in [*lacking.values()][::-1][:3]]
        return Verdict("No verdict: cases that it needs did not finish", reasons=reasons, warnings=_warnings(results))

    contest = _Contest(results, rows, baseline, ceiling)
    best = contest.recommended()
    slack = disturbance(results).slack
    verdict = Verdict("", rounds=min(len(best.runs), len(baseline.runs)), warnings=_warnings(results))
    if slack > 1 and not contest.would_win_anyway(best, slack):
        verdict.headline = "No verdict: other work on this machine could have changed it"
        verdict.reasons.append("Run it again on a quiet machine. If you must choose now, keep the default format.")
    elif contest.is_open(best):
        verdict.headline = "No verdict: the rounds disagree too much"
        verdict.reasons.append("Run it again with more --repeats, or with more --samples.")
    else:
        _decide(verdict, contest, best, slack)
    return verdict


@dataclasses.dataclass
class _Contest:
    results: Results
    rows: list[Row]  # that train
    baseline: Row
    ceiling: Row

    @property
    def fastest(self) -> Row:
        return max(self.rows, key=lambda row: row.rate)

    def is_at_ceiling(self, row: Row) -> bool:
        return ratio(row, self.ceiling).value >= _NEAR_CEILING

    def recommended(self) -> Row:
        """Of those that beat the baseline and are as good as the fastest, the one that asks least of the user."""
        ahead = [row for row in self.rows if _is_worthwhile(ratio(row, self.baseline))]
        if not ahead or self.is_at_ceiling(self.baseline):
            return self.baseline
        leader = max(ahead, key=lambda row: row.rate)
        as_good = [row for row in ahead if self.is_at_ceiling(row) or not self._leads(leader, row)]
        return min(as_good, key=self._effort)

    def is_open(self, best: Row) -> bool:
        """Whether `best` ties with the fastest only because the rounds vary, or the ceiling came out too low."""
        if self._differ_by_unproven_format(self.fastest, best):
            return False
        lead = ratio(self.fastest, best)
        return lead.value > _PLAIN_LEAD or (best is self.baseline and lead.low > _SMALL_LEAD)

    def would_win_anyway(self, best: Row, slack: float) -> bool:
        """Whether `best` would still be recommended if any other row were `slack` times as fast."""
        easier = [row for row in self.rows if self._effort(row)[:2] < self._effort(best)[:2]]
        if any(ratio(best, row).low <= slack for row in easier):
            return False
        loading = self.results.best(**best.case._replace(stage="load")._asdict())
        has_time_to_spare = loading is not None and loading.rate > slack * self.ceiling.rate
        leads = [Ratio(*(slack * each for each in ratio(row, best))) for row in self.rows if row is not best]
        return best.case.storage in self.results.packs or has_time_to_spare or not any(map(_is_worthwhile, leads))

    def _leads(self, row: Row, other: Row) -> bool:
        return _is_worthwhile(ratio(row, other)) and not self._differ_by_unproven_format(row, other)

    def _differ_by_unproven_format(self, *rows: Row) -> bool:
        are_our_packs = all(row.case.loader == OURS and row.case.storage in self.results.packs for row in rows)
        return are_our_packs and formats.have_few_rounds(*rows)

    def _effort(self, row: Row) -> tuple[Any, ...]:
        loader = row.case.loader
        storage = row.case.storage
        formats = self.results.options["formats"]
        return loader != self.results.baseline, storage != FOLDER, loader != OURS, storage != formats[0], -row.rate


def _is_worthwhile(lead: Ratio) -> bool:
    return lead.low > 1 and lead.value >= _WORTHWHILE


def _decide(verdict: Verdict, contest: _Contest, best: Row, slack: float) -> None:
    results = contest.results
    baseline = contest.baseline
    ceiling = contest.ceiling
    is_model_bound = contest.is_at_ceiling(baseline)
    verdict.bottleneck = "model" if is_model_bound else _bottleneck(costs(results), slack)
    limit = "Model-bound" if is_model_bound else _LIMITS[verdict.bottleneck]
    if results.setup["model"] == "small":
        limit += " with a toy model"
    verdict.format = best.case.storage
    verdict.loader = best.case.loader
    verdict.epoch_s = before = results.source["count"] / baseline.rate
    verdict.conditions = advice.conditions(results, best)
    verdict.reasons.append(
        f"{work_sentence(results)} "
        f"With {step_name(results)}, {baseline_name(results)} trains on {baseline.rate:,.0f} images/s. "
        f"With no loading at all, the step reaches {ceiling.rate:,.0f}."
    )
    if best is baseline:
        verdict.headline = f"{limit}: packing will not help"
        rival = max((row for row in contest.rows if row is not baseline), key=lambda row: row.rate)
        if not is_model_bound and (lead := gain(rival, baseline, ceiling, slack)).high > _SMALL_LEAD:
            verdict.headline = f"{limit}: no gain from packing was measured"
            verdict.reasons[-1] += f" The best of the others trains at {lead} its rate; more --repeats narrow that."
        verdict.reasons[-1] += f" Keep the folder and its loader. An epoch takes about {duration(before)}."
        return
    speed = gain(best, baseline, ceiling, slack)
    verdict.gain = speed.value
    verdict.gain_interval = [speed.low, speed.high]
    verdict.saved_s = before - before / speed.value
    verdict.reasons[-1] += (
        f" Over {counted(verdict.rounds, 'round')}, {best.case.loader} on {best.case.storage} trains at {speed} "
        f"the rate of {baseline_name(results)}, so an epoch of all {results.source['count']:,} images would take about "
        f"{duration(before / speed.value)} instead of {duration(before)}."
    )
    change = _describe_pack(verdict, results, best) if best.case.storage in results.packs else "loose files"
    shorter, least, most = (f"{1 - 1 / each:.0%}" for each in speed)
    verdict.headline = f"{limit}: {best.case.loader} on {change} makes epochs {shorter} shorter ({least} to {most})"
    verdict.commands = advice.commands(results, best)
    verdict.reasons += slow_files.findings(results)


def _describe_pack(verdict: Verdict, results: Results, best: Row) -> str:
    """Adds what it costs, and which formats are as good. Gives its name for the headline."""
    format = best.case.storage
    scale = results.source["count"] / results.sample["count"]
    seconds, size = (results.packs[format][name] * scale for name in ("seconds", "bytes"))
    verdict.pays_after_epochs = seconds / verdict.saved_s
    paid = counted(math.ceil(verdict.pays_after_epochs), "epoch")
    reason = f"Packing would take about {duration(seconds)} and {decimal(int(size))}, and pay for itself after {paid}."
    found = formats.standings(formats.rows_by_format(results, best.case.cache)) if best.case.loader == OURS else {}
    verdict.tied_formats = [name for name in found if found[name] == found.get(format) == "tie"]
    if is_tie := len(verdict.tied_formats) > 1:
        reason += f" These formats tie: {', '.join(verdict.tied_formats)}. Take one that your other tools read."
    verdict.reasons.append(reason)
    return "a pack" if is_tie else format


def _bottleneck(parts: dict[str, float], slack: float) -> str | None:
    """The part that limits training, or None if other work on the machine could have changed the order."""
    disk = parts["disk"]
    model = parts["model"]
    cpu = sum(parts.values()) - disk - model
    if 1 / slack < model / (disk + cpu) < slack or (model < disk + cpu and 1 / slack < cpu / disk < slack):
        return None
    if model > disk + cpu:
        return "model"
    if disk > cpu:
        return "disk"
    return "augmentation" if parts.get("augmentation", 0) > _PLAIN_LEAD * parts.get("decode", 0) else "decode"


def _warnings(results: Results) -> list[str]:
    warnings = [disturbance(results).warning]
    if not results.complete:
        warnings.append("This run was interrupted. The same `imgpack bench` command continues it.")
    rounds = min((len(row.runs) for row in results.find("key") if row.rate), default=ROUNDS)
    if rounds < ROUNDS:
        warnings.append(f"Some figures rest on {counted(rounds, 'round')}, not {ROUNDS}, so their intervals are rough.")
    return list(filter(None, warnings))
