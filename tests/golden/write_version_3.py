"""Writes version 3's files: `python -m tests.golden.write_version_3 NEW_FOLDER`. They are never written again.

They are the index of remote shards, and the states of streams. The shards are served from fsspec's memory, which gives
them the same URL everywhere.
"""

import datetime
import itertools
import json
import sys
from pathlib import Path

import fsspec

import imgpack
from tests.support import cli, encoded, picture
from tests.support.foreign import write_tar

URL = "memory://golden/shards"
COUNTS = [7, 4, 9]


def serve(folder):
    memory = fsspec.filesystem("memory")
    for shard in sorted(folder.glob("*.tar")):
        memory.pipe(f"{URL}/{shard.name}", shard.read_bytes())
        memory.store[f"/golden/shards/{shard.name}"].created = datetime.datetime(
            2020, 1, 1, tzinfo=datetime.timezone.utc
        )


def loader(dataset, rank, world_size, **options):
    recipe = imgpack.augment.training(16)
    return imgpack.Loader(dataset, 2, recipe, shuffle=True, seed=3, rank=rank, world_size=world_size, **options)


def streams(folder):
    """Each with its loader's options."""
    options = {"stream": True, "index_dir": folder / "index", "captions": "txt"}
    shards = [f"{URL}/{shard:03d}.tar" for shard in range(len(COUNTS))]
    return {
        "one": (imgpack.open(URL, **options), {}),
        "mixed": (imgpack.open(shards, **options), {"weights": [1, 3, 1]}),
    }


def rest_of(dataset, state, **options):
    """The keys that each of two ranks gets, in this epoch and the next."""
    loaders = [loader(dataset, rank, 2, **options) for rank in range(2)]
    for each in loaders:
        each.load_state_dict(state)
    return [[batch.keys for _ in range(2) for batch in each] for each in loaders]


def write(folder):
    numbers = itertools.count()
    for shard, count in enumerate(COUNTS):
        members = []
        for number in itertools.islice(numbers, count):
            members += [(f"{number}.jpg", encoded(picture(number, 112, 104), quality=30))]
            members += [(f"{number}.cls", b"%d" % (number % 3)), (f"{number}.txt", b"caption %d" % number)]
        write_tar(folder / f"shards/{shard:03d}.tar", members)
    serve(folder / "shards")
    cli("index", URL, "--index-dir", folder / "index")
    expected = {}
    for name, (dataset, options) in streams(folder).items():
        state = None
        for ranks in (3, 1):
            stopped = loader(dataset, 0, ranks, **options)
            if state:
                stopped.load_state_dict(state)
            next(iter(stopped))
            state = stopped.state_dict()
        expected[name] = {"state": state, "rest": rest_of(dataset, state, **options)}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
