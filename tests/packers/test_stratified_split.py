"""`--split` for samples that have any number of classes."""

import numpy as np
import pytest

import imgpack
from imgpack.packers.stratifying import deal_by_classes
from tests.support import annotated, encoded, picture


def dealt(flags, shares, groups=None, sides=None, seed=0):
    """`flags` has a row for each sample, and a column for each class."""
    ranks = np.random.default_rng(seed).integers(1 << 56, size=len(flags))
    sides = np.full(len(flags), -1) if sides is None else sides.copy()
    deal_by_classes(sides, ranks if groups is None else ranks[groups], flags.nonzero(), shares)
    return sides


def by_side(flags, sides):
    return np.array([flags[sides == side].sum(axis=0) for side in range(sides.max() + 1)])


def long_tailed(count, classes, seed=0):
    return np.random.default_rng(seed).random((count, classes)) < 0.5 / np.arange(1, classes + 1) ** 1.3


@pytest.mark.parametrize("seed", range(5))
def test_every_class_reaches_every_side_and_keeps_the_shares(seed):
    flags, shares = long_tailed(2000, 80, seed), (0.8, 0.1, 0.1)
    sides = dealt(flags, shares, seed=seed)
    held, totals = by_side(flags, sides), flags.sum(axis=0)
    assert np.bincount(sides).tolist() == [1600, 200, 200]
    assert (totals == 3).any() and held[:, totals >= 3].min() == 1
    assert held[0, totals > 0].min() == 1
    errors = np.abs(held - np.outer(shares, totals))
    assert errors[:, 1:].max() < 3 and errors[:, 0].max() < 0.02 * totals[0]  # the commonest makes up the sides' sizes
    assert abs((sides[~flags.any(axis=1)] == 0).mean() - 0.8) < 0.005


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_of_classes_with_two_samples_each_is_on_both_sides(seed):
    flags = np.eye(40, 39, dtype=bool) | np.eye(40, 39, -1, dtype=bool)
    flags = flags[:, np.random.default_rng(seed).permutation(39)]
    assert (by_side(flags, dealt(flags, (0.5, 0.5), seed=seed)) == 1).all()


def test_many_rare_classes_do_not_swell_a_small_side():
    flags = np.eye(50, dtype=bool).repeat(2, axis=0)
    sides = dealt(flags, (0.9, 0.1))
    assert np.bincount(sides).tolist() == [90, 10] and by_side(flags, sides)[0].min() == 1


def test_groups_stay_whole_and_bring_rare_classes_to_every_side():
    flags, groups = long_tailed(3000, 60), np.random.default_rng(1).integers(500, size=3000)
    sides = dealt(flags, (0.8, 0.2), groups)
    assert len(set(zip(groups, sides, strict=True))) == len(set(groups))
    assert abs((sides == 1).mean() - 0.2) < 0.01
    in_several = [len(set(groups[column])) > 1 for column in flags.T]
    assert by_side(flags, sides)[:, in_several].min() > 0


def test_a_few_large_groups_leave_no_side_empty():
    groups = np.repeat([0, 1, 2], [50, 40, 45])
    assert set(dealt(np.eye(3, dtype=bool)[groups], (0.9, 0.05, 0.05), groups)) == {0, 1, 2}


def test_settled_samples_stay_and_new_ones_fill_up_each_class():
    flags = np.eye(2, dtype=bool)[np.arange(100) % 2]
    settled = np.where(np.arange(100) < 20, np.arange(100) % 2, -1)  # all of one class in train, and the other in val
    sides = dealt(flags, (0.8, 0.2), sides=settled)
    assert (sides[:20] == settled[:20]).all() and by_side(flags, sides).tolist() == [[40, 40], [10, 10]]


def test_samples_with_no_classes_at_all_are_divided():
    assert np.bincount(dealt(np.zeros((10, 3), bool), (0.7, 0.3))).tolist() == [7, 3]


def write_images(root, count):
    return annotated.write(root, {f"{at:02d}.jpg": encoded(picture(at, 16, 16)) for at in range(count)})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["objects", "multi-label"])
def test_a_pack_and_its_append_are_stratified(kind, tmp_path):
    def pack(count, **options):
        table = tmp_path / "table.csv"
        if kind == "objects":
            rows = [f"{at:02d}.jpg,2,2,9,9,{name}" for at in range(count) for name in (f"c{at // 5}", "all", "all")]
            table.write_text("\n".join(["image,xmin,ymin,xmax,ymax,label", *rows]))
            options["annotations"] = table
        else:
            table.write_text("\n".join(["image,labels", *(f"{at:02d}.jpg,c{at % 8} all" for at in range(count))]))
            options |= {"labels": table, "label_separator": " "}
        imgpack.pack(write_images(tmp_path / "images", count), tmp_path / "pack", **options)
        val = imgpack.open(tmp_path / "pack/val")
        each = [set(x.fields["labels"].tolist()) if kind == "objects" else x.label.nonzero()[0] for x in val]
        return {sample.key for sample in val}, np.bincount([label for labels in each for label in labels]).tolist()

    keys, counts = pack(40, split=(0.8, 0.2))
    assert counts == [8] + [1] * 8
    more_keys, counts = pack(80, append=True)
    assert keys < more_keys and counts == [16] + ([1] * 16 if kind == "objects" else [2] * 8)
