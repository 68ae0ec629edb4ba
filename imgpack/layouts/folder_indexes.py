"""The JSON files in which MosaicML Streaming, LitData and Hugging Face's `datasets` list a folder's data files.

These names are common, so each function gives None for a file that is not its format's.
"""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

Beside = Callable[[str], bytes | None]  # a file of one folder, by its name; None if it is not there

INDEX = "index.json"
STATE = "state.json"
SPLIT_LIST = "dataset_dict.json"
MDS_NAME = r"\.mds(?:\.(zstd|br|snappy|gz|bz2))?"  # in both patterns, the group is the compression
LITDATA_NAME = r"chunk-[0-9]+-[0-9]+(?:-u\w+)?(?:\.(zstd)(?::[0-9]+)?)?\.bin"


@functools.lru_cache(2)  # each shard asks for the same index, which may be long
def _parsed(text: bytes | None) -> Any:
    try:
        return json.loads(text or b"")
    except (ValueError, RecursionError):
        return None


def mds_counts(beside: Beside) -> dict[str, int] | None:
    try:
        shards = _parsed(beside(INDEX))["shards"]
        counts = {(shard.get("zip_data") or shard["raw_data"])["basename"]: shard["samples"] for shard in shards}
    except (LookupError, TypeError, AttributeError):
        return None
    return _if_sound(counts, MDS_NAME)


def litdata_counts(beside: Beside) -> dict[str, int] | None:
    try:
        counts = {chunk["filename"]: chunk["chunk_size"] for chunk in _parsed(beside(INDEX))["chunks"]}
    except (LookupError, TypeError):
        return None
    return _if_sound(counts, LITDATA_NAME)


def _if_sound(counts: dict[Any, Any], ending: str) -> dict[str, int] | None:
    are_named = all(re.search(f"{ending}$", str(name)) for name in counts)
    are_counts = all(isinstance(count, int) and count >= 0 for count in counts.values())
    return counts if counts and are_named and are_counts else None


def litdata_config(beside: Beside) -> dict[str, Any] | None:
    match _parsed(beside(INDEX)):
        case {"chunks": list(), "config": dict(config)}:
            return config
    return None


def arrow_files(beside: Beside) -> list[str] | None:
    try:
        return [str(file["filename"]) for file in _parsed(beside(STATE))["_data_files"]]
    except (LookupError, TypeError):
        return None


def arrow_splits(beside: Beside) -> list[str] | None:
    """The folders of a DatasetDict."""
    match _parsed(beside(SPLIT_LIST)):
        case {"splits": list(names)} if names:
            return list(map(str, names))
    return None


def decompressed_name(name: str) -> str:
    """MosaicML Streaming and LitData may leave a shard's decompressed copy beside it, under this name."""
    return re.sub(r"(?<=\.mds)\.\w+$|\.zstd(:[0-9]+)?(?=\.bin$)", "", name)
