"""Made copies of real photos, and sets of different pictures that look alike, for `near_duplicates.py`."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

_ORIENTATION = 0x0112
_REC_709 = (0.2126, 0.7152, 0.0722, 0)


def saved(image: Image.Image, kind: str = "JPEG", **settings: object) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, **settings)
    return out.getvalue()


def scaled(image: Image.Image, factor: float, how: int = Image.BICUBIC) -> Image.Image:
    return image.resize([max(round(side * factor), 1) for side in image.size], how)


def with_exif_turn(image: Image.Image) -> bytes:
    exif = Image.Exif()
    exif[_ORIENTATION] = 6
    return saved(image.transpose(Image.ROTATE_90), exif=exif)


def cropped(image: Image.Image, share: float) -> Image.Image:
    return ImageOps.crop(image, tuple(round(side * share) for side in image.size * 2))


COPIES: dict[str, Callable[[Image.Image], bytes]] = {
    "JPEG at quality 75": lambda image: saved(image),
    "JPEG at quality 20": lambda image: saved(image, quality=20),
    "WebP at quality 60": lambda image: saved(image, "WEBP", quality=60, method=0),
    "Half the size, as PNG": lambda image: saved(scaled(image, 0.5), "PNG", compress_level=1),
    "Half the size, quality 50": lambda image: saved(scaled(image, 0.5), quality=50),
    "Enlarged by a third": lambda image: saved(scaled(image, 4 / 3, Image.BILINEAR)),
    "Squashed to 224 x 224": lambda image: saved(image.resize((224, 224), Image.BILINEAR)),
    "Nearest pixel, to 0.4": lambda image: saved(scaled(image, 0.4, Image.NEAREST)),
    "Short side of 64": lambda image: saved(scaled(image, 64 / min(image.size))),
    "Shrunk to 32 x 32": lambda image: saved(image.resize((32, 32))),
    "Grey": lambda image: saved(image.convert("L")),
    "Grey by Rec. 709": lambda image: saved(image.convert("L", _REC_709)),
    "Turned by EXIF": with_exif_turn,
    "10% darker": lambda image: saved(ImageEnhance.Brightness(image).enhance(0.9)),
    "1% cut from each edge": lambda image: saved(cropped(image, 0.01)),
    "5% cut from each edge": lambda image: saved(cropped(image, 0.05)),
}


def on_white(thing: Image.Image, share: float, side: int = 256) -> Image.Image:
    """In the middle, with its long side at that share of the picture's."""
    thing = scaled(thing, share * side / max(thing.size))
    canvas = Image.new("RGB", (side, side), "white")
    canvas.paste(thing, ((side - thing.width) // 2, (side - thing.height) // 2), thing)
    return canvas


def coco_objects(data: Path) -> Iterator[Image.Image]:
    """Cut out along their outlines."""
    import imgpack

    for split in ("train2017", "val2017"):
        annotations = data / f"coco/annotations/instances_{split}.json"
        for sample in imgpack.open(data / "coco" / split, annotations=annotations):
            pixels = sample.decode()
            for box, mask in zip(sample.fields["boxes"], sample.fields["masks"], strict=True):
                left, top, right, bottom = box.round().astype(int)
                if min(right - left, bottom - top) >= 40:
                    part = np.s_[top:bottom, left:right]
                    yield Image.fromarray(np.dstack([pixels[part], 255 * mask[part]]))


def as_disc(photo: Image.Image) -> Image.Image:
    """So that all have the same outline, as coins or pills do."""
    disc, alpha = ImageOps.fit(photo, (128, 128)), Image.new("L", (128, 128))
    ImageDraw.Draw(alpha).ellipse((0, 0, 127, 127), 255)
    disc.putalpha(alpha)
    return disc


def with_passer_by(scene: Image.Image, thing: Image.Image, seed: int) -> Image.Image:
    """A frame from a fixed camera: the thing, at a third of the scene's height, stands somewhere in it."""
    thing, frame = scaled(thing, scene.height / 3 / max(thing.size)), scene.copy()
    corner = np.random.default_rng(seed).integers(np.subtract(scene.size, thing.size))
    frame.paste(thing, tuple(corner.tolist()), thing)
    return frame


def page_of_text(seed: int) -> Image.Image:
    rng, page = np.random.default_rng(seed), Image.new("L", (420, 594), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default()
    for top in range(40, 550, 16):
        draw.text((40, top), "".join(rng.choice(list("etaoinshrdlucmfwyp    "), 66)), font=font)
    return page.convert("RGB")
