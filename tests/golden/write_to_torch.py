"""Pickles what `to_torch` gives for a recipe: `python -m tests.golden.write_to_torch NEW_FILE`.

The file in release_2 is from commit 04414b8, and is never written again.
"""

import os
import pickle
import sys
from pathlib import Path

import imgpack
from tests.golden.write import unrooted

RECIPE = imgpack.augment.detection(32, train=False)

if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.chdir(target.parent)
    stock = imgpack.open("shrunk").to_torch(RECIPE)
    stock[0]  # so that it holds all that it works out on first use
    target.write_bytes(unrooted(pickle.dumps(stock, 0)))
