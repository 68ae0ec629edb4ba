"""WebDataset: ustar shards with a few members for each sample, and DALI's, wids' and timm's indexes."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from imgpack.fields import Captions, Field, as_one_text, blob_fields
from imgpack.images import extension
from imgpack.layouts import tar
from imgpack.layouts.meta import to_json
from imgpack.packers.formats import Format, PackedSample, ShardInfo


def _members(sample: PackedSample, fields: Sequence[Field]) -> dict[str, bytes]:
    """By what follows the first dot. The image comes first, and then the blobs."""
    members = {extension(sample.data): sample.data}
    for field in blob_fields(fields):
        blob = sample.blobs[field.name]
        members[f"{field.name}.{'json' if field.is_json else extension(blob)}"] = blob
    for name in (field.name for field in fields if isinstance(field, Captions)):
        members["txt" if name == "caption" else f"{name}.txt"] = as_one_text(sample.contents[name]).encode()
    if sample.meta.class_number is not None:
        members["cls"] = b"%d" % sample.meta.class_number
    members["json"] = sample.meta_json
    return members


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets, dali_lines, at = array("q"), [], 0
    with path.open("wb", buffering=1 << 20) as file:
        for sample in samples:
            groups, starts = [], []
            for suffix, data in _members(sample, shard.fields).items():
                name = f"{sample.meta.position:09d}.{suffix}"
                starts.append(at + tar.BLOCK)
                groups.append(f"{suffix} {starts[-1]} {len(data)} {name}")
                at += file.write(tar.header(name, len(data))) + file.write(data) + file.write(tar.padding(len(data)))
            offsets.extend(starts[: 1 + len(sample.blobs)])
            dali_lines.append(" ".join(groups).encode() + b"\n")
        file.write(tar.END)
    path.with_suffix(".idx").write_bytes(b"v1.2 %d\n" % len(dali_lines) + b"".join(dali_lines))
    return offsets


def describe(shards: Sequence[dict[str, Any]], split: str) -> dict[str, bytes]:
    names, counts = [shard["data"] for shard in shards], [shard["count"] for shard in shards]
    listed = [{"url": name, "nsamples": count} for name, count in zip(names, counts, strict=True)]
    timm = {"name": split, "num_samples": sum(counts), "filenames": names, "shard_lengths": counts}
    return {
        "wids.json": to_json({"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": listed}),
        "_info.json": to_json({"splits": {split: timm}}),
    }


FORMAT = Format(write, "shard-{:05d}.tar".format, describe=describe)
