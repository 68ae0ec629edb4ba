"""Damaged files give an ImgpackError or the samples, quickly and in little memory; never anything else.

Each case runs in a process of its own, under caps. IMGPACK_FUZZ_ROUNDS makes it longer.
"""

import json
import os
import pickle
import random
import resource
import signal
import struct
import tarfile
import warnings
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crc32c import crc32c

import imgpack
from imgpack.dataset import manifest
from imgpack.layouts import pickled, tar, tfrecord
from imgpack.layouts.parquet import binary_values
from tests.support import contents, python, write_files
from tests.support.foreign import (
    PIXELS,
    PNGS,
    examples,
    raw_datum,
    shard_members,
    write_examples,
    write_lmdb,
    write_tar,
)

ROUNDS = int(os.environ.get("IMGPACK_FUZZ_ROUNDS", 120))
SPARE_MEMORY, CPU_SECONDS_EACH = 256 << 20, 2
LENGTHS = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\x01", b"\0\0\0\x40", b"77777777777", bytes(8)]


def mutated(data, rng):
    data = bytearray(data)
    busy = [at for at in rng.choices(range(len(data)), k=60) if any(data[max(at - 4, 0) : at + 4])] or [0]
    at = rng.choice([*busy[:3], rng.randrange(min(len(data), 200))])  # most of a page or a tar block is padding
    match rng.randrange(5):
        case 0:
            del data[at:]
        case 1:
            data[at] ^= 1 << rng.randrange(8)
        case 2:
            for at in busy[:6]:
                data[at] = rng.randrange(256)
        case _:
            length = rng.choice(LENGTHS)[: len(data) - at]
            data[at : at + len(length)] = length
    return bytes(data)


def framed(payload):
    return b"".join(part + tfrecord.masked(crc32c(part)) for part in (struct.pack("<Q", len(payload)), payload))


def with_tar_checksums(data, original):
    """So that damage gets past the checksums, to the fields."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if tar.is_header(original[at : at + 512]):
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 156] = b"%06o\0 " % sum(data[at : at + 512])
    return data


def with_manifest_checksum(data, rng):
    content = holder = json.loads(data)
    del content["crc32c"]
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list) and rng.random() < 0.7):
            break
        holder = holder[key]
    holder[key] = rng.choice([None, -1, 2**70, "", "../x", [], {}, [[]], 0.5])
    return json.dumps({**content, "crc32c": manifest._checksum(content)}).encode()


def cases(root):
    """Each case's name, and a function that damages something anew and reads it."""

    def of_file(path, damage=mutated, opened=None, checked=False):
        original, expected = path.read_bytes(), contents(imgpack.open(opened or path))

        def attempt(rng):
            path.write_bytes(damage(original, rng))
            try:
                found = contents(imgpack.open(opened or path))
            finally:
                path.write_bytes(original)
            assert not checked or found == expected[: len(found)]

        return attempt

    def of_parser(parse, original):
        def attempt(rng):
            try:
                parse(mutated(original, rng))
            except ValueError as error:
                raise imgpack.ImgpackError from error

        return attempt

    tiny = b"GIF89a" + bytes(10)
    images = write_files(root / "images", dict.fromkeys(["a/0.jpg", "a/1.jpg", "b/2.jpg"]))
    for format, name in [("beton", "data.beton"), ("lmdb", "data.mdb"), ("parquet", "shard-00000.parquet")]:
        imgpack.pack(images, root / format, format)
        yield f"own {format}", of_file(root / format / name)
    listing = root / "lmdb" / manifest.MANIFEST
    yield "manifest", of_file(listing, opened=listing.parent, checked=True)
    yield "manifest fields", of_file(listing, with_manifest_checksum, listing.parent)
    unmarked = (root / "beton/data.beton").read_bytes().replace(b"imgpack1", bytes(8))
    yield "beton", of_file(write_files(root, {"a.beton": unmarked}) / "a.beton")
    yield "tfrecord", of_file(write_examples(root / "a.tfrecord", examples()[:3]), checked=True)
    example = write_examples(root / "b.tfrecord", [{"image": tiny, "label": 0, "box": [0.5, 1], "file_name": b"a"}])
    yield "protobuf", of_file(example, lambda data, rng: framed(mutated(data[12:-4], rng)))
    members = [(name, data[:16]) for name, data in shard_members(range(3), "é" * 60)]
    for flavour in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        path = write_tar(root / f"{flavour}.tar", members, format=flavour)
        yield f"tar {flavour}", of_file(path, lambda data, rng: with_tar_checksums(mutated(data, rng), data))
    yield "gzip", of_file(write_tar(root / "a.tgz", members, "w:gz"), checked=True)
    datums = {f"{i:08d}": raw_datum(PIXELS[0, :2, :2], i) for i in range(150)}  # enough for a branch page
    yield "lmdb tree", of_file(write_lmdb(root / "datums", datums) / "data.mdb")
    yield "pickle", of_parser(pickled.loads, pickle.dumps([(tiny, PIXELS[0, 0, 0, 0]), {"a": 1.5}], 2))
    for version in ("1.0", "2.0"):
        settings = {"compression": "none", "use_dictionary": False, "data_page_version": version}
        pq.write_table(pa.table({"image": [tiny] * 3}), root / "pages", **settings)
        size = pq.read_metadata(root / "pages").row_group(0).column(0).total_compressed_size
        yield (
            f"pages {version}",
            of_parser(lambda chunk: list(binary_values(chunk)), (root / "pages").read_bytes()[4:][:size]),
        )


def fuzz(root):
    warnings.simplefilter("ignore")
    prepared, outcomes = list(cases(Path(root))), {}
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_MEMORY,) * 2)
    for name, attempt in prepared:
        tally = outcomes[name] = Counter()
        for seed in range(ROUNDS):
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)  # its default action ends the process
            try:
                attempt(random.Random(f"{name} {seed}"))
                tally["read"] += 1
            except imgpack.ImgpackError as error:
                tally["out of memory" if isinstance(error.__cause__, MemoryError) else "refused"] += 1
            except Exception as error:
                tally[f"{error!r:.150} (seed {seed})"] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(outcomes))


@pytest.mark.slow
def test_damage_is_refused_or_harmless(tmp_path):
    code = "import sys; from tests.layouts.test_fuzz import fuzz; fuzz(sys.argv[1])"
    outcomes = json.loads(python(code, tmp_path, timeout=300 + ROUNDS))
    assert {name: odd for name, tally in outcomes.items() if (odd := tally.keys() - {"read", "refused"})} == {}
    assert all(tally["refused"] for tally in outcomes.values())


def false_tar(kind):
    member = tarfile.TarInfo("0.png")
    member.type, member.size = kind, 2**50
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(2048)


@pytest.mark.parametrize(
    "content",
    [
        struct.pack("<Q", 2**50) + tfrecord.masked(crc32c(struct.pack("<Q", 2**50))) + PNGS[0],
        framed(b"\x0a\xff\xff\xff\xff\xff\x7f"),
        *map(false_tar, (tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME)),
        struct.pack("<HHIQQ", 2, 1, 4096, 2**50, 2**51) + bytes(2000),
        b"PAR1" + bytes(20) + b"\xff\xff\xff\x7fPAR1",
    ],
    ids=["tfrecord", "protobuf", "tar", "pax", "gnu", "beton", "parquet"],
)
def test_a_false_length_is_refused_by_name(tmp_path, content):
    with pytest.raises(imgpack.DamagedError, match="liar"):
        imgpack.open(write_files(tmp_path, {"liar": content}) / "liar")
