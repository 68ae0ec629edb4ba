"""What the golden tests compare, seen through the public surface alone. `write.py` records it with the same code."""

import hashlib
import inspect

import click
import numpy as np

import imgpack
from imgpack import augment, bench
from imgpack.cli import main

ROOT_MARK = b"/GOLDEN"  # stands for the golden folder in pickles, which hold absolute paths
TIME = 1_700_000_000 * 10**9  # given to the files that saved indexes describe, since git keeps no times
PRESETS = {
    "few": augment.training(40, dtype="uint8"),
    "extensive": augment.training(40, 0.4, dtype="uint8"),
    "heavy": augment.heavy(40, dtype="uint8"),
    "evaluation": augment.evaluation(40, interpolation="bicubic", dtype="uint8"),
    "normalised": augment.training(16, channels_last=True),
}
ORDERS = {
    "plain": {},
    "shuffled": {"shuffle": True},
    "block": {"shuffle": "block"},
    "balanced": {"weights": "balanced"},
    "second-rank": {"shuffle": True, "rank": 1, "world_size": 2, "pad": True},
}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def samples(dataset):
    rows = [[each.key, np.asarray(each.label).tolist(), each.extras, digest(each.data)] for each in dataset]
    return {"classes": dataset.classes, "label_type": str(getattr(dataset.labels, "dtype", None)), "rows": rows}


def loader(dataset, recipe=PRESETS["few"], **options):
    return imgpack.Loader(dataset, 3, recipe, output="numpy", **{"seed": 7, **options})


def batches(loader):
    """One pass: each batch's keys, and a digest of its images and labels."""
    return [
        [batch.keys, digest(batch.images.tobytes() + (b"" if batch.labels is None else batch.labels.tobytes()))]
        for batch in loader
    ]


def presets(dataset):
    """The digests of two epochs with each preset."""
    loaders = {name: loader(dataset, recipe, shuffle=True) for name, recipe in PRESETS.items()}
    return {name: digest(repr([batches(each), batches(each)]).encode()) for name, each in loaders.items()}


def public_objects():
    modules = {"imgpack": imgpack, "imgpack.augment": augment, "imgpack.bench": bench}
    found = {f"{prefix}.{name}": getattr(module, name) for prefix, module in modules.items() for name in module.__all__}
    for kind in (imgpack.Dataset, imgpack.Sample, imgpack.Loader, imgpack.Batch):
        members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
        found |= {f"imgpack.{kind.__name__}.{name}": member for name, member in members.items()}
    return found


def broken_parameters(then, now):
    """Those that went, moved or got another default. One that had to be given may gain a default."""

    def is_kept(name, place, default):
        return name in now and now[name][0] == place and (now[name][1] == default or "_empty" in default)

    return [name for name, (place, default) in then.items() if not is_kept(name, place, default)]


def parameters(thing):
    """The place (None for a keyword) and default of each parameter that users give."""
    made_by_imgpack = (imgpack.Dataset, imgpack.Sample, imgpack.Batch, bench.Job)
    if not callable(thing) or thing in made_by_imgpack or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return {}
    return {
        each.name: [None if each.kind == each.KEYWORD_ONLY else place, repr(each.default)]
        for place, each in enumerate(inspect.signature(thing).parameters.values())
        if each.kind != each.VAR_KEYWORD
    }


def command_line():
    """Each command's flags, their choices, and its arguments' places."""
    context, found = click.Context(main), {}
    for name in main.list_commands(context):
        found[name] = words = []
        for place, each in enumerate(main.get_command(context, name).params):
            if isinstance(each, click.Argument):
                words.append(f"argument {place} takes {each.nargs}")
                continue
            for flag in (*each.opts, *each.secondary_opts):
                words.append(flag if each.is_flag else f"{flag} VALUE")
                words += [f"{flag} {choice}" for choice in getattr(each.type, "choices", ())]
    return found
