"""What items of `to_torch` say of their pictures, and that programs which do not expect it go on working."""

import copy
import io

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_items_say_what_a_loaders_batch_says(shaped):
    recipe = A.Recipe([A.Resize(60), A.Pad((4, 6, 0, 0)), A.PadToBatch()])
    batch = next(iter(imgpack.Loader(shaped, 4, recipe)))
    for at, item in enumerate(shaped.to_torch(recipe, as_dict=True).__getitems__(range(4))):
        assert item["matrix"].equal(batch.matrices[at]) and item["size"].equal(batch.sizes[at])
        assert item["image_id"] == 100 + at and tuple(item["orig_size"]) == shaped[at].fields["mask"].shape
        assert item["bounds"].tolist() == [4, 6, *item["size"].flip(0).tolist()]


def test_each_view_has_its_own(shaped):
    _, target = shaped.to_torch([A.evaluation(16), A.evaluation(24)], ["mask"])[0]
    assert [size.tolist() for size in target["size"]] == [[16, 16], [24, 24]]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_the_default_collation_keeps_only_what_fields_names(shaped, workers):
    def first(*fields, **options):
        return next(iter(DataLoader(shaped.to_torch(A.segmentation(32), fields, **options), 3, num_workers=workers)))

    assert list(first("mask", as_dict=True)) == ["pixel_values", "mask"]
    _, targets = first("mask", "matrix", "image_id")
    assert type(targets) is dict and targets.keys() == {"mask", "matrix", "image_id"}
    assert targets["matrix"].shape == (3, 3, 3) and targets["image_id"].tolist() == [100, 101, 102]


def test_a_targets_keys_are_its_fields_alone_and_it_is_saved_as_those(shaped):
    _, target = shaped.to_torch(A.detection(32), ["boxes", "labels"])[0]
    assert list(target) == list({**target}) == ["boxes", "labels"] and "matrix" in target
    assert all(each.get("image_id") == 100 for each in (target.copy(), copy.copy(target), copy.deepcopy(target)))
    torch.save(target, saved := io.BytesIO())
    assert torch.load(io.BytesIO(saved.getvalue())).keys() == target.keys()


def test_a_worker_sends_it_along(shaped):
    stock = shaped.to_torch(A.detection(32, train=False), ["boxes"])
    items = next(iter(DataLoader(stock, 3, num_workers=1, collate_fn=list)))
    assert [target["image_id"] for _, target in items] == [100, 101, 102]
    assert items[2][1]["matrix"].equal(stock[2][1]["matrix"])


def test_items_without_fields_and_those_of_functions_have_only_what_is_asked_for(photos, shaped):
    dataset = imgpack.open(photos)
    assert list(dataset.to_torch(A.training(8), as_dict=True)[3]) == ["pixel_values", "labels"]
    assert dataset.to_torch(A.training(8), ["image_id"])[3][1]["image_id"] == 3
    assert list(shaped.to_torch(v2.ToImage(), ["boxes"])[1][1]) == ["boxes"]
    _, target = shaped.to_torch(v2.Resize(8), ["boxes", "image_id", "orig_size"])[1]
    assert target["image_id"] == 101 and target["orig_size"].tolist() == [160, 144]
