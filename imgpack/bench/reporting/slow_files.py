"""Which of the user's files load slowly, and what the remedies gained."""

from collections.abc import Iterator

from imgpack.bench.loaders import OURS
from imgpack.bench.ratios import ratio
from imgpack.bench.results import Results
from imgpack.options import as_flags

_PRICES = {"lossless": "keeps every pixel", "jpeg": "loses a little", "short-side": "drops the finest detail"}


def findings(results: Results) -> Iterator[str]:
    format = results.options["formats"][0]
    plain = results.best(stage="load", loader=OURS, storage=format, cache=results.setup["cache"])
    for name, remedy in results.remedies.items():
        kinds = (f"{count / results.sample['distinct']:.0%} are {kind}" for kind, count in remedy["kinds"].items())
        said = f"Some images load slowly: {', '.join(kinds)}."
        flags = " ".join(as_flags(remedy["options"]))
        row = next((row for row in results.find("remedy", storage=name) if row.rate), None)
        if not (row and plain):
            yield f"{said} Packing with {flags} may help, but was not measured. {remedy.get('error', '')}".strip()
        elif (speed := ratio(row, plain)).low <= 1:
            yield f"{said} Packing with {flags} does not measurably help: {speed}."
        else:
            size = f"{remedy['bytes'] / results.packs[format]['bytes']:.2f}x the size"
            yield f"{said} Packing with {flags} {_PRICES[name]}, and loads at {speed} the rate, for {size}."
