"""The options of `imgpack.bench.run`, checked on construction. The command line has the same."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from imgpack.augment import Recipe, presets
from imgpack.bench.fields import carried_fields, chosen_fields
from imgpack.bench.job import Job
from imgpack.bench.loaders import LOADERS, PACKER
from imgpack.dataset import View
from imgpack.errors import OptionError, check_at_least, check_choice
from imgpack.options import FORMATS, RECIPES, PathLike

STUDIES = ("packing", "sweeps", "remote")
DEFAULT_MINUTES = 4.5
_DENSE_SIZES = {"detection": 640, "letterbox": 640, "yolo": 640, "segmentation": 512}
_DENSE_BATCH_SIZE = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchOptions:
    recipe: str | Recipe = "few"  # `suited_to` sets the defaults of these three by the data
    fields: Sequence[str] = ()
    batch_size: int = 32
    size: int | None = None
    model: str | None = None
    step_ms: float | None = None
    device: str | None = None
    amp: bool | None = None
    cache: str | None = None
    delay_ms: float = 30.0
    formats: Sequence[str] = FORMATS
    only: Sequence[str] = ()
    loaders: Mapping[str, Callable[[Job], Iterable[Any]]] = dataclasses.field(default_factory=dict)
    studies: Sequence[str] = ()
    full: bool = False
    samples: int | None = None
    repeats: int | None = None
    seconds: float = 0.5
    minutes: float | None = None
    case_timeout: float = 120.0
    scratch: PathLike | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe):
            check_choice("recipe", self.recipe, RECIPES)
        elif self.recipe.dtype != "float32":
            raise OptionError("Every loader is compared on float32 batches. Give the recipe that dtype.")
        check_choice("cache", self.cache, (None, "warm", "cold", "remote"))
        check_choice("device", self.device, (None, "cpu", "cuda"))
        if taken := self.loaders.keys() & {*LOADERS, PACKER}:
            raise OptionError(f"A loader called {min(taken)!r} is built in. Give yours another name.")
        for name, choices in {"formats": FORMATS, "studies": STUDIES, "only": (*LOADERS, *self.loaders)}.items():
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(dict.fromkeys([given] if isinstance(given, str) else given)))
            for value in getattr(self, name):
                check_choice(f"one of {name}", value, choices)
        object.__setattr__(self, "fields", (self.fields,) if isinstance(self.fields, str) else tuple(self.fields))
        if not self.formats:
            raise OptionError("formats is empty. Name at least one.")
        for name in ("size", "batch_size", "samples", "repeats"):
            if getattr(self, name) is not None:
                check_at_least(name, getattr(self, name), 1)
        for name in ("step_ms", "delay_ms", "seconds", "minutes", "case_timeout"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise OptionError(f"{name} is {value!r}; expected a number above 0.")
        if self.model and self.step_ms:
            raise OptionError("--model is a real step and --step-ms a simulated one. Give one of them.")
        if self.full:
            object.__setattr__(self, "studies", STUDIES)

    def suited_to(self, view: View, given: Collection[str]) -> "BenchOptions":
        """With the fields that are compared, and the recipe and batch size that fit them unless those were `given`."""
        parts = chosen_fields(view, self.fields)
        recipe = self.recipe if "recipe" in given else presets.suiting(view.fields.needed_for(parts).fields)
        has_usual_batches = "batch_size" not in given and isinstance(recipe, str) and recipe in _DENSE_SIZES
        suited = dataclasses.replace(
            self, recipe=recipe, batch_size=_DENSE_BATCH_SIZE if has_usual_batches else self.batch_size
        )
        carried = carried_fields(view, parts, suited.recipe_at(suited.usual_size), must_all=bool(self.fields))
        return dataclasses.replace(suited, fields=carried)

    def recipe_at(self, size: int) -> Recipe:
        """YOLO's trainer takes uint8, and converts it on the device."""
        if isinstance(self.recipe, Recipe):
            return self.recipe
        return presets.named(self.recipe, size, dtype="uint8" if self.recipe == "yolo" else "float32")

    @property
    def usual_size(self) -> int:
        return _DENSE_SIZES.get(self.recipe_name, 224)

    @property
    def recipe_name(self) -> str:
        return self.recipe if isinstance(self.recipe, str) else "own"

    @property
    def budget(self) -> float:
        """Seconds for the whole run. Studies take as long as they take, unless `minutes` is given."""
        return 60 * (self.minutes or (math.inf if self.studies else DEFAULT_MINUTES))

    def recorded(self) -> dict[str, Any]:
        """What shapes the measurements. An interrupted run continues only if these are unchanged."""
        names = (
            "fields size batch_size model step_ms device amp cache delay_ms formats only studies full samples repeats"
        )
        steps = [type(step).__name__ for step in self.recipe.steps] if isinstance(self.recipe, Recipe) else []
        named = {"recipe": self.recipe_name, "own_steps": steps, "loaders": list(self.loaders)}
        return named | {name: getattr(self, name) for name in (*names.split(), "seconds")}
