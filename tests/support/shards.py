"""Shards as img2dataset and Hugging Face write them, in which every sample can be told from its picture."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import imgpack
from imgpack import augment
from tests.support import encoded
from tests.support.foreign import write_tar

AS_IT_IS = augment.Recipe([], dtype="uint8")


def picture_of(number, side=8):
    """Its first pixel spells its number. A larger one is noise otherwise, so that its file is large."""
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    pixels[0, 0] = number % 256, number // 256, 0
    return encoded(pixels, "PNG", compress_level=0)


def members_of(number, side=8):
    name, described = f"{number:09d}", {"url": f"u{number}", "similarity": number / 8}
    return [
        (f"{name}.png", picture_of(number, side)),
        (f"{name}.cls", b"%d" % (number % 7)),
        (f"{name}.json", json.dumps(described).encode()),
        (f"{name}.txt", b"caption %d" % number),
    ]


def write_tars(folder, counts, first=0, side=8, stats=True):
    for shard, count in enumerate(counts):
        numbers = range(first, first := first + count)
        write_tar(folder / f"{shard:05d}.tar", [each for number in numbers for each in members_of(number, side)])
        if stats:
            pq.write_table(pa.table({"key": list(numbers)}), folder / f"{shard:05d}.parquet")
            (folder / f"{shard:05d}_stats.json").write_text(json.dumps({"count": count + 3, "successes": count}))
    return folder


def write_parquets(folder, counts, side=8, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    features = {"info": {"features": {"label": {"names": list("abcdefg"), "_type": "ClassLabel"}}}}
    first = 0
    for shard, count in enumerate(counts):
        numbers = range(first, first := first + count)
        columns = {
            "image": [{"bytes": picture_of(number, side), "path": f"{number:09d}.png"} for number in numbers],
            "label": [number % 7 for number in numbers],
            "txt": [f"caption {number}" for number in numbers],
        }
        table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps(features)})
        pq.write_table(table, folder / f"train-{shard:05d}-of-{len(counts):05d}.parquet", **settings)
    return folder


def loader_of(dataset, batch_size=8, recipe=AS_IT_IS, **options):
    return imgpack.Loader(dataset, batch_size, recipe, **{"shuffle": True, "output": "numpy", "threads": 1} | options)


def numbers_in(batch):
    """Of its valid samples, by their pixels. Their keys, labels and any captions must be their own."""
    numbers = (batch.images[:, 0, 0, 0] + 256 * batch.images[:, 1, 0, 0].astype(int))[batch.valid].tolist()
    valid = np.flatnonzero(batch.valid)
    assert [int(batch.keys[at].partition(".")[0][-9:]) for at in valid] == numbers
    assert batch.labels is None or batch.labels[valid].tolist() == [number % 7 for number in numbers]
    if "caption" in batch.fields:
        assert [batch.fields["caption"][at] for at in valid] == [f"caption {number}" for number in numbers]
    return numbers


def epoch_of(loader):
    return [number for batch in loader for number in numbers_in(batch)]


def bytes_asked(requests, folder, suffix):
    """By the requests for the files with this ending."""
    total = 0
    for method, path, wanted in requests:
        if method == "GET" and path.endswith(suffix):
            start, last = map(int, wanted.removeprefix("bytes=").split("-"))
            total += min(last + 1, (folder / path.rpartition("/")[2]).stat().st_size) - start
    return total
