"""What `to_torch` must keep although a DataLoader takes a batch apart and a transform sees one sample."""

import copy
import io
import os

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import imgpack
from imgpack import augment as A
from tests.support import encoded, write_files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "error::imgpack.ImgpackWarning")


@pytest.fixture(scope="module")
def greys(tmp_path_factory):
    """Four flat pictures of one size, each a class of its own."""
    root = tmp_path_factory.mktemp("greys")
    write_files(root, {f"c{n}/x.png": encoded(torch.full((20, 30, 3), 80 * n).byte().numpy(), "PNG") for n in range(4)})
    return imgpack.open(root)


@pytest.mark.parametrize("mix", [A.MixUp(50), A.CutMix(50), A.RandomChoice([A.MixUp(50), A.CutMix(50)])], ids=repr)
def test_images_mix_with_others_though_the_recipe_fixes_no_size(greys, mix):
    torch.manual_seed(0)
    ((images, labels),) = DataLoader(greys.to_torch(A.Recipe([A.Resize(10), mix])), 4)
    assert ((labels > 0).sum(1) == 2).all()
    assert torch.allclose(images.mean((1, 2, 3)), labels @ (torch.arange(4) * 80 / 255), atol=1e-5)


def test_images_of_unlike_sizes_are_not_mixed_in_silence(packs):
    with pytest.raises(imgpack.ImgpackError, match="comes out as"):
        next(iter(DataLoader(imgpack.open(packs["hdf5"]).to_torch(A.Recipe([A.MixUp()])), 8, collate_fn=list)))


@pytest.mark.parametrize("views", [None, 2])
def test_a_mosaic_shows_other_samples_and_keeps_each_ones_size(shaped, views):
    torch.manual_seed(0)
    recipe = A.Recipe([A.Mosaic(), A.Normalize()])
    stock = shaped.to_torch([recipe] * views if views else recipe, ["id", "mask", "masks", "pair"])
    (items,) = DataLoader(stock, 12, collate_fn=list)
    if views:
        items = [(images[1], {name: each[1] for name, each in target.items()}) for images, target in items]
    for sample, (image, target) in zip(shaped, items, strict=True):
        assert image.shape[1:] == target["mask"].shape == target["masks"].shape[1:] == sample.fields["mask"].shape
        assert target["pair"].shape[1:] == sample.fields["pair"].shape[:2]
    assert max(len((target["id"] // 10).unique()) for _, target in items) > 1


@pytest.mark.parametrize("workers", [0, 1])
def test_channels_last_survives_the_default_collation(shaped, workers):
    def first(channels_last):
        stock = shaped.to_torch(A.evaluation(32, 40, channels_last=channels_last), ["pair"], as_dict=True)
        return next(iter(DataLoader(stock, 4, num_workers=workers)))

    plain, batch = first(False), first(True)
    for name, images in batch.items():
        assert type(images) is torch.Tensor and torch.equal(images, plain[name])
        assert images.is_contiguous(memory_format=torch.channels_last) and not images.is_contiguous()


def test_a_channels_last_item_is_used_as_any_tensor(greys):
    stock = greys.to_torch(A.evaluation(8, channels_last=True))
    image, _ = stock[1]
    torch.save(image, saved := io.BytesIO())
    (((sent, _),),) = DataLoader(stock, batch_sampler=[[1]], num_workers=1, collate_fn=list)
    for same in (
        torch.load(io.BytesIO(saved.getvalue())),
        copy.deepcopy(image),
        sent,
        image + 0,
        v2.Identity()(+image),
    ):
        assert torch.equal(same, image)
    assert torch.stack([image, image], dim=1).shape == (3, 2, 8, 8) and image.numpy().shape == (3, 8, 8)
    assert torch.stack([image, image], axis=1).shape == (3, 2, 8, 8)


@pytest.mark.parametrize("labels_getter", ["default", None])
def test_sanitizing_drops_all_of_an_objects_values(shaped, labels_getter):
    sanitize = v2.SanitizeBoundingBoxes(min_area=1500, labels_getter=labels_getter)
    transform = v2.Compose([v2.ToImage(), v2.Compose([sanitize]), v2.Pad(3)])
    dropped = 0
    for sample, (_, target) in zip(shaped, shaped.to_torch(transform), strict=False):
        is_kept = sample.fields["area"] >= 1500
        dropped += (~is_kept).sum()
        assert all(target[name].tolist() == sample.fields[name][is_kept].tolist() for name in ("id", "labels"))
        assert target["keypoints"].tolist() == (sample.fields["keypoints"][is_kept, :, :2] + 3).tolist()
        assert len(target["visibility"]) == len(target["boxes"]) == is_kept.sum()
    assert dropped and transform.transforms[1].transforms == [sanitize]


def test_a_function_that_drops_boxes_alone_is_named(shaped):
    def transform(image, target):
        return image, target | {"boxes": target["boxes"][:0], "labels": target["labels"][:0]}

    with pytest.warns(imgpack.ImgpackWarning, match="number of boxes but not of id"):
        shaped.to_torch(transform, ["boxes", "labels", "id"])[0]


def stacked(items):
    return torch.stack([image for image, _ in items]), torch.tensor([label for _, label in items])


@pytest.mark.slow
@pytest.mark.parametrize("collate", [None, stacked])
@pytest.mark.parametrize("sharing", ["file_descriptor", "file_system"])
def test_a_workers_batch_is_never_overwritten_while_any_view_of_it_is_kept(greys, collate, sharing):
    order = torch.randint(4, (40, 2), generator=torch.Generator().manual_seed(0)).tolist()
    loader = DataLoader(
        greys.to_torch(A.evaluation(8, dtype="uint8")),
        batch_sampler=[*order, [1]],
        num_workers=1,
        collate_fn=collate,
        worker_init_fn=lambda _: torch.multiprocessing.set_sharing_strategy(sharing),
    )
    kept = [(images.numpy()[-1], labels[-1]) for step, (images, labels) in enumerate(loader) if step % 3 != 2]
    assert len(kept) == 28 and all((image == 80 * int(label)).all() for image, label in kept)


def test_a_worker_uses_the_memory_of_dropped_batches_again(greys):
    loader = DataLoader(greys.to_torch(A.evaluation(8)), batch_sampler=[[0, 1]] * 40, num_workers=1)
    files = {os.fstat(images.untyped_storage()._get_shared_fd()).st_ino for images, _ in loader}
    assert len(files) <= 6


def open_descriptors():
    return len(os.listdir("/dev/fd"))


def test_a_worker_that_stacks_each_samples_views_does_not_run_out_of_descriptors(greys):
    def collate(items):
        before = open_descriptors()
        stacks = [torch.stack(views) for views, _ in items]
        return torch.stack(stacks), open_descriptors() - before

    stock = greys.to_torch([A.evaluation(8, dtype="uint8")] * 2)
    order = [0, 1, 2, 3] * 100
    ((images, opened),) = DataLoader(stock, batch_sampler=[order], num_workers=1, collate_fn=collate)
    assert opened < 150 and images[:, 1, 0, 0, 0].tolist() == [80 * number for number in order]


def test_a_worker_keeps_no_memory_of_sizes_that_it_has_outgrown(greys):
    def collate(items):
        return torch.stack([image for image, _ in items]).sum(), open_descriptors()

    growing = [[0] * count for count in range(1, 30)]
    loader = DataLoader(greys.to_torch(A.evaluation(8)), batch_sampler=growing, num_workers=1, collate_fn=collate)
    counts = [count for _, count in loader]
    assert max(counts) - min(counts) < 20
