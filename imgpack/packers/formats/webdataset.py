"""WebDataset: ustar shards with an image, a `.cls` and a `.json` per sample, and DALI's, wids' and timm's indexes."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from imgpack.images import extension
from imgpack.layouts import tar
from imgpack.layouts.meta import to_json
from imgpack.packers.formats import Format, PackedSample, ShardInfo


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    offsets, dali_lines, at = array("q"), bytearray(), 0
    with path.open("wb", buffering=1 << 20) as file:
        for sample in samples:
            members = {extension(sample.data): sample.data}
            if sample.meta.class_number is not None:
                members["cls"] = b"%d" % sample.meta.class_number
            members["json"] = sample.meta_json
            offsets.append(at + tar.BLOCK)
            groups = []
            for suffix, data in members.items():
                name = f"{sample.meta.position:09d}.{suffix}"
                groups.append(f"{suffix} {at + tar.BLOCK} {len(data)} {name}")
                at += file.write(tar.header(name, len(data))) + file.write(data) + file.write(tar.padding(len(data)))
            dali_lines += " ".join(groups).encode() + b"\n"
        file.write(tar.END)
    path.with_suffix(".idx").write_bytes(b"v1.2 %d\n" % len(offsets) + dali_lines)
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
