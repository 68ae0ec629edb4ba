"""Chooses the column of a label table that names the images, and those that label them."""

from collections.abc import Collection

from imgpack.errors import ImgpackError, warn
from imgpack.options import OpenOptions
from imgpack.readers.labels.cells import CLASS_NAMES
from imgpack.readers.labels.matching import Matcher
from imgpack.readers.labels.numbers import flags_in
from imgpack.readers.labels.table import ID_NAMES, SEARCHED_ROWS, LabelTable, NoImagesNamed, plain, quoted

_LABEL_NAMES = CLASS_NAMES | {"target", "targets"}
CAPTION_NAMES = frozenset(("text", "caption", "prompt", "description"))


def id_column(table: LabelTable, matcher: Matcher, wanted: str | None) -> str:
    names = [table.named(wanted)] if wanted else list(table.columns)
    found = {}
    counts = {}
    for name in names:
        first_rows = table.columns[name].take(slice(SEARCHED_ROWS))
        images = [tuple(matcher.find(value).images) for value in first_rows.values]
        counts[name] = len(set(filter(None, images)))
        if counts[name]:
            found[name] = first_rows._replace(values=images)
    likely = [name for name in found if 2 * counts[name] > max(counts.values())]
    likely = [name for name in likely if plain(name) in ID_NAMES] or likely
    if not likely:
        cause = f"nothing in {quoted(names) or 'it'} names one of the images"
        raise NoImagesNamed(f"{table.path}: {cause}. Check that this is the table for these images.")
    if any(found[name].cells() != found[likely[0]].cells() for name in likely[1:]):
        raise ImgpackError(f"{table.path}: {quoted(likely)} could each name the image. Choose with --id-column.")
    return likely[0]


def label_columns(table: LabelTable, others: list[str], options: OpenOptions, own: Collection[str] | None) -> list[str]:
    """Chooses the label columns.

    If the source has labels, `own` is its classes, and only a clear label column replaces them.
    """
    if options.no_labels or options.label_column == "":
        return []
    if wanted := options.label_column:
        if isinstance(wanted, str):
            wanted = [wanted] if wanted in others else wanted.split(",")  # a column's own name may hold a comma
        return [table.named(str(name)) for name in wanted]
    named = [name for name in others if plain(name) in _LABEL_NAMES]
    candidates = named or [name for name in others if plain(name) not in CAPTION_NAMES]
    if own is not None and candidates and not is_sure(table, candidates, own):
        cause = f"the source keeps its labels, and {quoted(candidates)} goes to the extras"
        remedy = "To replace the labels, give --label-column NAME; --label-column '' confirms them."
        warn(f"{table.path}: {cause}. {remedy}")
        return []
    if others and not candidates and not options.captions:
        remedy = "If one is, name it with --label-column; '' says that none is."
        warn(f"{table.path}: no column looks like a label. {remedy}")
    if len(candidates) <= 1:
        return candidates
    odd = named or [name for name in candidates if not _is_flag(table, name, options.decimal)]
    if not odd:
        return candidates
    cause = f"{quoted(candidates)} could each be the label"
    if 2 * len(odd) < len(candidates):
        cause += f", since {odd[0]!r} holds more than flags ({quoted(table.columns[odd[0]].values[:5])})"
    raise ImgpackError(f"{table.path}: {cause}. Choose with --label-column; '' says that none is.")


def is_sure(table: LabelTable, candidates: list[str], classes: Collection[str]) -> bool:
    """Whether these columns are called labels, or have no heading to say otherwise, or mostly name these classes."""
    if any(plain(name) in _LABEL_NAMES or name.isdigit() for name in candidates):
        return True
    texts = candidates if len(candidates) > 1 else table.columns[candidates[0]].values
    words = {text for text in texts if isinstance(text, str) and text and not text.isdigit()}
    return 2 * len(words.intersection(classes)) > len(words)


def _is_flag(table: LabelTable, name: str, decimal: str | None) -> bool:
    found = set(flags_in(table, name, decimal) or [2]) - {None}
    return found <= {0, 1} or found <= {-1, 1}
