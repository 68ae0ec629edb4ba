import click

from imgpack.cli.common import say


@click.command("doctor")
def command() -> None:
    """Show the decoders, back ends and devices in use, and check each."""
    from imgpack.tools.doctor import findings

    failed = []
    for finding in findings():
        say(f"{finding.subject:<16}{finding.text}")
        failed += [finding.subject] * finding.failed
    if failed:
        raise click.ClickException(f"Wrong pixels or an error from: {', '.join(failed)}. Use a path that passed.")
