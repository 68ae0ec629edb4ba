"""How to follow a verdict, what it assumes, and where it stops being true."""

import shlex
from pathlib import PurePath

from rich.filesize import decimal

from imgpack.bench.loaders import CEILING, OURS_DALI
from imgpack.bench.ratios import ratio
from imgpack.bench.reporting.words import baseline_name
from imgpack.bench.results import Results, Row
from imgpack.options import as_flags

_CALLS = {  # of the presets that are not called by their names and a size alone
    "few": "training({})",
    "extensive": "training({}, jitter=0.4)",
    "letterbox": "detection({}, train=False)",
    "yolo": "yolo({}, dtype='uint8')",
}


def commands(results: Results, best: Row) -> list[str]:
    loader = best.case.loader
    storage = best.case.storage
    source = results.source
    lines = []
    is_pack = storage in results.packs
    data = source["name"]
    if is_pack:
        data = f"{PurePath(source['name']).name.lstrip('-.') or 'data'}-{storage}"
        flags = as_flags(source["options"])
        lines.append(shlex.join(["imgpack", "pack", source["name"], data, "--format", storage, *flags]))
    if loader.startswith("imgpack"):
        call = _CALLS.get(best.case.recipe, best.case.recipe + "({})").format(results.setup["size"])
        written = "recipe" if best.case.recipe == "own" else f"imgpack.augment.{call}"
        fields = results.sample.get("fields")
        extra = f", {fields=}" if fields else ""
        if loader == OURS_DALI:
            extra += ", backend='dali'"
        if results.setup["device"] == "cuda":
            extra += ", device='cuda'"
        shuffle = "block" if best.case.cache == "remote" else True
        opening = "" if is_pack else "".join(f", {name}={value!r}" for name, value in source["options"].items())
        opened = f"imgpack.open({data + source['split']!r}{opening})"
        arguments = f"{opened}, {best.case.batch_size}, {written}, {shuffle=}{extra}"
        lines.append(f"loader = imgpack.Loader({arguments})")
    return lines


def conditions(results: Results, best: Row) -> list[str]:
    setup = results.setup
    notes = []
    if loaded := results.best(stage="load", loader=results.baseline, cache=setup["cache"]):
        name = baseline_name(results)
        notes.append(f"{name} alone loads {loaded.rate:,.0f} images/s here, so it holds back any faster model.")
        if setup["model"] == "small":
            notes[-1] += " Read yours off the charts, or give --model or --step-ms for a verdict on it."
    sizes = decimal(results.source["bytes"]), "fits" if setup["fits_in_memory"] else "does not fit"
    state = f"remote storage with {results.options['delay_ms']:g} ms of delay"
    notes.append(
        "The data set ({}) {} in this machine's memory ".format(*sizes)
        + f"({decimal(results.machine['memory'])}), and this verdict assumes "
        + (state if setup["cache"] == "remote" else f"a {setup['cache']} cache")
        + f". Times for it are extrapolated from a sample of {results.sample['count']:,} images."
    )
    if (ceiling := results.best(loader=CEILING)) and ratio(best, ceiling).low > 1:
        notes.append("Training beat its own ceiling, so something disturbed this run. No gain is quoted beyond it.")
    if setup["cold_refused"]:
        notes.append(f"A cold cache was called for, so real epochs may be slower. {setup['cold_refused']}")
    return notes
