"""The formats through imgpack's reader and their own: where they tie, and what does tell them apart."""

from collections.abc import Iterator

from imgpack.bench.loaders import OURS, OWN_READERS, PACKER
from imgpack.bench.ratios import ratio
from imgpack.bench.reporting.blocks import Section, Table
from imgpack.bench.results import ROUNDS, Results, Row
from imgpack.errors import counted

_READ_BY = {
    "webdataset": "tar, webdataset, DALI",
    "lmdb": "py-lmdb, Caffe, DALI",
    "hdf5": "h5py",
    "tfrecord": "TensorFlow, DALI",
    "beton": "FFCV",
    "parquet": "pyarrow, pandas, datasets",
}
_ABOUT = (
    "The rates are images a second, through imgpack and through the format's own reader. A blank was not measured. "
    "The size is relative to the loose files."
)
_OF_STANDINGS = ' "Faster" and "slower" compare a format with most of the others.'
_LIKE_SIZES = 1.05
_STATUSES = {"unsupported": "cannot run this", "absent": "not installed"}


def rows_by_format(results: Results, cache: str, stage: str = "load") -> dict[str, Row]:
    loader = PACKER if stage == "pack" else OURS
    rows = results.find(stage=stage, loader=loader, cache=cache)
    usual = (row for row in rows if {"key", "main", "remote"} & {*row.groups})
    return {row.case.storage: row for row in usual if row.rate and row.case.storage in results.packs}


def have_few_rounds(*rows: Row) -> bool:
    """The formats share a reader, so they differ by less than a round or two vary."""
    return any(len(row.runs) < ROUNDS for row in rows)


def standings(rows: dict[str, Row]) -> dict[str, str]:
    """Each is "faster" or "slower" than most of the others, or else a "tie". The fastest alone may just be lucky."""
    if have_few_rounds(*rows.values()):
        return dict.fromkeys(rows, "tie")

    def standing(row: Row) -> str:
        ratios = [ratio(row, other) for other in rows.values() if other is not row]
        if 2 * sum(each.low > 1 for each in ratios) > len(ratios):
            return "faster"
        return "slower" if 2 * sum(each.high < 1 for each in ratios) > len(ratios) else "tie"

    return {format: standing(row) for format, row in rows.items()}


def section(results: Results) -> Iterator[Section]:
    measures = {f"Loading, {cache}": rows_by_format(results, cache) for cache in ("warm", "cold", "remote")}
    measures["Packing"] = rows_by_format(results, "warm", "pack")
    measures = {title: rows for title, rows in measures.items() if rows}
    places = {title: standings(rows) for title, rows in measures.items()}
    table = Table(["Format", *measures, "Its own reader", "Size", "Also read by"], [])
    for format, pack in results.packs.items():
        if "error" in pack:
            table.rows.append([format, pack["error"]])
            continue
        cells = [_cell(rows.get(format), places[title].get(format)) for title, rows in measures.items()]
        cells.append(_own_reader(results, format))
        table.rows.append([format, *cells, f"{pack['bytes'] / results.sample['bytes']:.2f}x", _READ_BY[format]])
    differences = _differences(results, measures, places)
    are_all_tied = all(standing == "tie" for by_format in places.values() for standing in by_format.values())
    about = _ABOUT if are_all_tied else _ABOUT + _OF_STANDINGS
    yield Section("What tells the formats apart", [differences, table, about], in_terminal=True)


def _own_reader(results: Results, format: str) -> str:
    name = OWN_READERS[format]
    rows = [row for row in results.find(stage="load", loader=name, storage=format) if {"key", "main"} & {*row.groups}]
    if not rows:
        return ""
    row = max(rows, key=lambda row: row.case.cache == results.setup["cache"])
    if not row.rate:
        return f"{name}: {_STATUSES.get(row.status, row.status)}"
    rounds = f" ({counted(len(row.runs), 'round')})" if have_few_rounds(row) else ""
    return f"{name}: {row.rate:,.0f}{rounds}"


def _cell(row: Row | None, standing: str | None) -> str:
    if row is None:
        return ""
    return f"{row.rate:,.0f}" + ("" if standing == "tie" else f", {standing}")


def _differences(results: Results, measures: dict[str, dict[str, Row]], places: dict[str, dict[str, str]]) -> str:
    sentences = []
    for title, rows in measures.items():
        if len(rows) > 1:
            apart = [f"{format} is {standing}" for format, standing in places[title].items() if standing != "tie"]
            level = "too few rounds to tell" if have_few_rounds(*rows.values()) else "a tie"
            sentences.append(f"{title}: {', '.join(apart) or level}.")
    sizes = {format: pack["bytes"] for format, pack in results.packs.items() if "bytes" in pack}
    if len(sizes) > 1:
        least = min(sizes.values())
        larger = [f"{name} is {size / least - 1:.0%}" for name, size in sizes.items() if size > _LIKE_SIZES * least]
        sentences.append(f"Size: {', '.join(larger)} above the smallest." if larger else "Size: within 5%.")
    return " ".join(sentences) or "Only one format was measured."
