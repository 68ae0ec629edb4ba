"""Tables with a row for each box or caption, or with lists of them in a row for each image."""

import dataclasses
import os

from imgpack.dataset import View
from imgpack.errors import ImgpackError, counted
from imgpack.options import OpenOptions
from imgpack.readers.annotations.box_records import layout_of, read_records
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.annotations.inner import as_records
from imgpack.readers.labels.columns import CAPTION_NAMES
from imgpack.readers.labels.numbers import extra_values
from imgpack.readers.labels.pairing import Paired, pair_up
from imgpack.readers.labels.table import plain, quoted


def _rows_by_image(
    path: str, gallery: Gallery, parts: list[str], options: OpenOptions
) -> tuple[Paired, dict[int, list[int]]]:
    whole = {part: View(gallery.views[part].source) for part in parts}
    paired, rows = pair_up(whole, dataclasses.replace(options, labels=path)), dict[int, list[int]]()
    gallery.strays += paired.stray
    for part, by_key in paired.rows.items():
        rows |= {image: by_key[key] for image in gallery.numbers[part] if (key := gallery.keys[image]) in by_key}
    return paired, rows


def read_box_table(path: str, gallery: Gallery, parts: list[str], options: OpenOptions) -> Drawings:
    """An image with no row has no objects."""
    paired, rows = _rows_by_image(path, gallery, parts, options)
    table = paired.table
    columns = {name: extra_values(table, name, options.decimal) for name in table.columns if name != paired.ids}
    images = [image for part in parts for image in gallery.numbers[part] if image in gallery.wanted]
    records: dict[int, list] = {}
    for image in images:
        own = [{name: cells[row] for name, cells in columns.items()} for row in rows.get(image, ())]
        records[image] = [x for row in own for x in as_records(row["objects"])] if "objects" in columns else own
    names = list(dict.fromkeys(name for own in records.values() for record in own for name in record))
    layout = layout_of(names or list(columns), path, options.box_format)
    without = sum(image not in rows for image in images)
    backgrounds = f"; {counted(without, 'image')} with no row, and so no objects" if without else ""
    gallery.note(f"boxes as {layout.form} in {quoted(layout.box)} of {paired.file}{backgrounds}", images)
    return read_records(records, layout, Drawings(os.path.basename(path)), gallery)


def read_caption_table(
    path: str, name: str, gallery: Gallery, parts: list[str], options: OpenOptions
) -> dict[int, list]:
    """From the column that is called as the field is, or as captions are, or else from the only one."""
    paired, rows = _rows_by_image(path, gallery, parts, options)
    others = [column for column in paired.table.columns if column != paired.ids]
    likely = [x for x in others if plain(x) == plain(name)] or [
        x for x in others if plain(x).removesuffix("s") in CAPTION_NAMES
    ]
    if len(likely or others) != 1:
        cause = f"the captions could be in any of {quoted(likely or others)}" if others else "it has only ids"
        raise ImgpackError(f"{path}: {cause}. Name their column: --captions COLUMN={path}")
    (column,) = likely or others
    cells = paired.table.columns[column].cells()
    gallery.note(f"captions in {column!r} of {paired.file}", list(rows))
    if unread := [other for other in others if other != column] if not options.labels else []:
        gallery.left_out[f"the columns {quoted(unread)} of {paired.file}, unless they are read too (--labels)"] = None
    return {image: [cells[row] for row in own] for image, own in rows.items()}
