"""`imgpack.bench.run` and `imgpack.bench.report`."""

import dataclasses
import importlib.util
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from imgpack.bench.options import BenchOptions
from imgpack.bench.reporting import document, page, text
from imgpack.bench.reporting.verdict import judge
from imgpack.bench.results import Case, Results, not_results
from imgpack.dataset import Dataset
from imgpack.errors import ImgpackError, OptionError, explained, missing_extra
from imgpack.options import FIELD_NAMES, OpenOptions, PathLike
from imgpack.readers.api import open_splits
from imgpack.storage import without_credentials


def _require(*modules: str) -> None:
    """Checks that the modules are installed. Only the measuring process imports them."""
    if absent := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise missing_extra("bench", f"The comparison needs {absent[0]}")


def run(source: PathLike | Dataset, output: PathLike, **options: Any) -> dict[str, Any]:
    """Compare formats and loaders on a sample of `source`, write the report into `output`, and return results.json.

    The options are those of `imgpack bench`, with underscores; its `--help` lists them.
    """
    run_cases(source, output, lambda case: True, **options)
    return json.loads(Path(output, "results.json").expanduser().read_bytes())


def run_cases(source: PathLike | Dataset, output: PathLike, wanted: Callable[[Case], bool], **options: Any) -> Results:
    """`run`, with only some of its cases. The project's published figures are made with this."""
    started = time.monotonic()
    names = {field.name for field in dataclasses.fields(OpenOptions)}
    opening = {name: options.pop(name) for name in list(options) if name in names}
    settled = BenchOptions(**options)
    folder = Path(output).expanduser()
    _require("torch", "torchvision", "psutil", "matplotlib")
    from imgpack.bench.measuring.session import measure

    splits = open_splits(source, OpenOptions(**opening))
    split, view = next(iter(splits.items()))  # train, if there are several
    view.check_is_rgb("the comparison")
    if len(view) == 0:
        raise ImgpackError(f"{view.path}: there are no images to measure. Check the source and its labels.")
    name = view.path if isinstance(source, Dataset) else os.fspath(source)
    described = {
        "name": without_credentials(name),
        "split": f"/{split}" if split else "",
        "format": view.source.format,
        "options": _printable_options(opening),
        "count": len(view),
        "bytes": int(view.values("size").sum()),
        "classes": len(view.classes),
        "first_classes": view.classes[:5],
        "fingerprint": view.fingerprint(),
    }
    results = measure(view, described, folder, settled.suited_to(view, options), wanted, started)
    results.save(folder / "results.json", dataclasses.asdict(judge(results)))
    report([folder / "results.json"], folder)
    return results


def _printable_options(opening: dict[str, Any]) -> dict[str, Any]:
    """The options for the commands that the report prints, so that those read the source as this run did."""
    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in opening.items()}
    given = {name: value for name, value in plain.items() if value is not False and name != "verify"}
    options = OpenOptions(**opening)
    of_fields = {"annotations": options.annotation_paths, **{name: options.named(name) for name in FIELD_NAMES}}
    if isinstance(options.class_map, Mapping):
        given["class_map"] = ",".join(f"{key}={target}" for key, target in options.class_map.items())
    printed = {name: value for name, value in given.items() if isinstance(value, str | int | float)}
    return {name: value for name, value in of_fields.items() if value} | printed


def read_documents(paths: Sequence[PathLike]) -> tuple[dict[str, Results], document.Document]:
    """The runs, by the letter that the report gives each, and the report."""
    if not 0 < len(paths) <= 26:
        raise OptionError(f"Got {len(paths)} results; expected 1 to 26.")
    files = [Path(path, "results.json") if Path(path).is_dir() else Path(path) for path in paths]
    runs = {}
    documents = []
    for number, file in enumerate(files):
        runs[chr(ord("A") + number)] = results = Results.load(file)
        try:
            documents.append(document.of_run(results))
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise not_results(file) from error
    return runs, documents[0] if len(runs) == 1 else document.side_by_side(runs)


def report(results: PathLike | Sequence[PathLike], output: PathLike) -> None:
    """Draw report.html, report.md and results.csv from one results.json, or from several side by side."""
    _require("matplotlib")
    runs, drawn = read_documents([results] if isinstance(results, str | os.PathLike) else results)
    files = {"report.html": page.html(drawn), "report.md": text.markdown(drawn), "results.csv": text.csv(runs)}
    folder = Path(output).expanduser()
    with explained(folder, "Give -o a folder that you can write to."):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8")
