"""Write docs/commands.md from the commands' own help. Run it after changing a command or an option."""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from imgpack.cli import COMMANDS
from imgpack.cli.common import open_options
from imgpack.cli.help import CommandWithExamples, by_heading

PAGE = Path(__file__).parents[2] / "docs/commands.md"
READING_OPTIONS = click.command()(open_options(lambda: None)).params
OPENING = """<!-- Do not edit: scripts/support/write_commands_page.py writes this from the help in imgpack/cli. -->

# Commands

`imgpack COMMAND --help` prints the same text as this page.
The exit status is 0 on success, 1 on failure and 2 on wrong usage."""
READING = """## Reading options

These options say how to read a source, and are the same as the keywords of `imgpack.open`. A *field* is anything that a
sample has besides its image and label, such as a mask or a caption. *Another tool's files* are shards or databases
that imgpack did not write, and there a *column* may also be a feature or a file extension."""


def page() -> str:
    """Made from the parser's attributes, since click's own layout depends on the terminal and on its version."""
    rows = [f"| [`{command.name}`](#imgpack-{command.name}) | {_paragraphs(command)[0]} |" for command in COMMANDS]
    blocks = [OPENING, "\n".join(["| Command | Purpose |", "|---|---|", *rows])]
    for command in COMMANDS:
        blocks += _section(command)
    return "\n\n".join([*blocks, READING, *_tables(READING_OPTIONS)]) + "\n"


def _paragraphs(command: CommandWithExamples) -> list[str]:
    return [" ".join(text.split()) for text in inspect.cleandoc(command.help or "").split("\n\n")]


def _section(command: CommandWithExamples) -> Iterator[str]:
    arguments = [each.metavar or each.name.upper() for each in command.params if isinstance(each, click.Argument)]
    yield f"## imgpack {command.name}"
    yield f"`{' '.join(['imgpack', command.name, '[OPTIONS]', *arguments])}`"
    yield from map(_markdown, _paragraphs(command))
    yield "\n".join(["```sh", *(f"# {purpose}\n{line}" for purpose, line in command.examples.items()), "```"])
    shared = {option.name for option in READING_OPTIONS}
    if shared <= {each.name for each in command.params}:
        yield from _tables(each for each in command.params if each.name not in shared)
        yield "It also takes the [reading options](#reading-options)."
    else:
        yield from _tables(command.params)


def _tables(parameters: Iterable[click.Parameter]) -> Iterator[str]:
    for heading, options in by_heading(parameters).items():
        yield f"### {heading}"
        yield "\n".join(["| Option | Meaning | Default |", "|---|---|---|", *map(_row, options)])


def _row(option: click.Option) -> str:
    meaning, _, default = (option.help or "").partition("  [default: ")
    default = str(option.default) if option.show_default else default.removesuffix("]")
    usage = ", ".join(f"`{flag}`" for flag in [*option.opts, *option.secondary_opts])
    if isinstance(option.type, click.Choice):
        *others, last = (f"`{choice}`" for choice in option.type.choices)
        usage += f" {', '.join(others)} or {last}"
    elif option.metavar:
        usage = f"{usage[:-1]} {option.metavar}`"
    if isinstance(option.type, click.IntRange) and option.type.max and option.metavar == "N":
        meaning += f" N is from {option.type.min} to {option.type.max}."
    cells = (usage, _markdown(meaning), _markdown(default))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _markdown(text: str) -> str:
    """With flags and quoted values as code."""
    return re.sub(r"(?<!\S)(--[a-z-]+|'[^' ]*')", r"`\1`", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
