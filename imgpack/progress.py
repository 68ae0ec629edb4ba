"""The progress bar of the commands that go through every image."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich import progress
from rich.console import Console


def images_per_second(rate: float) -> str:
    """Very large images, such as slides, may take more than a second each."""
    return f"{rate:,.0f} images/s" if rate >= 10 else f"{rate:.2f} images/s"


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> str:
        return images_per_second(task.speed or 0)


@contextlib.contextmanager
def progress_bar(
    action: str, total: int | None, shown: bool | None, counts_images: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. By default it is shown on a terminal only."""
    rate = [_Rate()] if counts_images else []
    columns: tuple[Any, ...] = (
        action,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        *rate,
        progress.TimeRemainingColumn(),
    )
    hidden = not (sys.stderr.isatty() if shown is None else shown)
    with progress.Progress(*columns, console=Console(stderr=True), disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(action, total=total)
        if hidden:
            yield lambda count: None
        else:
            yield lambda count: bar.advance(task, count)
