from pathlib import Path
from typing import Any

import click

import imgpack
from imgpack.cli.common import given, open_options, say


@click.command("preview")
@click.argument("path")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="grid.png", show_default=True)
@click.option(
    "--recipe", type=click.Choice(["few", "extensive", "heavy", "evaluation"]), default="few", show_default=True
)
@click.option("--size", type=click.IntRange(1, 2048), default=224, show_default=True)
@click.option("--count", type=click.IntRange(1, 256), default=24, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--backend", type=click.Choice(["cpu", "dali"]), default="cpu", show_default=True)
@open_options
def command(
    path: str, output: Path, recipe: str, size: int, count: int, seed: int, backend: str, **options: Any
) -> None:
    """Draw a labelled grid of what the model will get."""
    from imgpack.augment.presets import named
    from imgpack.tools.preview import preview

    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise click.UsageError("The output's name must end in .png, .jpg or .webp.")
    if output.resolve().is_relative_to(Path(path).resolve()):
        raise imgpack.ImgpackError(
            f"{output}: this would become part of the data in {path}. Choose another place with -o."
        )
    grid = preview(imgpack.open(path, **given(options)), named(recipe, size, dtype="uint8"), count, seed, backend)
    grid.save(output)
    say(f"Wrote {output}")
