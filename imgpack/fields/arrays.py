"""An array of numbers for each sample, such as an embedding, a latent or logits. No step of a recipe changes it."""

import dataclasses
import functools
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.errors import ImageError, require
from imgpack.fields.field import BlobField
from imgpack.images import Buffer, Frame
from imgpack.images.rasters.arrays import npy_values

BFLOAT16 = "bfloat16"
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = ("bool", *_INTEGERS, "float16", BFLOAT16, "float32", "float64", "complex64", "complex128")
_BFLOAT16_IN_NPY = np.dtype("V2")  # as ml_dtypes saves it, and JAX loads it


@dataclasses.dataclass(frozen=True)
class Array(BlobField):
    """A sample's content is the numbers alone: little-endian, in C order."""

    dtype: str
    shape: list[int | None]  # the first is None if it varies

    kind = "array"

    def __post_init__(self) -> None:
        if self.dtype not in _DTYPES or not self.shape or not all(side and side > 0 for side in self.shape[1:]):
            raise ValueError("an array's type or shape is malformed")

    @property
    def varies(self) -> bool:
        return self.shape[0] is None

    @property
    def stored_type(self) -> np.dtype:
        """NumPy lacks bfloat16, so its bits are held as uint16."""
        return np.dtype("uint16" if self.dtype == BFLOAT16 else self.dtype)

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape without its first axis."""
        return tuple(side or 0 for side in self.shape[1:])

    @functools.cached_property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.stored_type.itemsize

    def stored(self, content: Any) -> np.ndarray:
        """A view of one sample's content, or of several end to end."""
        return np.frombuffer(content, self.stored_type).reshape(-1, *self.row_shape)

    def typed(self, stored: np.ndarray) -> np.ndarray:
        if self.dtype != BFLOAT16:
            return stored
        return stored.view(require("ml_dtypes", "bfloat16", "bfloat16 in NumPy").bfloat16)

    def tensor(self, stored: np.ndarray) -> Any:
        torch = require("torch", "torch", "A tensor")
        if self.dtype != BFLOAT16:
            return torch.from_numpy(stored)
        return torch.from_numpy(stored.view(np.int16)).view(torch.bfloat16)

    def part(self, name: str, content: bytes, frame: Frame, max_pixels: int) -> np.ndarray:
        return self.typed(self.stored(content).copy())

    def header(self, size: int) -> bytes:
        return npy_header(self.dtype, (size // self.row_bytes, *self.row_shape))

    def in_words(self) -> str:
        return f"{self.name} ({self.form})"

    @property
    def form(self) -> str:
        return f"{' x '.join(str(side or 'N') for side in self.shape)} of {self.dtype}"

    def conflict_with(self, other: "Array") -> str | None:
        """Lengths may differ: a dataset that has both is `widened`."""
        return None if (self.dtype, self.row_shape) == (other.dtype, other.row_shape) else f"is {self.form}"

    def widened(self, other: "Array") -> "Array":
        """The field that holds the arrays of both. Raises ImageError if none does."""
        if other.conflict_with(self):
            raise ImageError(f"it is {other.form}, but the others are {self.form}; only the first axis may vary")
        return self if self.shape == other.shape else dataclasses.replace(self, shape=[None, *self.row_shape])


class TypedValues(NamedTuple):
    """A user's array or tensor, in the form that is stored."""

    values: np.ndarray  # of the `stored_type`
    dtype: str

    @classmethod
    def of(cls, given: Any) -> "TypedValues":
        """Raises ImageError if it does not hold numbers. A memory map is not read."""
        if hasattr(given, "detach"):  # a torch tensor, on any device
            if str(given.layout) != "torch.strided":
                raise ImageError("it is a sparse tensor; convert it with to_dense()")
            given = given.detach().cpu().resolve_conj().resolve_neg()
            if str(given.dtype) == "torch.bfloat16":
                return cls(given.view(require("torch", "torch", "A tensor").int16).numpy().view(np.uint16), BFLOAT16)
        if np.ma.is_masked(given):
            raise ImageError("some of its values are masked, and the mask would be lost; fill them first")
        try:
            values = np.asarray(given)
        except (TypeError, ValueError) as error:
            raise ImageError(f"it is no array of numbers ({error})") from error
        if values.dtype.name == BFLOAT16 or values.dtype == _BFLOAT16_IN_NPY:
            return cls(values.view(np.uint16), BFLOAT16)
        if values.dtype.name not in _DTYPES:
            raise ImageError(f"its type is {values.dtype}, and an array must be one of {', '.join(_DTYPES)}")
        return cls(values, values.dtype.name)

    def field(self, name: str) -> Array:
        """The field that describes arrays like this one."""
        if self.values.ndim == 0 or 0 in self.values.shape[1:]:
            raise ImageError(f"its shape is {self.values.shape}, and only an array's first axis may be empty")
        return Array(name, self.dtype, [len(self.values) or None, *self.values.shape[1:]])

    def to_bytes(self) -> bytes:
        return self.values.astype(self.values.dtype.newbyteorder("<"), copy=False).tobytes()

    def to_npy(self) -> bytes:
        return npy_header(self.dtype, self.values.shape) + self.to_bytes()


def is_array(value: Any) -> bool:
    """An array or a tensor of any library, with at least one axis."""
    return hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 0


@functools.lru_cache(4096)
def npy_header(dtype: str, shape: tuple[int, ...], size: int | None = None) -> bytes:
    """The header of a .npy file, padded to `size` bytes if that is given."""
    out = io.BytesIO()
    description = "<V2" if dtype == BFLOAT16 else np.dtype(dtype).str
    np.lib.format.write_array_header_1_0(out, {"descr": description, "fortran_order": False, "shape": shape})
    header = out.getvalue()
    if size is None:
        return header
    return header[:8] + (size - 10).to_bytes(2, "little") + header[10:].rstrip().ljust(size - 11) + b"\n"


def read_npy(data: Buffer) -> TypedValues:
    """Raises ImageError on anything but a whole .npy file of numbers."""
    return TypedValues.of(npy_values(data))


def holds_arrays(kind: pa.DataType) -> bool:
    """Whether an Arrow type is lists of numbers, to any depth."""
    kind = getattr(kind, "storage_type", kind)
    if not hasattr(kind, "value_type") or pa.types.is_dictionary(kind):
        return False
    inner = kind.value_type
    return pa.types.is_integer(inner) or pa.types.is_floating(inner) or inner == pa.bool_() or holds_arrays(inner)


def arrays_in(column: pa.Array) -> Iterator[np.ndarray | None]:
    """Each cell of a column that `holds_arrays`, in its own type; or None if it has gaps or uneven rows."""
    if isinstance(column, pa.FixedShapeTensorArray) and not column.null_count:
        yield from column.to_numpy_ndarray()
        return
    for cell in getattr(column, "storage", column):
        yield _as_array(cell.values) if cell.is_valid else None


def _as_array(values: pa.Array) -> np.ndarray | None:
    shape = [len(values)]
    while hasattr(values.type, "value_type") and not values.null_count:
        lengths = set(values.value_lengths().to_pylist()) or {getattr(values.type, "list_size", 0)}
        if len(lengths) > 1:
            return None
        shape.append(lengths.pop())
        values = values.flatten()
    return None if values.null_count else values.to_numpy(zero_copy_only=False).reshape(shape)
