"""From more than 8 bits to 8, and from transparent to opaque."""

import numpy as np
from PIL import Image

from imgpack.errors import ImageError

ValueRange = tuple[float, float]  # the values that become black and white
_NOTICEABLE = 0.01  # of a picture that is see-through; rounded corners are less


def to_8_bits(values: np.ndarray, bits: int, value_range: ValueRange | None, is_inverted: bool = False) -> Image.Image:
    """`values` is height x width, maybe x bands, of which the second or the fourth is alpha."""
    values = np.atleast_3d(values)
    is_float = values.dtype.kind == "f"
    full = 1 if is_float else 2 ** min(bits, 16) - 1
    colours, alpha = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    if value_range is None and not 0 <= colours.min() <= colours.max() <= full:
        least = np.nanmin(colours)
        most = np.nanmax(colours)
        cause = f"its {'float' if is_float else 'integer'} values run from {least:g} to {most:g}, outside 0 to {full}"
        cause = "its float values include NaN" if np.isnan(colours).any() else cause
        remedy = (
            "Keep them with --pixels native; or say which are black and white: `imgpack pack --value-range LOW,HIGH`"
        )
        raise ImageError(f"{cause}. {remedy}")
    low, high = value_range or (0, full)
    scaled = np.nan_to_num((colours.astype(np.float32) - low) * np.float32(255 / (high - low)))
    bands = np.concatenate([255 - scaled if is_inverted else scaled, alpha * np.float32(255 / full)], axis=2)
    pixels = np.rint(bands.clip(0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def has_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info


def opaque(image: Image.Image, background: str | None = None) -> Image.Image:
    """In RGB: over a background colour, or with the alpha dropped."""
    if has_alpha(image) and (background or image.mode == "P"):
        image = image.convert("RGBA")
        if background:
            image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def transparency_matters(image: Image.Image) -> bool:
    """Whether dropping the alpha bares what was meant to be hidden, or leaves nothing to see."""
    if not has_alpha(image):
        return False
    image = image.convert("RGBA")
    *colours, alpha = (np.asarray(band) for band in image.split())
    is_blank = all(np.ptp(band) == 0 for band in colours)
    return bool(alpha.mean() < 255 * (1 - _NOTICEABLE) or (is_blank and np.ptp(alpha) > 0))
