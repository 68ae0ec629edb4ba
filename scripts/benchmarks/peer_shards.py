"""Writes and serves the same captioned photos as img2dataset's tars, as Parquet, and in the peers' own formats."""

import contextlib
import io
import itertools
import json
import multiprocessing
import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from PIL import Image

from imgpack.bench.measuring import page_cache
from imgpack.bench.measuring.server import serve

DELAY_MS = 30
IN_A_SHARD = 500
_PEERS_SHARD = 64 << 20  # which both LitData and MosaicML Streaming recommend


class Row(NamedTuple):
    key: str
    image: bytes
    caption: str


def jpegs(photos: Path, short_side: int | None) -> list[bytes]:
    """With a short side, they are resized and encoded as img2dataset does."""

    def resized(path: Path) -> bytes:
        image, out = Image.open(path).convert("RGB"), io.BytesIO()
        scale = short_side / min(image.size)
        image.resize((round(image.width * scale), round(image.height * scale))).save(out, "JPEG", quality=95)
        return out.getvalue()

    return [resized(path) if short_side else path.read_bytes() for path in sorted(photos.glob("*/*"))]


def rows(images: list[bytes], count: int) -> list[Row]:
    numbered = zip(range(count), itertools.cycle(images))
    return [Row(f"{number:09d}", image, f"a photo of something, number {number}") for number, image in numbered]


def _members(row: Row) -> Iterator[tuple[str, bytes]]:
    about = {"url": f"https://images.example/{row.key}.jpg", "key": row.key, "caption": row.caption}
    about |= {"status": "success", "error_message": None, "similarity": 0.31, "exif": "{}", "sha256": "0" * 64}
    yield f"{row.key}.jpg", row.image
    yield f"{row.key}.json", json.dumps(about, indent=4).encode()
    yield f"{row.key}.txt", row.caption.encode()


def write_tar(path: Path, some: list[Row]) -> None:
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in itertools.chain.from_iterable(map(_members, some)):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.7e9 + 0.5  # a fraction needs a PAX header, as in webdataset's
            tar.addfile(member, io.BytesIO(data))
    path.with_name(f"{path.stem}_stats.json").write_text(json.dumps({"successes": len(some)}))


def write_all(target: Path, every: list[Row]) -> None:
    import datasets
    from litdata.streaming.writer import BinaryWriter
    from streaming import MDSWriter

    features = datasets.Features({"jpg": datasets.Image(), "txt": datasets.Value("string")})
    for shard, start in enumerate(range(0, len(every), IN_A_SHARD)):
        some = every[start : start + IN_A_SHARD]
        write_tar(target / f"tars/{shard:05d}.tar", some)
        columns = {"jpg": [{"bytes": x.image, "path": f"{x.key}.jpg"} for x in some], "txt": [x.caption for x in some]}
        datasets.Dataset.from_dict(columns, features).to_parquet(
            target / f"parquet/{shard:05d}.parquet", batch_size=100
        )
    with MDSWriter(out=str(target / "mds"), columns={"jpg": "bytes", "txt": "str"}, size_limit=_PEERS_SHARD) as mds:
        for row in every:
            mds.write({"jpg": row.image, "txt": row.caption})
    (target / "litdata").mkdir()
    chunks = BinaryWriter(str(target / "litdata"), chunk_bytes=_PEERS_SHARD)
    for number, row in enumerate(every):
        chunks[number] = row.image, row.caption
    chunks.done()
    chunks.merge()


def write_aliases(shard: Path, folder: Path, count: int, in_a_shard: int) -> None:
    """Many names for one real shard, and their counts."""
    folder.mkdir()
    names = [f"{number:06d}.tar" for number in range(count)]
    for name in names:
        (folder / name).symlink_to(shard)
    (folder / "sizes.json").write_text(json.dumps(dict.fromkeys(names, in_a_shard)))


def _serve_until_killed(folder: Path, urls: Any) -> None:
    with serve(folder, DELAY_MS) as url:
        urls.put(url)
        time.sleep(10**6)


@contextlib.contextmanager
def server(folder: Path) -> Iterator[str]:
    """In a process of its own, which shares the cores."""
    os.sync()
    page_cache.warm([path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()])
    context = multiprocessing.get_context("spawn")
    urls = context.SimpleQueue()
    process = context.Process(target=_serve_until_killed, args=(folder, urls), daemon=True)
    process.start()
    try:
        yield urls.get()
    finally:
        process.kill()


def fetched_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_recv
