"""Counts the pictures that decode, but perhaps not as their owner intends, and warns once for each kind."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from imgpack.errors import warn
from imgpack.images.decode import Decoded
from imgpack.images.tones import opaque, transparency_matters

_ALL_BUT_HOT = 0.999  # of a picture's values; a sensor has a few stuck pixels
_DARK = 64  # of 255: the most that 14 bits reach in a 16-bit file
HIDDEN_TURN = (
    "have an EXIF rotation that keeps their size, so their annotations are taken to be of the turned picture",
    "Check them with `imgpack preview`; if they were drawn before the turn, remove the images' EXIF tags",
)


class Look(NamedTuple):
    """What is notable about one picture."""

    brightest: int | None = None  # of 255, if the file has more than 8 bits
    is_transparent: bool = False
    is_stack: bool = False
    hides_its_turn: bool = False  # EXIF turns it but keeps its size, and its mask or pair has no such tag
    has_extra_bands: bool = False
    has_depth: bool = False  # more than 8 bits, or floats
    loses_depth: bool = False  # it is rewritten in 8 bits, and no --value-range was given

    @classmethod
    def of(cls, decoded: Decoded) -> "Look":
        brightest = None
        if decoded.is_deep:
            brightest = int(np.quantile(np.asarray(opaque(decoded.image)), _ALL_BUT_HOT, method="higher"))
        return cls(
            brightest,
            transparency_matters(decoded.image),
            decoded.is_stack,
            has_extra_bands=decoded.has_extra_bands,
            has_depth=decoded.is_deep or decoded.is_float,
        )

    def with_pairs(self, pairs: "list[Look]") -> "Look":
        """Adds the extra bands or the depth that the image's paired pictures lose."""
        looks = [self, *pairs]
        return self._replace(
            has_extra_bands=any(look.has_extra_bands for look in looks),
            loses_depth=any(look.loses_depth for look in looks),
        )


@dataclasses.dataclass
class Doubts:
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    examples: dict[str, str] = dataclasses.field(default_factory=dict)  # a key for each kind
    brightest: int = 0  # among the dark ones

    def add(self, key: str, look: Look) -> None:
        if look == Look():
            return
        is_dark = look.brightest is not None and look.brightest <= _DARK
        kinds = {"deep": look.brightest is not None, "dark": is_dark}
        kinds |= {"transparent": look.is_transparent, "stack": look.is_stack, "turned": look.hides_its_turn}
        kinds |= {"bands": look.has_extra_bands, "flattened": look.loses_depth}
        doubts = [kind for kind, applies in kinds.items() if applies]
        brightest = (look.brightest or 0) if is_dark else 0
        self._merge(Doubts(dict.fromkeys(doubts, 1), dict.fromkeys(doubts, key), brightest))

    @classmethod
    def of_all(cls, parts: Iterable["Doubts"]) -> "Doubts":
        whole = cls()
        for part in parts:
            whole._merge(part)
        return whole

    def _merge(self, other: "Doubts") -> None:
        for kind, count in other.counts.items():
            self.counts[kind] = self.counts.get(kind, 0) + count
        self.examples = other.examples | self.examples
        self.brightest = max(self.brightest, other.brightest)

    def warn(self, path: str, among: str = "its images") -> None:
        for kind, (cause, remedy) in self._messages().items():
            if kind in self.counts:
                warn(f"{path}: {self.counts[kind]:,} of {among}, such as {self.examples[kind]!r}, {cause}. {remedy}.")

    def _messages(self) -> dict[str, tuple[str, str]]:
        messages = {
            "transparent": (
                "are partly transparent, and dropping the alpha shows what it hides",
                "Pack with --background white or another colour; --background none confirms that it is dropped",
            ),
            "stack": ("are TIFFs of several pages, of which only the first is used", "Save each page as a file"),
            "turned": HIDDEN_TURN,
            "bands": (
                "have TIFF bands beyond their colours, such as near infrared, which are not decoded",
                "Give --pixels native to keep every band",
            ),
            "flattened": (
                "have more than 8 bits, and are stored with only 8",
                "Give --pixels native to keep them. --value-range confirms it, such as 0,65535, or 0,1 for floats",
            ),
        }
        if 2 * self.counts.get("dark", 0) >= self.counts.get("deep", 0):  # else they are just dark pictures
            bits = max(int((self.brightest - 0.5) * 257).bit_length(), 8)
            cause = f"use only about {bits} of their bits, so they come out nearly black in 8"
            if "dark" in self.counts and "flattened" in self.counts:  # one warning says both
                cause += ", which is all that is stored"
                del messages["flattened"]
            remedy = f"Give --pixels native to keep every value. Or pack with --value-range 0,{2**bits - 1}"
            remedy += " to spread those values, or 0,65535 to store them dark"
            messages["dark"] = (cause, remedy)
        return messages
