"""What the report says, in order: the verdict, then the evidence."""

from collections.abc import Iterator

from rich.filesize import decimal

from imgpack.bench.loaders import BASELINE, CEILING, FOLDER, LOADERS, OURS
from imgpack.bench.reporting import tables
from imgpack.bench.reporting.blocks import Bar, Block, Code, Document, Section, Table
from imgpack.bench.reporting.verdict import costs, duration, gains, judge, step_name
from imgpack.bench.results import Case, Results, Row

_READING = (
    "Bars are medians and whiskers the range of the repeats. Rows within noise of each other are ties. "
    "Gain is against torchvision's ImageFolder and DataLoader at its best worker count."
)
_SWEEPS = {"workers": "workers", "batch_size": "batch size", "ranks": "ranks"}


def of_run(results: Results) -> Document:
    sections = [_verdict(results), *_evidence(results), _overview(results), *_studies(results), *_facts(results)]
    sections.append(Section("Every measurement", [tables.details(results.rows)], is_folded=True))
    return Document(f"Formats and loaders on {results.source['name']}", sections)


def side_by_side(runs: dict[str, Results]) -> Document:
    sections = []
    for letter, results in runs.items():
        sections.append(verdict := _verdict(results))
        verdict.title = f"{letter}. {verdict.title}"
        verdict.blocks.insert(0, f"{results.source['name']} on {_hardware(results)}.")
    for column in dict.fromkeys(_column(row.case) for results in runs.values() for row in _main(results)):
        found = [[row for row in _main(results) if _column(row.case) == column] for results in runs.values()]
        named = [{tables.name(row.case): row for row in sorted(rows, key=lambda row: row.rate)} for rows in found]
        table = Table(["Loader", *(f"{letter}, images/s" for letter in runs)], [])
        for name in dict.fromkeys(name for rows in named for name in reversed(rows)):
            cells = (rows.get(name) for rows in named)
            drawn = (tables.bar(row) if row and row.rate else tables.rate_text(row) for row in cells)
            table.rows.append([name, *drawn])
        sections.append(Section(column, [table], in_terminal=not column.startswith("Read")))
    facts = [_setup(results) for results in runs.values()]
    lines: list[list[str | Bar]] = [[name, *(each[name] for each in facts)] for name in facts[0]]
    sections.append(Section("What was measured", [Table(["", *runs], lines)]))
    return Document("Runs side by side", sections)


def _main(results: Results) -> list[Row]:
    return [row for row in results.rows if {"key", "main"} & {*row.groups} and row.case.stage != "decode"]


def _column(case: Case) -> str:
    return f"{case.stage.capitalize()}, {case.cache}"


def _verdict(results: Results) -> Section:
    verdict = judge(results)
    blocks: list[Block] = [*verdict.reasons, *map(Code, verdict.commands), *verdict.conditions]
    if not results.complete:
        blocks.insert(0, "This run was interrupted. The same `imgpack bench` command continues it.")
    return Section(verdict.headline, blocks, in_terminal=True, is_verdict=True)


def _overview(results: Results) -> Section:
    rows = [row for row in _main(results) if row.case.stage != "read"]
    known = {pair: at for at, pair in enumerate((name, each) for name in LOADERS for each in LOADERS[name].storages)}
    rows.sort(key=lambda row: (known.get(row.case[1:3], len(known)), row.case.stage, row.case.cache != "warm"))
    table = tables.grid(rows, _column)
    blocks: list[Block] = [f"Load is decoding and augmenting; train adds {step_name(results)}.", table]
    problems = {(row.case.loader, row.status, row.reason) for row in results.rows if row.status != "ok"}
    for status, reason in sorted({problem[1:] for problem in problems}):
        loaders = sorted(problem[0] for problem in problems if problem[1:] == (status, reason))
        blocks.append(f"{status.capitalize()} ({', '.join(loaders)}): {reason}")
    return Section("Images a second, at a glance", [*blocks, *_storage_notes(results)], in_terminal=True)


def _storage_notes(results: Results) -> Iterator[str]:
    sample = results.sample
    if not sample["same_device"]:
        where = "the source's" if sample["linked"] else "that one too"
        yield f"The scratch packs were on another device than the source. Loose files were read from {where}."
    if sample["source_file_system"]["networked"] or sample["scratch_file_system"]["networked"]:
        yield "On a network file system only this client is cold: the server may still have the data cached."
    if sample["unreadable"]:
        names = ", ".join(sample["unreadable_names"])
        yield f"Unreadable, and left out of every row: {sample['unreadable']:,} ({names})."


def _evidence(results: Results) -> Iterator[Section]:
    if parts := costs(results):
        bars = {part: Bar(f"{1e6 * cost:,.0f}", cost, cost, cost, "baseline") for part, cost in parts.items()}
        lines: list[list[str | Bar]] = [[part, bar] for part, bar in bars.items()]
        about = "Wall time per image with ImageFolder, from the differences between its stages."
        yield Section("Where the time goes", [about, Table(["Part", "Microseconds per image"], lines)])
    if steps := gains(results):
        table = Table(["Change", "Images/s", "To the row above"], [])
        for (name, row), (_, above) in zip(steps, [steps[0], *steps], strict=False):
            change = "" if row is above else "tie" if row.ties(above) else f"{row.rate / above.rate:.2f}x"
            table.rows.append([name, tables.bar(row), change])
        yield Section("Where the gain comes from", ["Loading with a warm cache, one change at a time.", table])
    for stage, title in (("train", "Training"), ("load", "Loading"), ("read", "Reading bytes")):
        for cache in ("warm", "cold", "remote"):
            rows = [row for row in _main(results) if (row.case.stage, row.case.cache) == (stage, cache)]
            rows = [row for row in rows if row.case.loader != CEILING]
            if any(row.rate for row in rows) and (stage, cache) != ("load", "remote"):
                intro = [f"With {step_name(results)}. {_READING}"] if stage == "train" else []
                table = tables.ranking([*rows, *results.find(loader=CEILING, stage=stage)])
                state = "remote storage" if cache == "remote" else f"{cache} cache"
                yield Section(f"{title}, {state}", [*intro, table], is_folded=stage == "read")
    pairs = ((BASELINE, FOLDER), ("webdataset", "webdataset"), ("dali", FOLDER), (OURS, results.options["formats"][0]))
    found = [results.best(stage="load", cache="warm", loader=loader, storage=storage) for loader, storage in pairs]
    if first := [row for row in found if row]:
        about = "After imports. Every loader's time to its first batch is in the last table."
        yield Section("The first batches", [about, tables.timeline(first)])
    table, sample = Table(["Format", "Size", "To loose files", "Pack time", "Images/s"], []), results.sample
    for format, pack in results.packs.items():
        if "error" in pack:
            table.rows.append([format, pack["error"]])
        else:
            size = decimal(pack["bytes"]), f"{pack['bytes'] / sample['bytes']:.2f}x"
            table.rows.append([format, *size, duration(pack["seconds"]), f"{sample['count'] / pack['seconds']:,.0f}"])
    yield Section("Packing the sample", ["From a warm cache. Sizes include the indexes.", table])


def _studies(results: Results) -> Iterator[Section]:
    if rows := results.find("packing"):
        yield Section("Loose or packed, by torchvision or DALI", _packing(results, rows), in_terminal=True)
    if rows := results.find("remote"):
        about = (
            f"Loading over HTTP from a server on this machine, which waits {results.options['delay_ms']:g} ms before "
            "each answer, limits no bandwidth, and shares the cores. torchvision fetches one object per image."
        )
        yield Section("Remote storage", [about, tables.ranking(rows)], in_terminal=True)
    for field, label in _SWEEPS.items():
        for stage, title in (("load", "without a model"), ("train", f"with {step_name(results)}")):
            if rows := results.find(field, stage=stage):
                rows.sort(key=lambda row: getattr(row.case, field))
                table = tables.grid(rows, lambda case: str(getattr(case, field)))  # noqa: B023
                yield Section(f"Images a second by {label}, {title}", [tables.sweep(rows, field, label), table])
    if rows := results.find("classes"):

        def text(row: Row) -> str:
            start = f", first batch {row.median('first_batch_s'):.2f} s" if row.rate else ""
            return tables.rate_text(row) + start

        table = tables.grid(rows, lambda case: f"{case.classes or 'All'} of {results.sample['classes']} classes", text)
        yield Section("Images a second when filtering to a few classes", [table])


def _packing(results: Results, rows: list[Row]) -> list[Block]:
    table = Table(["Loader", "Recipe", "Images/s", "Epoch", "To ImageFolder", "Waiting", "Loading's share"], [])
    ceiling = results.best(loader=CEILING)
    for row in sorted(rows, key=lambda row: ("few", "extensive", "heavy").index(row.case.recipe)):
        (baseline,) = (other for other in rows if (other.case.loader, other.case.recipe) == (BASELINE, row.case.recipe))
        cells = [f"{row.status}: {row.reason}"]
        if row.rate:
            change = "" if row is baseline or not baseline.rate else f"{baseline.rate / row.rate - 1:+.0%}"
            cells = [
                tables.rate_text(row),
                duration(results.source["count"] / row.rate),
                change + (" (tie)" if change and row.ties(baseline) else ""),
                f"{row.median('waiting_share'):.0%}",
                f"{max(1 - row.rate / ceiling.rate, 0):.0%}" if ceiling else "",
            ]
        table.rows.append([tables.name(row.case), row.case.recipe, *cells])
    about = (
        "The study of Zolnouri, Li and Partovi Nia (arXiv 2005.02130), who report epochs 20-40% shorter on 4 and 8 "
        f"GPUs, repeated here with {step_name(results)}. Epochs are extrapolated from the sample. Loading's share "
        "is the part of an epoch beyond what the step takes on a replayed batch."
    )
    return [about, table]


def _hardware(results: Results) -> str:
    machine = results.machine
    return f"{machine['cpu']}, {machine['cores']} cores, {decimal(machine['memory'])}, {machine['gpu'] or 'no GPU'}"


def _setup(results: Results) -> dict[str, str]:
    source, sample, options = results.source, results.sample, results.options
    more = ", ..." if source["classes"] > len(source["first_classes"]) else ""
    names = ", ".join(source["first_classes"]) + more
    classes = f", {source['classes']:,} classes ({names})" if source["classes"] else ""
    drawn = f"{sample['count']:,} images ({sample['distinct']:,} distinct), {decimal(sample['bytes'])}, "
    drawn += "read in place" if sample["linked"] else "copied to the scratch storage"
    drawn += "" if sample["has_classes"] else "; all given one class"
    if fields := sample.get("fields"):
        drawn += f"; loaded with {', '.join(fields)}, for which the baseline is torchvision's v2 transforms"
    if fields := sample.get("fields_left_out"):
        drawn += f"; measured without {', '.join(fields)}"
    if unusual := sample["unusual"]:
        drawn += f"; other loaders may show {unusual:,} of them differently (EXIF rotation, CMYK and the like)"
    steps = f" ({', '.join(options['own_steps'])})" if options["own_steps"] else ""
    decoder = "Pillow-SIMD" if "Pillow-SIMD" in results.machine["versions"] else "Pillow"
    systems = (f"{place} {sample[f'{place}_file_system']['type']}" for place in ("source", "scratch"))
    return {
        "Data": f"{source['name']}: {source['count']:,} images, {decimal(source['bytes'])}{classes}",
        "Sample": drawn,
        "Recipe": f"{options['recipe']}{steps} at {results.setup['size']}, batches of {options['batch_size']}",
        "Step": step_name(results),
        "Baseline": f"ImageFolder and DataLoader with {decoder}; best at {results.setup.get('workers')} workers",
        "Hardware": f"{_hardware(results)}; {results.machine['system']}",
        "File systems": ", ".join(systems),
        "Versions": ", ".join(f"{name} {version}" for name, version in results.machine["versions"].items()),
    }


def _facts(results: Results) -> Iterator[Section]:
    by_note: dict[str, dict[str, None]] = {}
    for row in results.rows:
        if row.note and row.rate:
            by_note.setdefault(row.note, {})[tables.name(row.case)] = None
    about = "Every row has the same images, bytes and augmentation, and a full shuffle, except as follows."
    differences = Table(["Rows", "Difference"], [[", ".join(names), note] for note, names in by_note.items()])
    yield Section("How the rows differ", [about, differences])
    yield Section("What was measured", [Table(["", ""], [[name, text] for name, text in _setup(results).items()])])
