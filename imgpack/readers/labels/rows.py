"""Chooses each image's row, where it may have several, or one without a label."""

from typing import Any, NamedTuple

from imgpack.errors import counted, warn
from imgpack.readers.labels.pairing import Paired
from imgpack.readers.labels.table import Column, quoted, rows_without_label


class RowChoice(NamedTuple):
    """The row chosen for each image of one part, by key."""

    rows: dict[str, int]
    refusals: dict[str, str]  # for the other images, why their rows cannot label them


def choose_rows(paired: Paired, meanings: list[Column]) -> dict[str, RowChoice]:
    """Chooses the rows for each part. `meanings` has the interpreted cells of each label column."""
    is_blank = rows_without_label(meanings, len(paired.table.lines)).tolist()

    def label_of(row: int) -> list[Any]:
        return [values[codes[row]] for values, codes in meanings]

    choices = {part: RowChoice({}, {}) for part in paired.rows}
    for part, choice in choices.items():
        for key, rows in paired.rows[part].items():
            if blank := [row for row in rows if is_blank[row]]:
                cause = f"the label on line {paired.lines(blank)} of {paired.file} is missing"
                choice.refusals[key] = f"{cause} (--blank-label says what a blank means)"
            elif any(label_of(row) != label_of(rows[0]) for row in rows[1:]):
                choice.refusals[key] = f"lines {paired.lines(rows)} of {paired.file} give it different labels"
            else:
                choice.rows[key] = rows[0]
    return choices


def further_rows(paired: Paired, part: str, choice: RowChoice, extras: dict[str, list[Any]]) -> tuple[str, ...]:
    """A sample keeps only its first row's extras.

    If its other rows differ, this warns and returns a note of the loss.
    """
    lossy = []
    columns = dict[str, None]()
    for rows in (paired.rows[part][key] for key in choice.rows):
        differing = [name for row in rows[1:] for name, values in extras.items() if values[row] != values[rows[0]]]
        if differing:
            lossy.append(rows)
            columns |= dict.fromkeys(differing)
    if not lossy:
        return ()
    count = sum(len(rows) - 1 for rows in lossy)
    names = quoted(list(columns))
    cause = f"rows for one image differ in {names}, such as lines {paired.lines(lossy[0])}"
    remedy = f"Only its first is kept, which leaves out {counted(count, 'row')}."
    warn(f"{paired.table.path}: {cause}. {remedy} Merge them, or give the table as --annotations or --captions.")
    return (f"{counted(count, 'further row')} of {paired.file}, with their {names}",)
