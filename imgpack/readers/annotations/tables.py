"""Tables with a row for each box or caption, or with lists of them in a row for each image."""

import dataclasses

from imgpack.dataset import View
from imgpack.errors import ImgpackError, counted
from imgpack.options import OpenOptions
from imgpack.readers.annotations.box_columns import box_columns
from imgpack.readers.annotations.box_records import Record, as_records, names_in, read_records
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.gallery import Gallery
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
    names = [name for name in paired.table.columns if name != paired.ids]
    cells = {name: extra_values(paired.table, name, options.decimal) for name in names}

    def records_in(row: int) -> list[Record]:
        if "objects" in cells:  # as Hugging Face's metadata.jsonl has them
            return as_records(cells["objects"][row])
        return [{name: values[row] for name, values in cells.items()}]

    images = gallery.wanted_in(parts)
    records = {image: [record for row in rows.get(image, ()) for record in records_in(row)] for image in images}
    columns, drawings = box_columns(names_in(records) or cells, path, options), Drawings(paired.file)
    read_records(records, columns, drawings, gallery)
    without = sum(image not in rows for image in images)
    backgrounds = f"; {counted(without, 'image')} with no row, and so no objects" if without else ""
    gallery.note(f"boxes as {columns.form} in {quoted(columns.box)} of {paired.file}{backgrounds}", images)
    return drawings


def read_caption_table(
    path: str, name: str, gallery: Gallery, parts: list[str], options: OpenOptions
) -> dict[int, list]:
    """From the column that is called as the field is, or as captions are, or else from the only one."""
    paired, rows = _rows_by_image(path, gallery, parts, options)
    others = [column for column in paired.table.columns if column != paired.ids]
    namesakes = [column for column in others if plain(column) == plain(name)]
    likely = namesakes or [column for column in others if plain(column).removesuffix("s") in CAPTION_NAMES]
    if len(likely or others) != 1:
        cause = f"the captions could be in any of {quoted(likely or others)}" if others else "it has only ids"
        raise ImgpackError(f"{path}: {cause}. Name their column: --captions COLUMN={path}")
    (column,) = likely or others
    cells = paired.table.columns[column].cells()
    gallery.note(f"captions in {column!r} of {paired.file}", list(rows))
    if len(others) > 1 and not options.labels:
        unread = quoted([other for other in others if other != column])
        gallery.left_out[f"{unread} of {paired.file}, which --labels would keep as extras"] = None
    return {image: [cells[row] for row in own] for image, own in rows.items()}
