"""The commands that only show something: info, preview and doctor."""

import json
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

import imgpack
from imgpack.cli.common import given, open_options, reading_lines, say
from imgpack.cli.help import command
from imgpack.errors import counted, explained, listed
from imgpack.options import RECIPES, OpenOptions

_SHOWN = 12  # classes and rejections; the rest are counted
_GROUPS_SHOWN = 5  # of duplicates


@command(
    "info",
    examples={
        "Check how a folder and its labels are read, before packing.": "imgpack info images --labels train.csv",
        "Get the mean and standard deviation for normalising.": "imgpack info packed --stats",
    },
)
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the full result as JSON, with no list cut short.")
@click.option(
    "--stats",
    is_flag=True,
    help="Decode every image, and show each channel's mean and standard deviation. With native pixels, show "
    "each band's percentiles too.",
)
@click.option(
    "--near-duplicates/--no-near-duplicates",
    default=None,
    help="Decode every image to find copies that were re-saved or resized."
    "  [default: on, unless the data is large or remote]",
)
@open_options
def info_command(path: str, as_json: bool, stats: bool, near_duplicates: bool | None, **options: Any) -> None:
    """Show a dataset's format, size, classes and duplicates.

    PATH is a pack, an image folder, or any other source that `imgpack pack` reads.
    """
    from imgpack.readers.api import open_splits
    from imgpack.tools.info import describe

    found = describe(path, open_splits(path, OpenOptions(**given(options))), stats, near_duplicates)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    for name, part in found.get("splits", {"": found}).items():
        say(f"{path.rstrip('/')}/{name}".rstrip("/"))
        _show(part)
    _show_duplicates("Duplicates", found["duplicates"], " = ", "splits" in found)
    if near := found["near_duplicates"]:
        _show_duplicates("Near-copies", near, " ~ ", "splits" in found)
        if len(near["groups"]) > _GROUPS_SHOWN:
            _row("", f"and {len(near['groups']) - _GROUPS_SHOWN:,} more (--json lists all)")
        if near["not_decoded"]:
            _row("", f"{counted(near['not_decoded'], 'image')} could not be decoded; `pack --dry-run` says why")
    elif near_duplicates is None:
        _row("Near-copies", "not sought in large or remote data; --near-duplicates reads every image to find them")


def _show_duplicates(title: str, duplicates: dict[str, Any], sign: str, has_splits: bool) -> None:
    across = f", {duplicates['across_splits']:,} shared between splits" if has_splits else ""
    differing = duplicates["with_different_labels"]
    _row(title, f"{duplicates['copies']:,}{across}" + (f", {differing:,} under two labels" if differing else ""))
    for group in duplicates["groups"][:_GROUPS_SHOWN]:
        shown = group if len(group) <= 4 else [*group[:3], "...", group[-1]]  # the ends show that it spans splits
        _row("", sign.join(shown))


def _row(title: str, text: str) -> None:
    say(f"  {title:<11} {text}")


def _show(part: dict[str, Any]) -> None:
    pack = part.get("pack")
    shards = f", {counted(pack['shards'], 'shard')}, {decimal(pack['bytes'])} on disk" if pack else ""
    _row("Format", part["format"] + shards)
    for title, text in reading_lines(part["reading"]):
        _row(title, text)
    _row("Images", f"{part['count']:,}, {decimal(part['bytes'])}")
    if sizes := part["image_sizes"]:
        note = f" (of {sizes['measured']:,} images)" if sizes["measured"] < part["count"] else ""
        for side in ("width", "height"):
            _row(side.title(), "{min} to {max}, median {median}".format(**sizes[side]) + note)
    if masks := part.get("mask_values"):
        from imgpack.fields.mask_values import values_in_words

        note = f" (in {masks['measured']:,} images)" if masks["measured"] < part["count"] else ""
        _row("Mask values", values_in_words(masks["values"]) + note)
    if stats := part.get("stats"):
        note = f" (of {stats['measured']:,} images)" if stats["measured"] < part["count"] else ""
        if "percentiles" in stats:
            _show_bands(stats, note)
        for name in () if "percentiles" in stats else ("mean", "std"):
            _row(name.title(), ", ".join(f"{value:.4f}" for value in stats[name]) + note)
    seek = part["seek_index_bytes"]
    _row("Seek index", f"{decimal(seek)}, {seek / part['bytes']:.1%} of the images" if seek else "none")
    if (slow := part["slow_to_load"])["counts"]:
        from imgpack.images.slowness import slowness

        is_lossless = pack is not None and pack["options"].get("encode") == "lossless"
        share, *remedies = slowness(slow["counts"], part["count"], is_lossless)
        _row("Slow", share + (", going by a sample" if slow["is_estimate"] else ""))
        for remedy in remedies:
            _row("", remedy)
    if pack:
        counts = [f"{pack[name]:,} {name}" for name in ("rejected", "skipped", "rewritten") if pack[name]]
        if counts:
            _row("When packed", ", ".join(counts))
    if part["skipped"]:
        _row("Skipped", ", ".join(f"{kind} ({count:,})" for kind, count in part["skipped"].items()))
    has_tables = any(kind.startswith((".csv ", ".tsv ")) for kind in part["skipped"])
    if has_tables and part["labels"] == "none" and "table" not in part["reading"] and "fields" not in part:
        _row("", "If one of those tables has the labels, name it with --labels.")
    if part["rejected"]:
        count = len(part["rejected"])
        _row("Rejected", f"{count:,} (--json lists all)" if count > _SHOWN else str(count))
        for rejection in part["rejected"][:_SHOWN]:
            _row("", "{key}: {cause}".format(**rejection))
    if objects := part.get("objects"):
        _show_objects(objects, part["classes"])
    elif masks and part["labels"] == "none" and part["classes"]:
        names = (f"{number}={name}" for number, name in enumerate(part["classes"]))
        _row("Classes", f"{len(part['classes']):,}: {listed(names, _SHOWN)}")
    if not (counts := part["class_counts"]):
        return
    _row("Classes", f"{len(counts):,}, with {min(counts):,} to {max(counts):,} images each")
    for number, count in enumerate(counts[:_SHOWN]):
        _row("", f"{number:>3} {count:>9,}  {part['classes'][number]}")
    if len(counts) > _SHOWN:
        _row("", f"    and {len(counts) - _SHOWN:,} more (--json lists all)")


def _show_bands(stats: dict[str, Any], note: str) -> None:
    """In the files' own units. Values that mean no data are only counted."""
    columns = {"mean": stats["mean"], "std": stats["std"]}
    extremes = {"0": "min", "100": "max"}
    columns |= {extremes.get(rank, f"{rank}%"): value for rank, value in stats["percentiles"].items()}
    _row("Band", "".join(f"{title:>10}" for title in [*columns, "no data"]) + note)
    for place, (band, missing) in enumerate(zip(stats["bands"], stats["no_data"], strict=True)):
        cells = ("-" if values[place] is None else f"{values[place]:.6g}" for values in columns.values())
        _row(str(band), "".join(f" {cell:>9}" for cell in [*cells, f"{missing:,}"]))


def _show_objects(objects: dict[str, Any], classes: list[str]) -> None:
    counts = objects["class_counts"]
    without = counted(objects["images_with_none"], "image")
    _row("Objects", f"{objects['count']:,}, up to {objects['most_in_an_image']:,} in an image; {without} with none")
    _row("Classes", f"{len(counts):,}, of which {counts.count(0):,} have no objects")
    commonest = sorted((number for number, count in enumerate(counts) if count), key=lambda number: -counts[number])
    for number in commonest[:_SHOWN]:
        images = counted(objects["class_images"][number], "image")
        _row("", f"{number:>3} {counts[number]:>9,}  {classes[number]}, in {images}")
    if len(commonest) > _SHOWN:
        _row("", f"    and {len(commonest) - _SHOWN:,} rarer (--json lists all)")


@command(
    "preview",
    examples={
        "Draw some samples into grid.png.": "imgpack preview packed",
        "See heavy augmentation on one class.": "imgpack preview packed --recipe heavy --class cat -o cats.png",
    },
)
@click.argument("path")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    default="grid.png",
    show_default=True,
    help="Write the grid to this .png, .jpg or .webp file.",
)
@click.option(
    "--recipe",
    type=click.Choice(RECIPES),
    help="Augment the images with this preset.  [default: few, or the preset that suits the data's boxes or masks]",
)
@click.option(
    "--size",
    type=click.IntRange(1, 2048),
    metavar="N",
    default=224,
    show_default=True,
    help="Make each image N pixels wide and high.",
)
@click.option(
    "--count", type=click.IntRange(1, 256), metavar="N", default=24, show_default=True, help="Draw up to N samples."
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="Seed the choice of samples and their augmentation with this number.",
)
@click.option(
    "--class",
    "of_classes",
    metavar="NAME",
    multiple=True,
    help="Draw only samples of this class. You can repeat this option.",
)
@click.option(
    "--key",
    "keys",
    metavar="KEY",
    multiple=True,
    help="Draw only the sample with this key, such as cat/1.jpg, or those that match a pattern such as "
    "'cat/*'. You can repeat this option.",
)
@click.option(
    "--backend",
    type=click.Choice(["cpu", "dali"]),
    default="cpu",
    show_default=True,
    help="Decode and augment with this back end.",
)
@open_options
def preview_command(path: str, output: Path, recipe: str | None, size: int, **options: Any) -> None:
    """Draw a grid of augmented samples, as the model gets them.

    The grid shows each sample's label, and any boxes, masks, keypoints and captions. PATH is a pack, an image
    folder, or any other source that `imgpack pack` reads. If it has splits, the first one is drawn.
    """
    from imgpack.readers.api import first_split
    from imgpack.storage import is_inside
    from imgpack.tools.preview import in_tiles_if_huge, narrowed, preview, recipe_for

    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise click.UsageError("The output's name must end in .png, .jpg or .webp.")
    if is_inside(output, path):
        raise imgpack.ImgpackError(f"{output}: this would become part of the data in {path}. Choose another with -o.")
    drawing = {name: options.pop(name) for name in ("count", "seed", "backend")}
    classes = options.pop("of_classes")
    keys = options.pop("keys")
    dataset = narrowed(first_split(path, OpenOptions(**given(options))), classes, keys)
    dataset = in_tiles_if_huge(dataset, size)
    grid = preview(dataset, recipe_for(dataset, recipe, size), **drawing)
    with explained(output, "Check its folder's space and permissions, or choose another with -o."):
        grid.save(output)
    say(f"Wrote {output}")


@command("doctor", examples={"Check a new installation, or compile the kernels in a Docker image.": "imgpack doctor"})
def doctor_command() -> None:
    """Check the installation, and compile every kernel.

    This lists the decoders, back ends and devices in use, and checks each one. Kernels are otherwise compiled when
    they are first used. The exit status is 1 if a check fails.
    """
    from imgpack.tools.doctor import findings

    failed = []
    for finding in findings():
        say(f"{finding.subject:<16}{finding.text}")
        if finding.failed:
            failed.append(finding.subject)
    if failed:
        raise click.ClickException(f"Wrong pixels or an error from: {', '.join(failed)}. Use a path that passed.")
