"""The commands that only show something: info, preview and doctor."""

import json
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

import imgpack
from imgpack.cli.common import given, open_options, reading_lines, say
from imgpack.errors import counted, explained
from imgpack.options import RECIPES, OpenOptions

_SHOWN = 12  # classes and rejections; the rest are counted
_GROUPS_SHOWN = 5  # of duplicates


@click.command("info")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print everything, for programs.")
@click.option("--stats", is_flag=True, help="Decode every image, for each channel's or band's statistics.")
@click.option(
    "--near-duplicates/--no-near-duplicates",
    default=None,
    help="Decode every image, to find re-saved and resized copies.  [default: unless the data is large or remote]",
)
@open_options
def info_command(path: str, as_json: bool, stats: bool, near_duplicates: bool | None, **options: Any) -> None:
    """Show format, counts, sizes, class balance and duplicates."""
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
    if pack and (counts := [f"{pack[name]:,} {name}" for name in ("rejected", "skipped", "rewritten") if pack[name]]):
        _row("When packed", ", ".join(counts))
    if part["skipped"]:
        _row("Skipped", ", ".join(f"{kind} ({count:,})" for kind, count in part["skipped"].items()))
    if part["rejected"]:
        count = len(part["rejected"])
        _row("Rejected", f"{count:,} (--json lists all)" if count > _SHOWN else str(count))
        for rejection in part["rejected"][:_SHOWN]:
            _row("", "{key}: {cause}".format(**rejection))
    if objects := part.get("objects"):
        _show_objects(objects, part["classes"])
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
    columns |= {{"0": "min", "100": "max"}.get(rank, f"{rank}%"): x for rank, x in stats["percentiles"].items()}
    _row("Band", "".join(f"{title:>10}" for title in [*columns, "no data"]) + note)
    for band, missing in enumerate(stats["no_data"]):
        cells = ("-" if values[band] is None else f"{values[band]:.6g}" for values in columns.values())
        _row(str(band), "".join(f" {cell:>9}" for cell in [*cells, f"{missing:,}"]))


def _show_objects(objects: dict[str, Any], classes: list[str]) -> None:
    counts, without = objects["class_counts"], counted(objects["images_with_none"], "image")
    _row("Objects", f"{objects['count']:,}, up to {objects['most_in_an_image']:,} in an image; {without} with none")
    _row("Classes", f"{len(counts):,}, of which {counts.count(0):,} have no objects")
    commonest = sorted((number for number, count in enumerate(counts) if count), key=lambda number: -counts[number])
    for number in commonest[:_SHOWN]:
        images = counted(objects["class_images"][number], "image")
        _row("", f"{number:>3} {counts[number]:>9,}  {classes[number]}, in {images}")
    if len(commonest) > _SHOWN:
        _row("", f"    and {len(commonest) - _SHOWN:,} rarer (--json lists all)")


@click.command("preview")
@click.argument("path")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="grid.png", show_default=True)
@click.option("--recipe", type=click.Choice(RECIPES), help="[default: few, or what suits the fields]")
@click.option("--size", type=click.IntRange(1, 2048), default=224, show_default=True)
@click.option("--count", type=click.IntRange(1, 256), default=24, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--class", "of_classes", metavar="NAME", multiple=True, help="Only this class. May be repeated.")
@click.option(
    "--key", "keys", metavar="KEY", multiple=True, help="Only this key, or those like 'a/*'. May be repeated."
)
@click.option("--backend", type=click.Choice(["cpu", "dali"]), default="cpu", show_default=True)
@open_options
def preview_command(path: str, output: Path, recipe: str | None, size: int, **options: Any) -> None:
    """Draw a labelled grid of what the model will get; of the first split, if there are several."""
    from imgpack.readers.api import first_split
    from imgpack.storage import is_inside
    from imgpack.tools.preview import in_tiles_if_huge, narrowed, preview, recipe_for

    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise click.UsageError("The output's name must end in .png, .jpg or .webp.")
    if is_inside(output, path):
        raise imgpack.ImgpackError(f"{output}: this would become part of the data in {path}. Choose another with -o.")
    drawing = {name: options.pop(name) for name in ("count", "seed", "backend")}
    classes, keys = options.pop("of_classes"), options.pop("keys")
    dataset = narrowed(first_split(path, OpenOptions(**given(options))), classes, keys)
    dataset = in_tiles_if_huge(dataset, size)
    grid = preview(dataset, recipe_for(dataset, recipe, size), **drawing)
    with explained(output, "Check its folder's space and permissions, or choose another with -o."):
        grid.save(output)
    say(f"Wrote {output}")


@click.command("doctor")
def doctor_command() -> None:
    """Compile every kernel; show the decoders, back ends and devices in use, and check each."""
    from imgpack.tools.doctor import findings

    failed = []
    for finding in findings():
        say(f"{finding.subject:<16}{finding.text}")
        if finding.failed:
            failed.append(finding.subject)
    if failed:
        raise click.ClickException(f"Wrong pixels or an error from: {', '.join(failed)}. Use a path that passed.")
