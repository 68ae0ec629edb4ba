"""Phrases that several parts of the report use."""

from imgpack.bench.results import Results


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def step_name(results: Results) -> str:
    if step_ms := results.options["step_ms"]:
        return f"a simulated accelerator step of {step_ms:g} ms"
    model, is_small = results.setup["model"], results.setup["model"] == "small"
    place = "the GPU" if results.setup["device"] == "cuda" else "one CPU thread" if is_small else "the CPU"
    precision = " in mixed precision" if results.setup["amp"] else ""
    return f"{'a toy network' if is_small else model}{precision} on {place}"
