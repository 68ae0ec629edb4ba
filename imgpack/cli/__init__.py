"""The command line: parse, call the library, print. Each command imports what it needs when it runs."""

import contextlib
import signal
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import click

import imgpack
from imgpack.cli import bench, edit, pack, show, upkeep
from imgpack.cli.common import say
from imgpack.errors import ImgpackError, ImgpackWarning, OptionError, printable

COMMANDS = (
    *(pack.pack_command, show.info_command, upkeep.verify_command, upkeep.unpack_command, upkeep.index_command),
    *(edit.edit_command, show.preview_command, show.doctor_command, bench.bench_command, bench.report_command),
)
_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order above, not sorted

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), _second_interrupt_kills():
            show_other = warnings.showwarning
            shown: set[str] = set()  # Python repeats a warning that comes from two places, such as two threads

            def show_ours(message: Any, category: type[Warning], *rest: Any) -> None:
                if not issubclass(category, ImgpackWarning):
                    show_other(message, category, *rest)
                elif str(message) not in shown:
                    shown.add(str(message))
                    say(f"Warning: {message}", err=True)

            warnings.showwarning = show_ours  # type: ignore[assignment]
            try:
                return super().invoke(ctx)
            except OptionError as error:
                raise click.UsageError(printable(error)) from error
            except BrokenPipeError:
                raise
            except (ImgpackError, OSError) as error:
                raise click.ClickException(printable(error)) from error
            except MemoryError as error:
                raise click.ClickException("Out of memory. Allow more, or lower --workers or --max-pixels.") from error


@contextlib.contextmanager
def _second_interrupt_kills() -> Iterator[None]:
    """Tidying up after Ctrl-C may wait on a slow disk or server. Every command is safe to kill."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        raise KeyboardInterrupt

    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if is_ours and signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@click.group(cls=_Commands, commands=COMMANDS, context_settings=_HELP)
@click.version_option(imgpack.__version__)
def main() -> None:
    """Pack image folders into training formats, load them fast, and measure which format and loader are fastest.

    Run `imgpack COMMAND --help` for a command's options and examples.
    """
