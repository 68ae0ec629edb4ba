"""Kills packing at random moments and damages packs at random, in every format. Exits 1 on any wrong outcome.

Each trial runs in a forked process with a time limit, so a crash or a hang is seen as one.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import imgpack
from imgpack import augment
from imgpack.options import FORMATS, OpenOptions
from imgpack.tools.verify import verify

TIME_LIMIT = 120


def write_source(folder: Path, count: int) -> Path:
    """JPEGs large enough for a seek index, and a few PNGs."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class{number % 3}" / f"{number:03d}.{'png' if number % 12 == 5 else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        side = 40 if path.suffix == ".png" else 128
        Image.fromarray(rng.integers(0, 256, (side // 2, side // 2, 3), np.uint8)).resize((side, side)).save(path)
    return folder


def files_of(folder: Path) -> dict[str, bytes | None]:
    return {str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def in_child(work: Callable[[], object], kill_after: float | None = None) -> str:
    """What `work` returned, as text; or "killed"; or a line that starts with FAILED."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(TIME_LIMIT)
            os.write(writing, str(work()).encode())
        except BaseException:
            os.write(writing, b"FAILED: " + traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writing)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    with open(reading) as pipe:
        answer, status = pipe.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0 or answer:
        return answer
    return {-signal.SIGKILL: "killed", -signal.SIGALRM: "FAILED: it hung"}.get(status, f"FAILED: crashed, {status}")


def pictures(dataset: imgpack.Dataset) -> dict[str, tuple[int, bytes]]:
    """What a loader delivers, by key, leaving out what it reports as damaged."""
    loader = imgpack.Loader(
        dataset, 16, augment.training(24, dtype="uint8"), output="numpy", on_error="skip", threads=1
    )
    rows = [row for batch in loader for row in zip(batch.keys, batch.labels, batch.images, strict=True)]
    found = {key: (int(label), image.tobytes()) for key, label, image in rows if key not in loader.skipped}
    assert len(found) + len(loader.skipped) == len(dataset), "samples went missing uncounted"
    return found


def kill_trials(work: Path, source: Path, format: str, count: int, chance: random.Random) -> Counter[str]:
    """By turns: a new pack, one with the default file layout, one that replaces another, and an append."""
    half, outcomes = imgpack.open(source).filter(classes=["class0"], relabel=True), Counter[str]()
    imgpack.pack(half, work / "other", FORMATS[FORMATS.index(format) - 1], shard_size="40kB")
    imgpack.pack(half, work / "smaller", format, shard_size="40kB")
    scenes = [
        (None, {"shard_size": "40kB"}),
        (work / "other", {"shard_size": "40kB", "overwrite": True}),
        (work / "smaller", {"append": True}),
        (None, {}),
    ]
    for number, (before, options) in enumerate(scenes):
        target, run = work / "target", partial(imgpack.pack, source, work / "target", format, **options)

        def reset(before: Path | None = before, target: Path = target) -> None:
            shutil.rmtree(target, ignore_errors=True)
            if before:
                shutil.copytree(before, target)

        reset()
        started = time.perf_counter()
        in_child(run)
        seconds, wanted = time.perf_counter() - started, files_of(target)
        check = partial(after_kill, target, run, wanted, [list(imgpack.open(x)) for x in (target, before) if x])
        for _ in range(number, count, len(scenes)):
            for attempt in range(1, 50):  # a kill that comes too late does not count
                reset()
                if (ending := in_child(run, chance.uniform(0, seconds / attempt**0.5))).startswith(("killed", "FAIL")):
                    break
            outcomes[in_child(check) if ending == "killed" else f"FAILED: not killed: {ending}"] += 1
    return outcomes


def after_kill(target: Path, run: Callable[[], object], wanted: dict[str, bytes | None], whole: list[object]) -> str:
    try:
        found = list(imgpack.open(target))
    except imgpack.ImgpackError as error:
        assert len(whole) == 1 or (target / ".imgpack-partial/replacing.json").exists(), (
            f"the old pack is lost: {error}"
        )
        found = None
    assert found is None or found in whole, "it opens, but as neither the old pack nor the new"
    try:
        outcome = "resumed" if getattr(run(), "resumed", 0) else "started over"
    except imgpack.ImgpackError as error:
        assert found == whole[0] and "exists" in str(error), error
        shutil.rmtree(target / ".imgpack-partial", ignore_errors=True)
        outcome = "was complete"
    assert files_of(target) == wanted, "its bytes are not those of an uninterrupted run"
    return outcome


def damage_trials(work: Path, source: Path, format: str, count: int, chance: random.Random) -> Counter[str]:
    pack, outcomes = work / "damaged", Counter[str]()
    imgpack.pack(source, pack, format, shard_size=None if format in ("lmdb", "beton") else "150kB")
    check = partial(after_damage, pack, list(imgpack.open(pack)), pictures(imgpack.open(pack)))
    paths = sorted(filter(Path.is_file, pack.rglob("*")))
    for _ in range(count):
        # Half the time by size, which finds the images; else any file, which finds the small ones.
        (path,) = chance.choices(paths, [each.stat().st_size for each in paths] if chance.random() < 0.5 else None)
        original = path.read_bytes()
        damaged, at = bytearray(original), chance.randrange(len(original))
        if truncate := chance.random() < 0.3:
            del damaged[at:]
        else:
            damaged[at] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        outcome = in_child(check)
        with contextlib.suppress(ValueError):  # the manifest's white space carries nothing
            if path.name == "imgpack.json" and json.loads(damaged) == json.loads(original):
                outcome = outcome.replace("FAILED: unnoticed", "harmless")
        place = f" [{path.name} {'cut' if truncate else 'flipped'} at {at}]"
        outcomes[outcome + place * outcome.startswith("FAILED")] += 1
        path.write_bytes(original)
    return outcomes


def after_damage(pack: Path, samples: list[imgpack.Sample], loaded: dict[str, tuple[int, bytes]]) -> str:
    try:
        verdict = verify(str(pack), None, OpenOptions())
    except imgpack.ImgpackError:
        verdict = None
    try:
        dataset = imgpack.open(pack)
    except imgpack.ImgpackError:
        return "refused to open" if verdict is None or verdict.damaged_files else "FAILED: verify missed it"
    assert verdict is not None and len(dataset) == len(samples)
    refused = set()
    for number, sample in enumerate(samples):
        try:
            assert dataset[number] == sample, f"{sample.key} is wrong"
        except imgpack.DamagedError:
            refused.add(sample.key)
    assert refused == {name for name, _ in verdict.damaged_samples}, "verify names other samples"
    assert pictures(dataset) == {key: loaded[key] for key in loaded.keys() - refused}, "the loader's images are wrong"
    return (
        "refused a sample" if refused else "only verify is affected" if verdict.damaged_files else "FAILED: unnoticed"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--damages", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments, failed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    for format in arguments.formats:
        chance = random.Random(f"{arguments.seed} {format}")
        with tempfile.TemporaryDirectory(prefix="imgpack-faults-") as folder:
            work, source = Path(folder), write_source(Path(folder, "source"), 48)
            for name, trials in (("kills", kill_trials), ("damages", damage_trials)):
                outcomes = trials(work, source, format, getattr(arguments, name), chance)
                print(f"{format}, {outcomes.total()} {name}:", *(f"{n} {x};" for x, n in sorted(outcomes.items())))
                failed |= any(outcome.startswith("FAILED") for outcome in outcomes)
                sys.stdout.flush()
    print("FAILED" if failed else "No wrong sample, crash or hang.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
