"""From measurements to advice: what limits training, what to use instead, and what that saves."""

import dataclasses
import math
import shlex
from pathlib import PurePath

from rich.filesize import decimal

from imgpack.bench.loaders import BASELINE, CEILING, FOLDER, OURS, UNINDEXED
from imgpack.bench.results import Results, Row
from imgpack.options import as_flags

_NEAR_CEILING = 0.92  # at this share of the model's own rate, the rest is noise
_WORTHWHILE = 0.05  # the least saving for which a change is advised
_HEADLINES = {
    "disk": "Disk-bound",
    "decode": "Decode-bound",
    "augmentation": "Augmentation-bound",
    "model": "Mostly model-bound",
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


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def step_name(results: Results) -> str:
    if step_ms := results.options["step_ms"]:
        return f"a simulated accelerator step of {step_ms:g} ms"
    model, is_small = results.setup["model"], results.setup["model"] == "small"
    place = "the GPU" if results.setup["device"] == "cuda" else "one CPU thread" if is_small else "the CPU"
    return f"{'a small convolutional network' if is_small else model} on {place}"


def costs(results: Results) -> dict[str, float]:
    """Seconds per image in each part of the baseline, from the differences between its stages."""
    cache = results.setup["cache"]
    stages = (("read", cache), ("read", "warm"), ("decode", "warm"), ("load", "warm"))
    rows = [results.best(loader=BASELINE, stage=stage, cache=state) for stage, state in stages]
    times = [1 / row.rate for row in (*rows, results.best(loader=CEILING)) if row]
    if len(times) < 5:
        return {}
    read, warm_read, decoded, loaded, model = times
    decoded = min(decoded, loaded)
    return {"disk": read, "decode": max(decoded - warm_read, 0), "augmentation": loaded - decoded, "model": model}


def _recommended(results: Results, rows: list[Row]) -> Row:
    """Of those that tie with the fastest, the one that asks least of the user."""
    fastest, formats = max(rows, key=lambda row: row.rate), results.options["formats"]

    def effort(row: Row) -> tuple[object, ...]:
        loader, storage = row.case.loader, row.case.storage
        return loader != BASELINE, storage != FOLDER, loader != OURS, storage != formats[0], -row.rate

    return min((row for row in rows if row.ties(fastest)), key=effort)


def judge(results: Results) -> Verdict:
    cache, parts = results.setup["cache"], costs(results)
    trained = results.find(stage="train", cache=cache)
    rows = [row for row in trained if row.rate and row.case.loader != CEILING and {"key", "main"} & {*row.groups}]
    baseline, ceiling = results.best(stage="train", loader=BASELINE, cache=cache), results.best(loader=CEILING)
    if not (baseline and ceiling and parts and len(rows) > 1):
        lacking = [row for row in results.find("key") if row.status != "ok"]
        reasons = [f"{row.case.stage}, {row.case.loader}: {row.reason}" for row in lacking[:3]]
        return Verdict("No verdict: cases that it needs did not finish", reasons=reasons)

    best, count = _recommended(results, rows), results.source["count"]
    is_model_bound = baseline.rate >= _NEAR_CEILING * ceiling.rate
    if is_model_bound or best.rate * (1 - _WORTHWHILE) < baseline.rate:
        best = baseline
    loading = {part: cost for part, cost in parts.items() if part != "model"}
    is_model = is_model_bound or parts["model"] > sum(loading.values())
    bottleneck = "model" if is_model else max(loading, key=lambda part: loading[part])
    before, after = count / baseline.rate, count / best.rate
    verdict = Verdict("", bottleneck, best.case.storage, best.case.loader, before, before - after)
    verdict.reasons.append(
        f"With {step_name(results)}, ImageFolder trains on {baseline.rate:,.0f} images/s. "
        f"With no loading at all, the step reaches {ceiling.rate:,.0f}."
    )
    if best is baseline:
        verdict.headline = f"{'Model-bound' if is_model else _HEADLINES[bottleneck]}: packing will not help"
        verdict.reasons.append(f"Keep the folder and its loader. An epoch takes about {duration(before)}.")
    else:
        _advise_change(verdict, results, best, rows)
    verdict.conditions = _conditions(results, best)
    return verdict


def _advise_change(verdict: Verdict, results: Results, best: Row, rows: list[Row]) -> None:
    loader, storage, before = best.case.loader, best.case.storage, verdict.epoch_s or math.nan
    is_pack, source = storage in results.packs, results.source
    change = f"{storage} through {loader}" if is_pack else f"{loader}, with no packing,"
    limit = _HEADLINES[str(verdict.bottleneck)]
    verdict.headline = f"{limit}: {change} makes epochs {verdict.saved_s / before:.0%} shorter"
    verdict.reasons.append(
        f"{loader} on {storage} trains on {best.rate:,.0f} images/s. An epoch of all {source['count']:,} images "
        f"would take about {duration(before - verdict.saved_s)} instead of {duration(before)}, which saves "
        f"{duration(verdict.saved_s)}."
    )
    data = source["name"]
    if is_pack:
        pack, scale = results.packs[storage], source["count"] / results.sample["count"]
        verdict.pays_after_epochs = epochs = pack["seconds"] * scale / verdict.saved_s
        verdict.reasons.append(
            f"Packing would take about {duration(pack['seconds'] * scale)} and {decimal(int(pack['bytes'] * scale))}, "
            f"and has paid for itself after {math.ceil(epochs):,} epoch{'s' if epochs > 1 else ''}."
        )
        data = f"{PurePath(source['name']).name.lstrip('-.') or 'data'}-{storage}"
        flags = as_flags(source["options"])
        verdict.commands.append(shlex.join(["imgpack", "pack", source["name"], data, "--format", storage, *flags]))
    if loader.startswith("imgpack"):
        size, recipe = results.setup["size"], best.case.recipe
        presets = {"few": f"training({size})", "extensive": f"training({size}, jitter=0.4)"}
        written = "recipe" if recipe == "own" else f"imgpack.augment.{presets.get(recipe, f'{recipe}({size})')}"
        extra = ", backend='dali'" if loader == "imgpack-dali" else ""
        extra += ", device='cuda'" if results.setup["device"] == "cuda" else ""
        shuffle = "block" if best.case.cache == "remote" else True
        opening = "" if is_pack else "".join(f", {name}={value!r}" for name, value in source["options"].items())
        opened = f"imgpack.open({data + source['split']!r}{opening})"
        arguments = f"{opened}, {best.case.batch_size}, {written}, {shuffle=}{extra}"
        verdict.commands.append(f"loader = imgpack.Loader({arguments})")
    if tied := [row.case.storage for row in rows if row is not best and row.case.loader == loader and row.ties(best)]:
        verdict.reasons.append(f"These tie with {storage}, through the same loader: {', '.join(tied)}.")


def _conditions(results: Results, best: Row) -> list[str]:
    """What the advice assumes, and where it stops being true."""
    setup, notes = results.setup, []
    if loaded := results.best(stage="load", loader=BASELINE, cache=setup["cache"]):
        notes.append(f"ImageFolder alone loads {loaded.rate:,.0f} images/s here, so it holds back any faster model.")
        if setup["model"] == "small":
            notes[-1] += " Give --model or --step-ms for a verdict on yours."
    own = results.best(stage="load", loader=best.case.loader, storage=best.case.storage, cache="warm")
    fastest = results.best(stage="load", cache="warm")
    if own and fastest and not fastest.ties(own):
        name = f"{fastest.case.loader} on {fastest.case.storage}"
        notes.append(f"Without a model, the fastest is {name}, at {fastest.rate:,.0f} images/s.")
    sizes = decimal(results.source["bytes"]), "fits" if setup["fits_in_memory"] else "does not fit"
    state = f"remote storage with {results.options['delay_ms']:g} ms of delay"
    notes.append(
        "The data set ({}) {} in this machine's memory ".format(*sizes)
        + f"({decimal(results.machine['memory'])}), and this verdict assumes "
        + (state if setup["cache"] == "remote" else f"a {setup['cache']} cache")
        + f". Times for it are extrapolated from a sample of {results.sample['count']:,} images."
    )
    ceiling, trained = results.best(loader=CEILING), results.best(stage="train")
    if ceiling and trained and trained.rate > 1.1 * ceiling.rate and not trained.ties(ceiling):
        notes.append("Training beat its own ceiling, so other work disturbed this run. Repeat it on a quiet machine.")
    if setup["cold_refused"]:
        notes.append(f"A cold cache was called for, so real epochs may be slower. {setup['cold_refused']}")
    return notes


def gains(results: Results) -> list[tuple[str, Row]]:
    """Warm loading with one change at a time, so that each one's part stands apart."""
    format = results.options["formats"][0]
    steps = {
        "ImageFolder on loose files": (BASELINE, FOLDER),
        "+ imgpack's loader": (OURS, FOLDER),
        f"+ packed as {format}": (UNINDEXED, format),
        "+ seek index": (OURS, format),
    }
    found = {name: results.best(stage="load", cache="warm", loader=a, storage=b) for name, (a, b) in steps.items()}
    return [(name, row) for name, row in found.items() if row] if all(found.values()) else []
