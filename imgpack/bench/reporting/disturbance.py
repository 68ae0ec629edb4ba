"""Whether other work took the CPUs during a run, and how far that may have moved its figures."""

from typing import NamedTuple

from imgpack.bench.results import Results

# Other work is reported if it takes either this share of the cores, or this many cores.
_NOTICED_SHARE = 0.125
_NOTICED_CORES = 0.5

_MOST_SHARE = 0.9


class Disturbance(NamedTuple):
    warning: str = ""
    slack: float = 1.0  # the factor by which it may have slowed any one row


def disturbance(results: Results) -> Disturbance:
    """From the warm cases. In the others, the system's own work for us would count as someone else's."""
    rounds: dict[int, list[dict]] = {}
    for row in results.find(cache="warm"):
        for number, run in enumerate(row.runs):
            if run["other_cores"] is not None:
                rounds.setdefault(number, []).append(run)
    cores = results.machine["cores"]
    worst = max(map(_taken, rounds.values()), default=0)
    if worst < min(_NOTICED_SHARE * cores, _NOTICED_CORES):
        return Disturbance()
    mean = _taken([run for runs in rounds.values() for run in runs])
    warning = f"Other work took {mean:.1f} of the {cores} cores during this run, and {worst:.1f} in its worst round."
    return Disturbance(f"{warning} Repeat it on a quiet machine.", 1 / (1 - min(mean / cores, _MOST_SHARE)))


def _taken(runs: list[dict]) -> float:
    return sum(run["other_cores"] * run["wall_s"] for run in runs) / sum(run["wall_s"] for run in runs)
