"""Streaming over HTTP with 30 ms a request: imgpack beside webdataset, `datasets`, LitData and MosaicML Streaming."""

import argparse
import functools
import os
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms import v2

import imgpack
import peer_shards
from imgpack import augment
from imgpack.augment.finishing import IMAGENET_MEAN, IMAGENET_STD
from imgpack.bench.measuring.forks import Forks, Outcome
from imgpack.cpus import usable_cpus
from imgpack.options import OpenOptions
from imgpack.tools.compiling import compile_everything
from imgpack.tools.shard_index import index_shards
from peer_harness import spread, take_turns

BATCH_SIZE, SIZE = 64, 224
_BUFFER = 1000  # the usual size of a shuffle buffer
_CROP = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(IMAGENET_MEAN, IMAGENET_STD, inplace=True),
    ]
)


class Served(NamedTuple):
    url: str
    shards: int
    index_dir: Path

    def names(self, folder: str, extension: str) -> list[str]:
        return [f"{self.url}/{folder}/{shard:05d}.{extension}" for shard in range(self.shards)]

    def as_s3(self, folder: str) -> tuple[str, str]:
        """The endpoint and the URL. LitData and MosaicML Streaming read no plain HTTP, but S3's GET is just that."""
        endpoint, _, bucket = self.url.rpartition("/")
        os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none", AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_DEFAULT_REGION="us-east-1")
        return endpoint, f"s3://{bucket}/{folder}"


def _ours(source: Any, **options: Any) -> Iterator[Any]:
    loader = imgpack.Loader(
        imgpack.open(source, stream=True, **options), BATCH_SIZE, augment.training(SIZE), shuffle=True
    )
    return ((batch.images, batch.fields["caption"]) for batch in loader)


def _decoded(image: bytes, caption: str) -> tuple[torch.Tensor, str]:
    return _CROP(decode_image(torch.frombuffer(bytearray(image), dtype=torch.uint8), "RGB")), caption


def _in_workers(dataset: Any, workers_per_cpu: int = 1) -> DataLoader:
    return DataLoader(dataset, BATCH_SIZE, num_workers=workers_per_cpu * usable_cpus(), multiprocessing_context="fork")


def _webdataset(served: Served, scratch: str) -> DataLoader:
    import webdataset

    samples = webdataset.WebDataset(served.names("tars", "tar"), shardshuffle=served.shards).shuffle(_BUFFER)
    return _in_workers(samples.map(lambda sample: _decoded(sample["jpg"], sample["txt"].decode())))


def _datasets(served: Served, scratch: str) -> Iterator[Any]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    files = served.names("parquet", "parquet")
    rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True, cache_dir=scratch)
    rows = rows.cast_column("jpg", datasets.Image(decode=False)).shuffle(buffer_size=_BUFFER)
    rows = rows.map(lambda row: {"pixels": _decoded(row["jpg"]["bytes"], "")[0]}, remove_columns="jpg")
    return ((batch["pixels"], batch["txt"]) for batch in _in_workers(rows, 2))  # its workers wait for their requests


def _litdata(served: Served, scratch: str) -> Iterable[Any]:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for that
    endpoint, url = served.as_s3("litdata")
    options = {"cache_dir": scratch, "storage_options": {"endpoint_url": endpoint}}
    dataset = litdata.StreamingDataset(url, shuffle=True, transform=lambda item: _decoded(*item), **options)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, num_workers=usable_cpus())


def _mosaicml(served: Served, scratch: str) -> DataLoader:
    import streaming

    class Photos(streaming.StreamingDataset):
        def get_item(self, sample_id: int, retry: int = 7) -> Any:
            row = super().get_item(sample_id, retry)
            return _decoded(row["jpg"], row["txt"])

    os.environ["S3_ENDPOINT_URL"], url = served.as_s3("mds")
    # If it fetched this itself, its forked workers would share that connection.
    urllib.request.urlretrieve(f"{served.url}/mds/index.json", f"{scratch}/index.json")
    streaming.base.util.clean_stale_shared_memory()
    return _in_workers(Photos(remote=url, local=scratch, shuffle=True, batch_size=BATCH_SIZE))


LOADERS: dict[str, Callable[[Served, str], Iterable[Any]]] = {
    "imgpack, tars": lambda served, _: _ours(served.names("tars", "tar"), captions="txt"),
    "webdataset": _webdataset,
    "imgpack, Parquet": lambda served, _: _ours(served.names("parquet", "parquet"), captions="txt"),
    "datasets": _datasets,
    "imgpack, indexed tars": lambda x, _: _ours(x.names("tars", "tar"), captions="txt", index_dir=x.index_dir),
    "imgpack, pack": lambda served, _: _ours(f"{served.url}/pack"),
    "LitData": _litdata,
    "MosaicML Streaming": _mosaicml,
}
_OF_OWN_FORMATS = ("LitData", "MosaicML Streaming")
PEERS = {
    "imgpack, tars": ("webdataset",),
    "imgpack, Parquet": ("datasets",),
    "imgpack, indexed tars": _OF_OWN_FORMATS,
    "imgpack, pack": _OF_OWN_FORMATS,
}


def _epoch(name: str, served: Served, count: int, _wait_for_others: Any) -> Outcome:
    """The rate leaves out the wait for the first batch."""
    with tempfile.TemporaryDirectory(dir=served.index_dir.parent) as scratch:
        fetched, started = peer_shards.fetched_bytes(), time.perf_counter()
        captions: list[str] = []
        for images, texts in LOADERS[name](served, scratch):
            if not captions:
                first, first_count = time.perf_counter(), len(texts)
            assert images.shape == (len(texts), 3, SIZE, SIZE) and images.dtype == torch.float32
            captions += texts
            del images
        rate = (len(captions) - first_count) / (time.perf_counter() - first)
    if len(set(captions)) != count:
        raise ValueError(f"it gave {len(set(captions))} different samples of {count}")
    return {"rate": rate, "first": first - started, "MB": (peer_shards.fetched_bytes() - fetched) / 1e6}


def _speeds(args: argparse.Namespace, short_side: int | None) -> None:
    with tempfile.TemporaryDirectory(dir=args.work) as holder:
        folder, index_dir = Path(holder, "served"), Path(holder, "served/index")
        folder.mkdir()
        rows = peer_shards.rows(peer_shards.jpegs(args.photos, short_side), 2 * args.samples)
        count, size = len(rows), sum(len(row.image) for row in rows)
        peer_shards.write_all(folder, rows)
        del rows
        imgpack.pack(folder / "tars", folder / "pack", captions="txt", shard_size="64MB")
        with peer_shards.server(folder) as url:
            served = Served(url, -(-count // peer_shards.IN_A_SHARD), index_dir)
            index_shards(
                f"{url}/tars/{{00000..{served.shards - 1:05d}}}.tar", OpenOptions(index_dir=index_dir), None, None, None
            )
            names = [name for name in LOADERS if name in (args.loaders or LOADERS)]
            tasks = {name: functools.partial(_epoch, name, served, count) for name in names}
            outcomes = take_turns(Forks(args.work / "log"), args.work, tasks, args.rounds)
    print(f"\n{count:,} photos of {size / count / 1000:.0f} kB\n")
    print("| Loader | Images/s | First batch, s | Fetched, MB | Times as fast as the peer |\n|---|---|---|---|---|")
    rates = {name: [turn["rate"] for turn in turns] for name, turns in outcomes.items()}
    for name, turns in outcomes.items():
        peers = [rates[peer] for peer in PEERS.get(name, ()) if peer in rates]
        fastest = max(peers, key=statistics.median, default=[])
        ratios = [own / other for own, other in zip(rates[name], fastest, strict=False)]
        first, fetched = (statistics.median(turn[key] for turn in turns) for key in ("first", "MB"))
        print(
            f"| {name} | {spread(rates[name])} | {first:.1f} | {fetched:,.0f} | {spread(ratios, 1) if ratios else ''} |"
        )


def measure(args: argparse.Namespace) -> None:
    compile_everything()
    for short_side in (None, 256):
        _speeds(args, short_side)
