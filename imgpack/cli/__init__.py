"""The command line: parse, call the library, print. Each command imports what it needs when it runs."""

import importlib
import warnings
from typing import Any

import click

import imgpack
from imgpack.cli.common import say
from imgpack.errors import ImgpackError, ImgpackWarning, OptionError, printable

# Each is the `command` of the module with its name.
COMMANDS = ("pack", "info", "verify", "unpack", "index", "preview", "doctor", "bench", "report")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"imgpack.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            show_other = warnings.showwarning

            def show(message: Any, category: type[Warning], *rest: Any) -> None:
                if issubclass(category, ImgpackWarning):
                    say(f"Warning: {message}", err=True)
                else:
                    show_other(message, category, *rest)

            warnings.showwarning = show  # type: ignore[assignment]
            try:
                return super().invoke(ctx)
            except OptionError as error:
                raise click.UsageError(printable(error)) from error
            except BrokenPipeError:
                raise
            except (ImgpackError, OSError) as error:
                raise click.ClickException(printable(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(imgpack.__version__)
def main() -> None:
    """Pack image folders into training formats, load them fast, and measure which one pays."""
