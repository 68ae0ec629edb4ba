"""What the report says, in order: the verdict, then the evidence."""

import dataclasses
from collections.abc import Iterator

from imgpack.bench.loaders import CEILING, FOLDER, LOADERS, OURS, UNINDEXED
from imgpack.bench.ratios import ratio
from imgpack.bench.reporting import curve, facts, formats, slow_files, studies, tables
from imgpack.bench.reporting.blocks import Bar, Block, Code, Document, Section, Table
from imgpack.bench.reporting.verdict import Verdict, costs, judge
from imgpack.bench.reporting.words import baseline_name, step_name, work_sentence
from imgpack.bench.results import Case, Results, Row
from imgpack.fields import OUTLINES

_READING = (
    "Bars are medians and whiskers the range of the rounds. Gain is against {}, round by round, "
    "with the interval in which 19 of 20 further runs would land. It has the workers that load fastest."
)


def of_run(results: Results) -> Document:
    verdict = judge(results)
    sections = [*_verdict(verdict), *_training(results), *curve.charts(results), *formats.section(results)]
    sections += [*_slow_files(results, verdict), _limits(results, verdict)]
    folded = [*curve.figures(results), *_evidence(results), _overview(results), *studies.sections(results)]
    folded += [*facts.sections(results), Section("Every measurement", [tables.details(results.rows)])]
    sections += [dataclasses.replace(section, is_folded=True) for section in folded]
    return Document(f"Formats and loaders on {results.source['name']}", sections)


def side_by_side(runs: dict[str, Results]) -> Document:
    sections = []
    for letter, results in runs.items():
        for section in _verdict(judge(results)):
            sections.append(dataclasses.replace(section, title=f"{letter}. {section.title}"))
        sections[-1].blocks.insert(0, f"{results.source['name']} on {facts.hardware(results)}.")
    for column in dict.fromkeys(_column(row.case) for results in runs.values() for row in _main(results)):
        found = [[row for row in _main(results) if _column(row.case) == column] for results in runs.values()]
        slowest_first = [sorted(rows, key=lambda row: row.rate) for rows in found]
        named = [{tables.name(row.case): row for row in rows} for rows in slowest_first]
        table = Table(["Loader", *(f"{letter}, images/s" for letter in runs)], [])
        for name in dict.fromkeys(name for rows in named for name in reversed(rows)):
            cells = (rows.get(name) for rows in named)
            drawn = (tables.bar(row) if row and row.rate else tables.rate_text(row) for row in cells)
            table.rows.append([name, *drawn])
        sections.append(Section(column, [table], in_terminal=not column.startswith("Read")))
    setups = [facts.setup(results) for results in runs.values()]
    lines: list[list[str | Bar]] = [[name, *(each[name] for each in setups)] for name in setups[0]]
    sections.append(Section("What was measured", [Table(["", *runs], lines)]))
    return Document("Runs side by side", sections)


def _main(results: Results) -> list[Row]:
    rows = [row for row in results.rows if {"key", "main"} & {*row.groups}]
    return [row for row in rows if row.case.stage in ("read", "load", "train")]


def _column(case: Case) -> str:
    return f"{case.stage.capitalize()}, {case.cache}"


def _verdict(verdict: Verdict) -> Iterator[Section]:
    if verdict.warnings:
        yield Section("Read this run with care", [*verdict.warnings], in_terminal=True, is_warning=True)
    yield Section(verdict.headline, [*verdict.reasons, *map(Code, verdict.commands)], in_terminal=True, is_verdict=True)


def _training(results: Results) -> Iterator[Section]:
    rows = [row for row in results.find("key", stage="train") if row.rate]
    table = Table(["", ""], [])
    for row in sorted(rows, key=lambda row: (row.case.loader != CEILING, -row.rate)):
        table.rows.append(
            ["no loading at all" if row.case.loader == CEILING else tables.name(row.case), tables.bar(row)]
        )
    if rows:
        about = f"With {step_name(results)}. {work_sentence(results)}"
        yield Section("Training, images a second", [table, about], is_chart=True)


def _slow_files(results: Results, verdict: Verdict) -> Iterator[Section]:
    """The section on slow files, without the findings that the verdict has already given."""
    findings: list[Block] = [each for each in slow_files.findings(results) if each not in verdict.reasons]
    if "slow" in results.sample and not results.remedies:
        findings.append("Nothing much: under 1% of the sample is PNG, progressive, very large or otherwise slow.")
    if findings:
        yield Section("What slows this data", findings, in_terminal=True)


def _limits(results: Results, verdict: Verdict) -> Section:
    blocks: list[Block] = [*verdict.conditions, *_storage_notes(results)]
    if fields := results.sample.get("fields_left_out"):
        remedy = " --fields can add the instance masks." if OUTLINES in fields else ""
        blocks.append(f"Measured without {', '.join(fields)}.{remedy}")
    if results.left_out:
        blocks.append(f"Left out to fit the time: {', '.join(results.left_out)}. More --minutes make room for them.")
    problems = {(row.case.loader, row.status, row.reason) for row in results.rows if row.status != "ok"}
    for status, reason in sorted({problem[1:] for problem in problems}):
        loaders = sorted(problem[0] for problem in problems if problem[1:] == (status, reason))
        what = "Cannot run this" if status == "unsupported" else status.capitalize()
        blocks.append(f"{what} ({', '.join(loaders)}): {reason}")
    return Section("Limits of this run", blocks, in_terminal=True)


def _overview(results: Results) -> Section:
    rows = [row for row in _main(results) if row.case.stage != "read"]
    pairs = [(name, storage) for name in LOADERS for storage in LOADERS[name].storages]
    known = {pair: at for at, pair in enumerate(pairs)}
    rows.sort(key=lambda row: (known.get(row.case[1:3], len(known)), row.case.stage, row.case.cache != "warm"))
    about = f"Load is decoding and augmenting; train adds {step_name(results)}."
    return Section("Images a second, at a glance", [about, tables.grid(rows, _column)])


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
        about = f"Wall time per image with {baseline_name(results)}, from the differences between its stages."
        yield Section("Where the time goes", [about, Table(["Part", "Microseconds per image"], lines)])
    if steps := _gains(results):
        table = Table(["Change", "Images/s", "To the row above"], [])
        for (name, row), (_, above) in zip(steps, [steps[0], *steps], strict=False):
            change = ""
            if row is not above:
                change = "tie" if ratio(row, above).is_tie else str(ratio(row, above))
            table.rows.append([name, tables.bar(row), change])
        yield Section("Where the gain comes from", ["Loading with a warm cache, one change at a time.", table])
    for stage, title in (("train", "Training"), ("load", "Loading"), ("read", "Reading bytes")):
        for cache in ("warm", "cold", "remote"):
            rows = [row for row in _main(results) if (row.case.stage, row.case.cache) == (stage, cache)]
            rows = [row for row in rows if row.case.loader != CEILING]
            if any(row.rate for row in rows) and (stage, cache) != ("load", "remote"):
                intro = (
                    [f"With {step_name(results)}. {_READING.format(baseline_name(results))}"]
                    if stage == "train"
                    else []
                )
                table = tables.ranking([*rows, *results.find(loader=CEILING, stage=stage)], results.baseline)
                state = "remote storage" if cache == "remote" else f"{cache} cache"
                yield Section(f"{title}, {state}", [*intro, table])
    pairs = (
        (results.baseline, FOLDER),
        ("webdataset", "webdataset"),
        ("dali", FOLDER),
        (OURS, results.options["formats"][0]),
    )
    found = [results.best(stage="load", cache="warm", loader=loader, storage=storage) for loader, storage in pairs]
    if first := [row for row in found if row]:
        about = "After imports. Every loader's time to its first batch is in the last table."
        yield Section("The first batches", [about, tables.timeline(first)])


def _gains(results: Results) -> list[tuple[str, Row]]:
    """Warm loading with one change at a time, so that each one's part stands apart."""
    format = results.options["formats"][0]
    steps = {
        f"{baseline_name(results)} on loose files": (results.baseline, FOLDER),
        "+ imgpack's loader": (OURS, FOLDER),
        f"+ packed as {format}": (UNINDEXED, format),
        "+ seek index": (OURS, format),
    }
    found = {name: results.best(stage="load", cache="warm", loader=a, storage=b) for name, (a, b) in steps.items()}
    return [(name, row) for name, row in found.items() if row] if all(found.values()) else []
