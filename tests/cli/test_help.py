"""Each command's help, and the page that is made from it."""

import runpy
import shlex

import click
import pytest

from imgpack.cli import COMMANDS, main
from tests.support import ROOT, cli

each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@each_command
def test_help_ends_with_examples_that_parse(command):
    assert command.examples
    text = cli(command.name, "--help")
    for line in command.examples.values():
        program, name, *arguments = shlex.split(line)
        assert (program, name) == ("imgpack", command.name)
        command.make_context(name, arguments)  # parses, and runs nothing
        assert f"\n  {line}\n" in text
    assert text.rstrip().endswith(line)


@each_command
def test_help_lists_every_option_once_with_a_sentence(command):
    lines = cli(command.name, "--help").splitlines()
    listed = [line.split()[0].rstrip(",") for line in lines if line.startswith("  -")]
    for option in command.params:
        if isinstance(option, click.Option):
            assert listed.count(option.opts[0]) == 1
            sentence = option.help.partition("  [default: ")[0]
            assert sentence[0].isupper() and sentence.endswith("."), option.name


def test_no_summary_is_cut_short_in_80_columns():
    text = main.get_help(click.Context(main, terminal_width=78))
    assert "..." not in text.partition("Commands:")[2]


def test_the_commands_page_is_up_to_date():
    script = "scripts/support/write_commands_page.py"
    expected = runpy.run_path(str(ROOT / script))["page"]()
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == expected, f"Run `python {script}`."
