"""Times the stratified split of a million samples with several classes each, and says how well it keeps the shares."""

import time

import numpy as np

from imgpack.packers.stratifying import deal_by_classes

SAMPLES, CLASSES, CLASSES_EACH = 1_000_000, 5_000, 3
SHARES = (0.8, 0.1, 0.1)

rng = np.random.default_rng(0)
chances = 1 / np.arange(1, CLASSES + 1) ** 1.6
drawn = rng.choice(CLASSES, SAMPLES * CLASSES_EACH, p=chances / chances.sum())
samples, labels = np.divmod(np.unique(rng.integers(SAMPLES, size=len(drawn)) * CLASSES + drawn), CLASSES)
ranks = rng.integers(1 << 56, size=SAMPLES)
totals = np.bincount(labels, minlength=CLASSES)


def report(name: str, sides: np.ndarray) -> None:
    held = np.array([np.bincount(labels[sides[samples] == side], minlength=CLASSES) for side in range(len(SHARES))])
    missing = (held.min(axis=0) == 0)[totals >= len(SHARES)]
    error = np.abs(held[1] / np.maximum(totals, 1) - SHARES[1])[totals >= 100].max()
    print(f"{name}: sides of {np.bincount(sides).tolist()}; {missing.sum()} of {len(missing)} classes miss a side;")
    print(f"  val's share of a class with 100 images or more is off by at most {error:.3f}")


report("At random", rng.choice(len(SHARES), SAMPLES, p=SHARES))
for name, groups in (("Stratified", ranks), ("In groups of about 5", ranks[rng.integers(SAMPLES // 5, size=SAMPLES)])):
    sides, started = np.full(SAMPLES, -1), time.process_time()
    deal_by_classes(sides, groups, (samples, labels), SHARES)
    report(f"{name}, {time.process_time() - started:.1f} s", sides)
