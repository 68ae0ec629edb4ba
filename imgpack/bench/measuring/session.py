"""One run from start to end: scratch space, sample, packs, cases."""

import contextlib
import dataclasses
import fcntl
import functools
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from imgpack.augment import Recipe, presets
from imgpack.augment.recipe import outline
from imgpack.bench.loaders import FOLDER, TORCHVISION
from imgpack.bench.measuring import machine, page_cache, server
from imgpack.bench.measuring.cases import CasePlanner
from imgpack.bench.measuring.corpus import Corpus, draw
from imgpack.bench.measuring.forks import Forks
from imgpack.bench.measuring.packs import pack_formats, pack_remedies
from imgpack.bench.measuring.runner import Runner
from imgpack.bench.measuring.timetable import Timetable
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import Case, Results
from imgpack.dataset import View
from imgpack.errors import ImgpackError, OptionError, explained, printable, warn
from imgpack.storage import is_inside
from imgpack.tools.compiling import compile_everything

_CACHE_SHARE = 0.7  # of memory; training needs the rest


def measure(
    view: View,
    source: dict[str, Any],
    output: Path,
    options: BenchOptions,
    wanted: Callable[[Case], bool],
    started: float,
) -> Results:
    path = output / "results.json"
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(_scratch(view, output, options))
        earlier = Results.load(path) if path.exists() else None
        announce = stack.enter_context(_progress(options, started))
        forks = stack.enter_context(contextlib.closing(Forks(scratch / "log")))
        forks.prepare(functools.partial(machine.preload, scratch))
        announce("Compiling kernels", None)
        compile_everything()
        announce("Drawing a sample", None)
        corpus = draw(view, scratch, options)
        announce("Importing torch and the other loaders", None)
        (described,), _ = forks.run([machine.describe], 300)
        described.pop("other_cores", None)
        setup = _settle(options, described, source, corpus)
        packs = pack_formats(corpus, list(options.formats), lambda what: announce(what, None))
        results = Results(json.loads(json.dumps(options.recorded())), source, described, corpus.facts, setup, packs)
        results.remedies = pack_remedies(corpus, options.formats[0], setup["size"], lambda what: announce(what, None))
        if earlier and not earlier.complete:
            _continue(results, earlier, path)

        announce("Loading kernels", None)
        studied = ("few", "extensive", "heavy") if "packing" in options.studies else ()
        recipes = {name: presets.named(name, setup["size"]) for name in studied}
        recipes[options.recipe_name] = options.recipe_at(setup["size"])
        paths = [str(scratch / name) for name in (FOLDER, *packs, *results.remedies)]
        forks.prepare(functools.partial(machine.load_kernels, paths, list(recipes.values()), list(options.fields)))
        url = stack.enter_context(server.serve(scratch, options.delay_ms))
        forks.run([], 0)  # wait, so that no case's time includes that

        runner = Runner(options, results, path, corpus, recipes, forks, url, announce)
        _run_cases(runner, wanted, started + options.budget)
    results.complete = True
    return results


def _run_cases(runner: Runner, wanted: Callable[[Case], bool], deadline: float) -> None:
    results = runner.results
    setup = runner.results.setup
    planner = CasePlanner(runner.options, results.machine["cores"], setup["cache"], results.sample["classes"], wanted)
    if not setup.get("workers"):
        setup["baseline"] = runner.best_baseline(planner.baselines())
        setup["workers"] = runner.best_workers(dataclasses.replace(planner, baseline=setup["baseline"]).tuning())
    settled = {"baseline": setup["baseline"], "best_workers": setup["workers"], "remedies": list(results.remedies)}
    planner = dataclasses.replace(planner, **settled)
    timetable = Timetable(runner, deadline)
    timetable.first_round(planner.case_sets())
    timetable.first_round([planner.challenger(results)])
    timetable.further_rounds()
    for row in results.find(stage="pack"):
        if row.rate:
            results.packs[row.case.storage]["seconds"] = results.sample["count"] / row.rate


def _settle(options: BenchOptions, described: dict[str, Any], source: dict[str, Any], corpus: Corpus) -> dict[str, Any]:
    """Decide what the options left open."""
    if "status" in described:
        raise ImgpackError(f"torch cannot describe this machine ({described['reason']}). Check its installation.")
    if options.model not in (None, "small", *described.pop("models")):
        raise OptionError(f"model is {options.model!r}; expected 'small' or a torchvision classifier, like 'resnet18'.")
    if options.device == "cuda" and not described["gpu"]:
        raise OptionError("device is 'cuda', but torch finds no GPU. Leave it out, or simulate one with --step-ms.")
    device = options.device or ("cuda" if described["gpu"] else "cpu")
    fits = source["bytes"] < _CACHE_SHARE * described["memory"]
    wanted = options.cache or ("warm" if fits else "cold")
    refusal = page_cache.evict(corpus.files(FOLDER)) if wanted == "cold" else ""
    side = corpus.facts["short_side"]
    size = options.size or (options.usual_size if side > 128 else side)
    if isinstance(options.recipe, Recipe):
        size = int(outline(options.recipe).sizes[0].max())
    usual_model = "resnet18" if device == "cuda" else "small"
    return {
        "size": size,
        "device": device,
        "model": None if options.step_ms else options.model or usual_model,
        "amp": device == "cuda" if options.amp is None else options.amp,
        "baseline": TORCHVISION,
        "paces": {},  # by loader: the milliseconds of the step that checks its curve
        "fits_in_memory": fits,
        "cache": "warm" if refusal else wanted,
        "cold_refused": refusal,
    }


def _continue(results: Results, earlier: Results, path: Path) -> None:
    if all(getattr(results, part) == getattr(earlier, part) for part in ("options", "source", "machine", "sample")):
        results.rows = earlier.rows
        results.setup |= {name: earlier.setup.get(name) for name in ("baseline", "workers", "paces")}
    else:
        warn(f"{path}: the interrupted run had other data, options or versions, so this one starts over.")


@contextlib.contextmanager
def _scratch(view: View, output: Path, options: BenchOptions) -> Iterator[Path]:
    """A scratch folder named after the locked output folder, so that the next run removes what a killed one left."""
    parent = Path(options.scratch or output).expanduser().resolve()
    for place, option in ((output, "-o"), (parent, "--scratch")):
        for root in view.roots:
            if is_inside(place, root):
                raise ImgpackError(f"{place}: this is inside the source {root}. Give {option} a place outside it.")
    scratch = parent / f"imgpack-scratch-{hashlib.sha256(os.fsencode(output.resolve())).hexdigest()[:12]}"
    with contextlib.ExitStack() as stack:
        with explained(output, "Give -o a folder that you can write to."):
            output.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(output, os.O_RDONLY))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ImgpackError(f"{output}: another run is writing here. Wait for it, or give another -o.") from None
        except OSError:
            pass  # some network file systems have no locks
        shutil.rmtree(scratch, ignore_errors=True)
        with explained(parent, "Give --scratch a folder you can write to."):
            scratch.mkdir(0o700, parents=True)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


@contextlib.contextmanager
def _progress(options: BenchOptions, started: float) -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal; elsewhere, a line for each step of the set-up and each tenth of the cases."""
    console = Console(stderr=True, quiet=not options.progress)
    tenths = set[int]()
    text = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.BarColumn(20), progress.TaskProgressColumn(), progress.TimeElapsedColumn(), text)
    is_hidden = not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=1, disable=is_hidden) as bar:
        task = bar.add_task("", total=1)

        def announce(what: str, share: float | None) -> None:
            done = max(share or 0, min((time.monotonic() - started) / options.budget, 1))
            bar.update(task, description=printable(what), completed=done)
            if not console.is_terminal and (share is None or int(10 * done) not in tenths):
                tenths.add(int(10 * done))
                console.out(f"{done:4.0%} {printable(what)}", highlight=False)

        yield announce
