"""Accounts for every file of a run: progress, the limit on rejections, and the summary."""

import contextlib
import csv
import dataclasses
import io
import sys
from collections.abc import Callable, Iterator, Sequence

from rich import progress
from rich.console import Console

from imgpack.dataset.index import key_text
from imgpack.dataset.source import Rejection
from imgpack.errors import ImgpackError
from imgpack.options import PackOptions

_TOLERATED, _TOLERATED_SHARE = 10, 0.01


@dataclasses.dataclass(frozen=True)
class PackSummary:
    """What `imgpack.pack` returns. When the source has splits, these are totals and `splits` has each one's."""

    path: str
    format: str
    count: int  # samples packed
    classes: list[str]
    size: int  # bytes on disk; in a dry run, the bytes of images and seek index to expect
    rejected: list[Rejection]  # (key, cause)
    skipped: dict[str, int]  # files that are no images, by kind
    rewritten: int
    unusual: int  # images that other tools' readers would show differently, or not at all
    seconds: float  # of the whole call, also in each split's summary
    splits: dict[str, "PackSummary"] = dataclasses.field(default_factory=dict)
    earlier: int = 0  # samples that the pack held before an append
    resumed: int = 0  # finished shards that were kept from an interrupted run
    waiting_for: list[int] = dataclasses.field(default_factory=list)  # with `part`: the parts that are not in yet


def check_rejections(source: str, rejected: Sequence[Rejection], found: int, options: PackOptions, known: int) -> None:
    """Stop the run once `rejected`, of `found` files in all, is more than the options tolerate.

    `known` is how many an earlier run left out of the pack that is being appended to.
    """
    if options.on_error == "skip" or options.dry_run:
        return
    if len(rejected) > (0 if options.on_error == "fail" else known + max(_TOLERATED, _TOLERATED_SHARE * found)):
        raise ImgpackError(
            f"{source}: at least {len(rejected)} of {found} files cannot be packed ({name_some(rejected)}). "
            "List them all with --dry-run, then mend them, or leave them out with --on-error skip."
        )


def name_some(rejected: Sequence[Rejection]) -> str:
    return "; ".join(f"{key}: {cause}" for key, cause in rejected[:3]) + ("; ..." if len(rejected) > 3 else "")


def rejected_csv(rejected: Sequence[Rejection]) -> bytes:
    def as_text(cell: str) -> str:  # a spreadsheet would run a cell that opens like a formula
        return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    out = io.StringIO()
    rows = ([as_text(key_text(cell)) for cell in rejection] for rejection in sorted(rejected))
    csv.writer(out, lineterminator="\n").writerows([("key", "cause"), *rows])
    return out.getvalue().encode()


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> str:
        return f"{task.speed or 0:,.0f} images/s"


@contextlib.contextmanager
def progress_bar(action: str, total: int, shown: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. By default it is shown on a terminal only."""
    columns = (action, progress.BarColumn(), progress.MofNCompleteColumn(), _Rate(), progress.TimeRemainingColumn())
    hidden = not (sys.stderr.isatty() if shown is None else shown)
    with progress.Progress(*columns, console=Console(stderr=True), disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(action, total=total)
        yield (lambda count: None) if hidden else lambda count: bar.advance(task, count)
