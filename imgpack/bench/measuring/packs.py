"""Packs the sample: in each format, and with each option that may speed up its slow files."""

import contextlib
import shutil
import time
from collections.abc import Callable
from typing import Any

import imgpack
from imgpack.bench.loaders import FOLDER
from imgpack.bench.measuring.corpus import Corpus
from imgpack.cpus import usable_cpus
from imgpack.errors import ImgpackError
from imgpack.images.slowness import OFTEN_MENDED
from imgpack.packers.job import PER_SAMPLE_BYTES

_KEPT_SIDE = 2  # times the batches' side; an image is very large from twice that
_LEAST_SHARE = 0.01  # of the images, for a remedy to be tried


def pack(corpus: Corpus, name: str, format: str, **options: Any) -> dict[str, Any]:
    """Packs the sample, and returns the time and size. Streaming readers need at least one shard for each worker."""
    dataset = imgpack.open(corpus.scratch / FOLDER, **corpus.opening)
    if format not in ("lmdb", "beton"):
        shards = 2 * max(usable_cpus(), 2)
        options["shard_size"] = -(-(corpus.facts["bytes"] + PER_SAMPLE_BYTES * len(dataset)) // shards)
    started = time.perf_counter()
    try:
        summary = imgpack.pack(dataset, corpus.scratch / name, format, progress=False, **options)
    except ImgpackError as error:
        return {"error": str(error).replace(str(corpus.scratch), "SCRATCH")}
    return {"seconds": time.perf_counter() - started, "bytes": summary.size, "rewritten": summary.rewritten}


def pack_again(corpus: Corpus, format: str) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, corpus.scratch / "again", ignore_errors=True)
        return pack(corpus, "again", format)


def pack_formats(corpus: Corpus, formats: list[str], announce: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    packs = {}
    for format in formats:
        announce(f"Packing {format}")
        packs[format] = pack(corpus, format, format)
    return packs


def pack_remedies(corpus: Corpus, format: str, size: int, announce: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    """Packs with each option that may help. Returns, by folder, its options and the counts of the files it is for."""
    slow = corpus.facts["slow"]
    side = _KEPT_SIDE * size
    large = {f"{2 * side:,} pixels or more on the short side": int((corpus.short_sides >= 2 * side).sum())}
    candidates: dict[str, tuple[dict[str, Any], dict[str, int]]] = {
        "lossless": ({"encode": "lossless"}, {kind: slow[kind] for kind in slow if kind in OFTEN_MENDED}),
        "jpeg": ({"encode": "jpeg"}, {kind: slow[kind] for kind in slow if kind not in OFTEN_MENDED}),
        "short-side": ({"short_side": side}, large),
    }
    remedies = {}
    for name, (options, kinds) in candidates.items():
        if sum(kinds.values()) >= _LEAST_SHARE * corpus.facts["distinct"]:
            announce(f"Packing {format}, {name}")
            remedies[name] = {"options": options, "kinds": kinds, **pack(corpus, name, format, **options)}
    return remedies
