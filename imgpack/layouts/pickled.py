"""Reads pickles of plain data. Nothing is imported or called, whatever a pickle names."""

import pickletools
import re
from typing import Any, NamedTuple

import numpy as np

_VALUES = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|UNICODE|BYTES|BYTEARRAY)[1248]?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")


class _Name(NamedTuple):
    dotted: str


def _named(module: Any, name: Any) -> _Name:
    if not isinstance(module, str) or not isinstance(name, str):
        raise ValueError("the pickle is malformed")
    if (dotted := f"{module}.{name}") not in ("_codecs.encode", "numpy.dtype", *_NUMPY_SCALARS):
        raise ValueError(f"unpickling it would run {dotted[:80]}, and only plain data is read")
    return _Name(dotted)


def _result(function: Any, arguments: Any) -> Any:
    """What the call would give, for protocol 2's spelling of bytes and for NumPy's numbers."""
    match function, arguments:
        case _Name("_codecs.encode"), [str(text), "latin1"]:
            return text.encode("latin1")
        case _Name("numpy.dtype"), [str(code), *_] if re.fullmatch("[iu][1248]|f[248]", code):
            return code
        case _Name(name), [str(code), bytes(data)] if name in _NUMPY_SCALARS and re.fullmatch("[iuf][1248]", code):
            return np.frombuffer(data, "<" + code).item()
    raise ValueError("the pickle holds an object that is not plain data")


def loads(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(data):
            name: str = opcode.name
            value: Any = argument
            if _VALUES.fullmatch(name):
                stack.append(bytes(value) if isinstance(value, bytearray) else value)
            elif name.endswith("BINSTRING"):  # Python 2's bytes
                stack.append(value.encode("latin1"))
            elif name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            elif name in ("EMPTY_LIST", "EMPTY_DICT"):
                stack.append([] if name == "EMPTY_LIST" else {})
            elif name == "MARK":
                marks.append(len(stack))
            elif name == "MEMOIZE" or name.endswith("PUT"):
                memo[len(memo) if value is None else value] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[value])
            elif name == "GLOBAL":
                stack.append(_named(*value.split(" ", 1)))
            elif name not in ("PROTO", "FRAME", "STOP"):
                start = marks.pop() if name in ("TUPLE", "APPENDS", "SETITEMS") else len(stack) - _TAKES[name]
                taken = stack[start:]
                stack[start:] = []
                _combine(name, taken, stack)
        return stack[-1]
    except (IndexError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError("the pickle is malformed, or holds more than plain data") from error


_TAKES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "STACK_GLOBAL": 2, "REDUCE": 2, "BUILD": 1}


def _combine(name: str, taken: list[Any], stack: list[Any]) -> None:
    if name.startswith("TUPLE"):
        stack.append(tuple(taken))
    elif name.startswith("APPEND"):
        stack[-1].extend(taken)
    elif name.startswith("SETITEM"):
        if not all(isinstance(key, str) for key in taken[::2]):  # hashing a nested tuple can take for ever
            raise ValueError("the pickle has a dictionary whose keys are not text")
        stack[-1].update(zip(taken[::2], taken[1::2], strict=True))
    elif name == "BUILD":
        if taken[0][1] not in ("<", "|"):  # only a NumPy type gets here, and this is its byte order
            raise ValueError("the pickle holds a big-endian number")
    else:
        stack.append(_named(*taken) if name == "STACK_GLOBAL" else _result(*taken))
