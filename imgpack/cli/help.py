"""A `--help` that has its options under headings, and ends with examples."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

NO_HEADING = "Options"


class Option(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


def under(heading: str) -> Callable[..., Any]:
    """A `click.option` whose options are listed under this heading."""
    return functools.partial(click.option, cls=Option, heading=heading)


def by_heading(parameters: Iterable[click.Parameter]) -> dict[str, list[click.Option]]:
    """The options among them. Headings come in the order of their first options."""
    groups: dict[str, list[click.Option]] = {}
    for parameter in parameters:
        if isinstance(parameter, click.Option):
            heading = parameter.heading if isinstance(parameter, Option) else NO_HEADING
            groups.setdefault(heading, []).append(parameter)
    return groups


class CommandWithExamples(click.Command):
    def __init__(self, *arguments: Any, examples: Mapping[str, str], **settings: Any) -> None:
        """`examples` maps what each example does to its command line."""
        super().__init__(*arguments, **settings)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in by_heading(self.get_params(ctx)).items():
            with formatter.section(heading):
                formatter.write_dl([row for option in options if (row := option.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for purpose, line in self.examples.items():
                formatter.write(f"  # {purpose}\n  {line}\n")  # never wrapped, so that it can be pasted


def command(name: str, examples: Mapping[str, str]) -> Callable[[Callable[..., None]], CommandWithExamples]:
    return click.command(name, cls=CommandWithExamples, examples=examples)
