"""Feeds the kernels damaged JPEGs and seek records: `NUMBA_BOUNDSCHECK=1 python tests/fuzz_kernels.py ROUNDS`.

Give it an empty NUMBA_CACHE_DIR, since cached kernels have no checks. An access out of bounds is an IndexError.
"""

import io
import json
import sys
from collections import Counter

import numpy as np
from PIL import Image

from imgpack.errors import ImageError
from imgpack.images.examine import as_array, examine
from imgpack.images.jpeg.cut import cut, work_size
from imgpack.images.jpeg.direct import SPARE, decode_region, room_needed
from imgpack.images.jpeg.lanes import BITS, new_work
from imgpack.images.resize.filters import resize_into
from tests.support import encoded, error_between, picture

rng = np.random.default_rng(0)
WIDTH, HEIGHT = 150, 131


def damaged(data, others):
    data, way = bytearray(data), rng.integers(7)
    reach = min(len(data), 700) if rng.random() < 0.5 else len(data)  # headers deserve half the attention
    for at in rng.integers(0, reach, rng.integers(1, 5)):
        if way < 2:
            data[at] ^= 1 << rng.integers(8)
        elif way == 2:
            data[at] = rng.choice([0, 0xFF, 0xD9, 0xD0, 0xC4, 0x11, 0x44])
        elif way == 3:
            data[at : at + 40] = rng.choice([rng.bytes(40), b"\xff\x00" * 20]).ljust(40)
    if way == 4:
        del data[at : at + rng.choice([1, 9, len(data)])]
    return others[rng.integers(len(others))] if way == 5 else bytes(data)


def resize(pixels, width, height, size, cubic):
    window, out = np.array([[0.0, width, 0, width, 0, height, 0, height]]), np.empty((1, 3, *size[::-1]), np.uint8)
    place = np.array([[0, 3 * width, 0, 0, width, height]])
    resize_into(as_array(pixels.tobytes()), place, window, np.zeros(1, bool), cubic, out)
    return out[0].transpose(1, 2, 0)


def main(rounds):
    styles = [{"subsampling": s, "optimize": s == 1, "restart_marker_blocks": r} for s in (0, 1, 2) for r in (0, 23)]
    jpegs = [
        encoded(picture(n, WIDTH, HEIGHT, 40), quality=95, orientation=6, **style) for n, style in enumerate(styles)
    ]
    jpegs.append(encoded(picture(9, WIDTH, HEIGHT, 40)[..., 0], quality=95))
    records, work, seen = [examine(jpeg).seek for jpeg in jpegs], new_work(2 << 20), Counter()
    for _ in range(rounds):
        which, target = rng.integers(len(jpegs)), rng.integers(4)
        data = damaged(jpegs[which], jpegs) if target & 1 else jpegs[which]
        record = damaged(records[which], records) if target & 2 else records[which]
        try:
            record = (rng.random() < 0.3 and examine(data, 1 << 22).seek) or record
        except ImageError:
            seen["rejected"] += 1
        (left, right), (top, bottom) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (WIDTH, HEIGHT))
        box, width, height = np.array([left, top, right, bottom, 1]), right - left, bottom - top
        arrays, out = (as_array(data), as_array(record), box), np.empty(3 * width * height + SPARE, np.uint8)
        seen["cut" if cut(*arrays, True, np.empty(work_size(len(data)), np.uint8))[0] else "not cut"] += 1
        taken = decode_region(*arrays, work[: BITS + room_needed(len(data), width, height)], out)
        seen["decoded" if taken else "not decoded"] += 1
        if target == 0:  # sound input still gives the right pixels, with work space that damage has been through
            expected = Image.open(io.BytesIO(data)).convert("RGB").crop(box[:4].tolist())
            assert taken and out[:-SPARE].tobytes() == expected.tobytes()
            size, cubic = tuple(rng.integers(1, 90, 2).tolist()), bool(rng.integers(2))
            across = expected.resize((size[0], height), Image.BICUBIC if cubic else Image.BILINEAR)
            reference = across.resize(size, Image.BICUBIC if cubic else Image.BILINEAR)
            assert error_between(resize(out[:-SPARE], width, height, size, cubic), reference) < 0.4
    print(json.dumps({name: seen[name] for name in ("rejected", "cut", "not cut", "decoded", "not decoded")}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
