"""WebDataset: ustar shards with a few members for each sample, and DALI's, wids' and timm's indexes."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from imgpack.dataset import Contents
from imgpack.fields import Array, Captions, Field, as_one_text, blob_fields
from imgpack.images import extension
from imgpack.layouts import tar
from imgpack.layouts.meta import to_json
from imgpack.packers.formats import Format, PackedSample, ShardInfo, StoredShard, expect


def _members(sample: PackedSample, fields: Sequence[Field]) -> dict[str, bytes]:
    """A sample's tar members, by the part of their names after the first dot: the image, and then the blobs."""
    members = {extension(sample.data): sample.data}
    for field in blob_fields(fields):
        blob = sample.blobs[field.name]
        if isinstance(field, Array):
            suffix = "npy"
        elif field.is_json:
            suffix = "json"
        else:
            suffix = extension(blob)
        members[f"{field.name}.{suffix}"] = field.header(len(blob)) + blob
    members |= _texts(sample.meta.class_number, sample.contents, fields)
    members["json"] = sample.meta_json
    return members


def _texts(class_number: int | None, contents: Contents, fields: Sequence[Field]) -> dict[str, bytes]:
    members = {}
    for name in (field.name for field in fields if isinstance(field, Captions)):
        members["txt" if name == "caption" else f"{name}.txt"] = as_one_text(contents[name]).encode()
    if class_number is not None:
        members["cls"] = b"%d" % class_number
    return members


def _dali_index(lines: list[bytes]) -> bytes:
    return b"v1.2 %d\n" % len(lines) + b"".join(lines)


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets = array("q")
    dali_lines = []
    at = 0
    with path.open("wb", buffering=1 << 20) as file:
        for sample in samples:
            groups = []
            ends = []
            for suffix, data in _members(sample, shard.fields).items():
                name = f"{sample.meta.position:09d}.{suffix}"
                ends.append(at + tar.BLOCK + len(data))
                groups.append(f"{suffix} {at + tar.BLOCK} {len(data)} {name}")
                at += file.write(tar.header(name, len(data))) + file.write(data) + file.write(tar.padding(len(data)))
            offsets.extend(sample.offsets_from(ends))
            dali_lines.append(" ".join(groups).encode() + b"\n")
        file.write(tar.END)
    path.with_suffix(".idx").write_bytes(_dali_index(dali_lines))
    return offsets


def read_back(shard: StoredShard) -> Iterator[bytes]:
    read = shard.file.read
    dali_lines = []
    members = tar.members(read, shard.file.size)
    for sample in shard.samples:
        texts = _texts(sample.class_number, sample.contents, shard.fields)
        own = list(itertools.islice(members, len(sample.spans) + len(texts) + 1))
        spans = [(member.offset, member.size) for member in own]
        expect(spans[: len(sample.spans)] == sample.file_spans(shard), "place", sample.key)
        *found_texts, meta_json = (read(*span) for span in spans[len(sample.spans) :])
        expect(found_texts == list(texts.values()), "class or caption", sample.key)
        groups = (f"{name.partition('.')[2]} {offset} {size} {name}" for name, _, offset, size, _ in own)
        dali_lines.append(" ".join(groups).encode() + b"\n")
        yield meta_json
    expect(next(members, None) is None, "number of members")
    expect(shard.dali_index in (None, _dali_index(dali_lines)), ".idx file")


def describe(shards: Sequence[dict[str, Any]], split: str) -> dict[str, bytes]:
    names = [shard["data"] for shard in shards]
    counts = [shard["count"] for shard in shards]
    listed = [{"url": name, "nsamples": count} for name, count in zip(names, counts, strict=True)]
    timm = {"name": split, "num_samples": sum(counts), "filenames": names, "shard_lengths": counts}
    return {
        "wids.json": to_json({"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": listed}),
        "_info.json": to_json({"splits": {split: timm}}),
    }


FORMAT = Format(write, read_back, "shard-{:05d}.tar".format, describe=describe)
