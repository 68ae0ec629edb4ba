"""`weights="balanced"` for objects and multi-label rows."""

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack.dataset import view_of
from imgpack.loader.order import sample_weights
from tests.support import annotated

CLASSES = [["common"] * 3] * 15 + [["common", "rare"]] + [["middling"]] * 4 + [[]]
FACTORS = [1] * 15 + [4] + [2] * 4 + [1]


@pytest.fixture(params=["objects", "multi-label"])
def dataset(request, tmp_path):
    images = annotated.write(tmp_path / "images", {f"{at:02d}.jpg": annotated.IMAGE for at in range(len(CLASSES))})
    table = tmp_path / "table.csv"
    if request.param == "objects":
        rows = [f"{at:02d}.jpg,2,2,9,9,{name}" for at, names in enumerate(CLASSES) for name in names]
        table.write_text("\n".join(["image,xmin,ymin,xmax,ymax,label", *rows]))
        return imgpack.open(images, annotations=table)
    columns = ["common", "middling", "rare"]
    rows = [f"{at:02d}.jpg," + ",".join(str(int(x in names)) for x in columns) for at, names in enumerate(CLASSES)]
    table.write_text("\n".join([f"image,{','.join(columns)}", *rows]))
    return imgpack.open(images, labels=table, label_column=columns)


def test_an_image_counts_as_much_as_its_rarest_class(dataset):
    assert sample_weights(view_of(dataset), "balanced").tolist() == FACTORS
    assert sample_weights(view_of(dataset.subset([20, 15, 0, 1, 2])), "balanced").tolist() == [1, 2, 1, 1, 1]
    assert sample_weights(view_of(dataset.subset([20])), "balanced").tolist() == [1]


def test_the_loader_draws_by_those_factors(dataset):
    def draws(weights):
        loader = imgpack.Loader(dataset, 32, A.Recipe([A.Resize((8, 8))]), weights=weights, output="numpy")
        return np.concatenate([batch.indices for _ in range(3) for batch in loader]).tolist()

    assert draws("balanced") == draws(FACTORS) != draws([1] * len(FACTORS))
