"""results.json: all that a run measured. Reports are drawn from it alone."""

import dataclasses
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from imgpack.bench.loaders import TORCHVISION
from imgpack.errors import ImgpackError
from imgpack.storage import LocalPlace

VERSION = 3
ROUNDS = 5  # the least that a verdict should rest on
METRICS = (
    *("rate", "first_batch_s", "waiting_share", "latency_median_ms", "latency_p99_ms"),
    *("cpu_cores", "peak_memory", "bytes_read", "gpu_use", "other_cores"),
)


class Case(NamedTuple):
    stage: str  # pack, read, decode, load, train, or paced: with a simulated step, to check the curve
    loader: str
    storage: str
    recipe: str
    cache: str  # warm, cold or remote
    workers: int  # per rank
    batch_size: int
    ranks: int = 1
    classes: int = 0  # how many are kept; 0 is all


@dataclasses.dataclass(eq=False)
class Row:
    case: Case
    groups: list[str]
    note: str = ""  # how it differs from the baseline
    status: str = "not run"  # or ok, failed, absent, unsupported, not cold
    reason: str = "The run ended before it."
    runs: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # one for each round

    def median(self, metric: str) -> Any:
        values = [run[metric] for run in self.runs if run[metric] is not None]
        return statistics.median(values) if values and self.status == "ok" else None

    @property
    def rate(self) -> float:
        return self.median("rate") or 0.0

    @property
    def range(self) -> tuple[float, float]:
        rates = [run["rate"] for run in self.runs]
        return min(rates), max(rates)


@dataclasses.dataclass
class Results:
    options: dict[str, Any]
    source: dict[str, Any]
    machine: dict[str, Any]
    sample: dict[str, Any]
    setup: dict[str, Any]  # what the options left open: size, model, device, cache, baseline, workers
    packs: dict[str, dict[str, Any]]
    rows: list[Row] = dataclasses.field(default_factory=list)
    complete: bool = False
    remedies: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # packs made with other options
    left_out: list[str] = dataclasses.field(default_factory=list)  # what did not fit the time, in words

    @property
    def baseline(self) -> str:
        """The loader that gains are measured against. Before version 3 it was always torchvision's."""
        return self.setup.get("baseline", TORCHVISION)

    def find(self, group: str | None = None, **wanted: Any) -> list[Row]:
        rows = [row for row in self.rows if group is None or group in row.groups]
        return [row for row in rows if all(getattr(row.case, name) == value for name, value in wanted.items())]

    def best(self, **wanted: Any) -> Row | None:
        """The fastest such row outside the studies."""
        rows = [row for row in self.find(**wanted) if row.rate and {"key", "main"} & {*row.groups}]
        return max(rows, key=lambda row: row.rate, default=None)

    def save(self, path: Path, verdict: dict[str, Any] | None = None) -> None:
        rows = [{**vars(row), "case": row.case._asdict(), "rate": row.median("rate")} for row in self.rows]
        content = {"kind": "imgpack bench", "version": VERSION, "verdict": verdict, **vars(self), "rows": rows}
        LocalPlace(str(path.parent)).write(path.name, json.dumps(content, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            content = json.loads(path.read_bytes())
            if content["kind"] == "imgpack bench" and content["version"] > VERSION:
                cause = f"these results have version {content['version']}, but this imgpack reads up to {VERSION}"
                raise ImgpackError(f"{path}: {cause}. Upgrade imgpack.")
            content = _from_version_1(content) if content["version"] == 1 else content
            rows = [_build(Row, {**row, "case": Case(**row["case"])}) for row in content["rows"]]
            return _build(cls, {**content, "rows": rows})
        except OSError as error:
            raise ImgpackError(f"{path}: {error.strerror}. Give a results.json that `imgpack bench` wrote.") from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise not_results(path) from error


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    for row in content["rows"]:
        row["runs"] = [run | {"other_cores": None} for run in row["runs"]]
    return content | {"setup": content["setup"] | {"amp": False}, "remedies": {}, "left_out": []}


def not_results(path: object) -> ImgpackError:
    return ImgpackError(f"{path}: damaged, or not written by `imgpack bench`. Run that again, with a new folder.")


def _build(kind: Any, content: dict[str, Any]) -> Any:
    return kind(**{field.name: content[field.name] for field in dataclasses.fields(kind)})
