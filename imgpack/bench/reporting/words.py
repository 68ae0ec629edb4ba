"""Phrases that several parts of the report use."""

from imgpack.bench.loaders import TORCHVISION
from imgpack.bench.results import Results


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def baseline_name(results: Results) -> str:
    if results.baseline != TORCHVISION:
        return results.baseline.capitalize()
    return "torchvision v2" if results.sample.get("fields") else "ImageFolder"


def work_sentence(results: Results) -> str:
    """The recipe, and the fields that go with it."""
    name = results.options["recipe"]
    fields = results.sample.get("fields")
    recipe = "your own recipe" if name == "own" else f'the recipe "{name}"'
    loaded = f"images and their {', '.join(fields)}" if fields else "images"
    return f"The loaders augment the {loaded} with {recipe}, at {results.setup['size']} pixels."


def step_name(results: Results) -> str:
    if step_ms := results.options["step_ms"]:
        return f"a simulated accelerator step of {step_ms:g} ms"
    model = results.setup["model"]
    is_small = results.setup["model"] == "small"
    on_the_cpu = "one CPU thread" if is_small else "the CPU"
    place = "the GPU" if results.setup["device"] == "cuda" else on_the_cpu
    precision = " in mixed precision" if results.setup["amp"] else ""
    return f"{'a toy network' if is_small else model}{precision} on {place}"
