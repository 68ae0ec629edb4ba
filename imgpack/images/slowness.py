"""Which files load slowly, and what would speed them up."""

from collections.abc import Mapping

from imgpack.images import stored_png
from imgpack.images.decode import Buffer, as_array, extension
from imgpack.images.jpeg.segments import has_four_inks, has_several_scans

PROGRESSIVE = "progressive JPEG"
USUAL_PNG = "PNG"
_UNUSUAL_PNG = "unusual PNG"
_NAMES = {"webp": "WebP", "jp2": "JPEG 2000", "heic": "HEIF"}
OFTEN_MENDED = (PROGRESSIVE, _UNUSUAL_PNG, "BMP", "PPM", "TIFF", "GIF")  # by --encode lossless


def slow_kind(data: Buffer) -> str:
    """The file's kind, if it loads several times as slowly as a baseline JPEG; otherwise an empty string."""
    kind = extension(data)
    if kind == "jpg":
        if has_several_scans(bytes(data)):
            return PROGRESSIVE
        return "CMYK JPEG" if has_four_inks(bytes(data)) else ""
    if kind == "png":
        return "" if stored_png.view(data) is not None else _kind_of_png(data)
    return "" if kind == "bin" else _NAMES.get(kind, kind.upper())


def _kind_of_png(data: Buffer) -> str:
    from imgpack.images.png.chunks import is_usual_png

    return USUAL_PNG if is_usual_png(as_array(data)) else _UNUSUAL_PNG


def slowness(counts: Mapping[str, int], total: int, is_lossless: bool) -> list[str]:
    """Describes the counts of `slow_kind` in sentences. `is_lossless` says that --encode lossless was already used."""
    fraction = sum(counts.values()) / total
    kinds = sorted(counts, key=lambda kind: -counts[kind])
    percent = "under 1%" if fraction < 0.01 else f"{fraction:.0%}"
    sentences = [f"{percent} of the images: " + ", ".join(f"{kind} ({counts[kind]:,})" for kind in kinds)]
    mended = [] if is_lossless else [kind for kind in kinds if kind in OFTEN_MENDED]
    if mended:
        scope = PROGRESSIVE if mended == [PROGRESSIVE] else f"most files of these kinds: {', '.join(mended)}"
        sentences.append(f"Packing with --encode lossless keeps every pixel, and speeds up {scope}.")
    if rest := [kind for kind in kinds if kind not in mended]:
        outcome = "found no faster form" if is_lossless else "seldom helps"
        others = "--encode jpeg loses a little, and --encode pixels takes more room"
        sentences.append(f"For {', '.join(rest)}, --encode lossless {outcome}; {others}.")
    return sentences
