"""WebDataset shards: tars in which the members that share a name up to its first dot are one sample."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from imgpack.layouts import tar
from imgpack.options import OpenOptions
from imgpack.readers.folders.names import IMAGE_SUFFIXES, NATIVE_SUFFIXES
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.records import ChosenColumns, Found, NotStreamable, Span, as_text

Group = dict[str, tar.Member]  # by column, which is what follows a name's first dot, in lower case
_TEXT_COLUMNS = ("cls", "cls2", "class", "label", "index", "id", "txt", "text", "caption", "json")
_MOST_TEXT = 16 << 20  # a longer member is data, not a caption

# Enough to tell a shard from an archive.
_MEMBERS_SAMPLED = 1000
_BYTES_SAMPLED = 16 << 20

_GROUPS_AHEAD = 4  # groups read ahead to learn which members a streamed shard's samples have


def _groups(members: Iterable[tar.Member]) -> list[Group]:
    """Members need not be neighbours, since `tar` does not sort. A name that comes again starts a new sample."""
    groups = []
    latest = dict[str, Group]()
    files = dict[str, tar.Member]()
    for key, column, member in _keyed(members, files):
        if key not in latest or column in latest[key]:
            latest[key] = {}
            groups.append(latest[key])
        latest[key][column] = member
    return groups


def _neighbouring_groups(members: Iterable[tar.Member]) -> Iterator[Group]:
    """Like `_groups`, but yields each group when the next begins.

    It remembers only earlier groups' keys and column names.
    """
    group = Group()
    group_key = ""
    files = dict[str, tar.Member]()
    finished = dict[str, frozenset[str]]()
    kinds = dict[frozenset[str], frozenset[str]]()
    for key, column, member in _keyed(members, files):
        if group and (key != group_key or column in group):
            finished[group_key] = kinds.setdefault(frozenset(group), frozenset(group))
            files.clear()
            yield group
            group = {}
        is_stray = not group and column not in finished.get(key, [column])
        if is_stray or member.kind == tar.HARD_LINK:
            cause = "is not next to the other members of its sample" if is_stray else "is a link to an earlier member"
            raise NotStreamable(f"{member.name} {cause}")
        group_key = key
        group[column] = member
    if group:
        yield group


def _keyed(members: Iterable[tar.Member], files: dict[str, tar.Member]) -> Iterator[tuple[str, str, tar.Member]]:
    """Yields the key, column and member of each sample file. It fills `files`, in which hard links are looked up."""
    for member in members:
        folder, _, name = member.name.rpartition("/")
        stem, _, column = name.partition(".")
        if member.kind == tar.HARD_LINK and member.link in files:
            member = files[member.link]._replace(name=member.name)
        if member.kind == tar.FOLDER or not stem or stem[:2] == stem[-2:] == "__":
            continue
        if member.kind != tar.FILE:
            member = member._replace(size=0)
        files[member.name] = member
        yield f"{folder}/{stem}", column.lower(), member


def _images(group: Group) -> list[str]:
    usual = [column for column in group if column.rpartition(".")[2] in IMAGE_SUFFIXES]
    native = [column for column in group if column in NATIVE_SUFFIXES]
    return usual + native if not usual or all("." in column for column in usual) else usual  # beside its masks


def first_members(file: DataFile) -> tuple[DataFile, list[tar.Member]]:
    """Returns the decompressed start of a tar, and enough of its members to tell what kind of tar it is."""
    members: list[tar.Member] = []
    file = file.unpacked(Spool(), _BYTES_SAMPLED)
    with contextlib.suppress(ValueError):  # a cut or damage is for the reader to report
        members.extend(itertools.islice(tar.members(file.read, file.size), _MEMBERS_SAMPLED))
    return file, members


def is_shard(file: DataFile) -> bool:
    """Whether this tar is a shard rather than an archive of an image folder, which its folders would label."""
    file, members = first_members(file)
    groups = _groups(members)
    samples = [group for group in groups if _images(group)]
    if any("cls" in group for group in groups) or not samples:
        return any("cls" in group for group in groups)
    with contextlib.suppress(ValueError):
        if {"label", "cls", "class"} & _values(file, samples[0], None).keys():
            return True
    folders = {member.name.removeprefix("./").rpartition("/")[0] for group in samples for member in group.values()}
    if len(folders) > 1:
        return False
    if all(len(_images(group)) == 1 and _images(group)[0] in IMAGE_SUFFIXES for group in samples):
        return any(len(group) > 1 for group in samples) or (folders == {""} and len(samples) == len(groups))
    return len(samples) > 2 and all(group.keys() == samples[0].keys() for group in samples[:-1])


def _is_text(column: str, member: tar.Member, label: str | None) -> bool:
    return (column.rpartition(".")[2] in _TEXT_COLUMNS or column == label) and 0 < member.size <= _MOST_TEXT


def _values(file: DataFile, group: Group, label: str | None) -> dict[str, Any]:
    """The sample's text members, with the entries of a JSON object taken as its own."""
    values: dict[str, Any] = {}
    for column, member in group.items():
        if _is_text(column, member, label):
            data = file.read(member.offset, member.size)
            try:
                values[column] = json.loads(data) if column.endswith("json") else as_text(data).strip()
            except ValueError as error:
                raise ValueError(f"{member.name} is not valid JSON") from error
    return values.pop("json") | values if isinstance(values.get("json"), dict) else values


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    members = tar.members(file.read, file.size)
    later = _neighbouring_groups(members) if file.is_streamed else iter(_groups(members))
    groups = list(itertools.islice(later, _GROUPS_AHEAD if file.is_streamed else None))
    wanted = options.image_key and options.image_key.lower()
    samples = (group for group in groups if wanted in group or _images(group))
    found = {column for group in samples for column in group}
    if groups and not found and file.is_streamed:
        raise NotStreamable(f"its first members ({', '.join(groups[0])}) have no image beside them")
    if groups and (not found or (wanted and wanted not in found)):
        records.choose_image_column(file.path, options, {column for group in groups for column in group}, [])
    label = None
    others = {name.lower() for name in options.field_places}
    searched: set[tuple[str, ...]] = set()  # the kinds of samples in which no label was found
    for group in itertools.chain(groups, later):
        images = [column for column in group if column == wanted] if wanted else _images(group)
        if not images and not (group.keys() & found or _images(group)):
            continue  # a stray file, such as a README
        values = _values(file, group, options.label_key)
        stem = next(iter(group.values())).name.partition(".")[0]
        is_own = (
            options.label_key is None and stem.isdigit() and values.get("position") == int(stem) and "key" in values
        )
        if not wanted:
            images = [column for column in images if column not in others and not (is_own and "." in column)]
        if len(images) > 1:
            records.choose_image_column(file.path, options, group, images)
        member = group[images[0]] if images else next(iter(group.values()))._replace(size=0)
        span = Span(member.offset, member.size)
        if is_own:
            native = int(values.get("cls", "")) if "cls" in group else None
            meta = group["json"]
            blobs = {column.partition(".")[0]: Span(each.offset, each.size) for column, each in group.items()}
            yield records.own_record(file.read(meta.offset, meta.size), span, native, blobs.__getitem__, may_lack=True)
            continue
        if label is None and (*group, *values) not in searched and not (searched and options.label_key):
            label = records.choose_label_column(file.path, options, {*group, *values}, values)
            searched.add((*group, *values))
        unread = [column for column, each in group.items() if each.size and not _is_text(column, each, label)]
        yield ChosenColumns(images[0] if images else "", label, set(unread) - {*images, *others})
        yield records.from_columns(span, values, label, key=member.name.removeprefix("./"))
