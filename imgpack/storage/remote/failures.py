"""Classifies the failures of remote requests, and retries those that may be temporary."""

import contextlib
import email.utils
import random
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from imgpack.errors import DamagedError, ImgpackError, StorageError

T = TypeVar("T")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 15.0
# By name, since each file system brings its own HTTP library and none of them need be installed.
_NETWORK_ERRORS = frozenset(
    "OSError TimeoutError EOFError ClientError ConnectionError HTTPClientError HTTPError HTTPException "  # noqa: SIM905
    "IncompleteReadError ResponseParserError".split()
)
_LONGEST_ASKED_PAUSE = 120.0  # the most seconds to wait for a server's Retry-After
# S3's codes for a request that was slow or was mangled on its way. They come with a status that is otherwise final.
_PASSING_CODES = ("RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch", "OperationAborted")
_jitter = random.SystemRandom()  # forks do not retry in step, and the user's seeded stream is left alone


class DeniedError(StorageError):
    """The credentials do not allow this. Some stores also answer so for a file that is not there."""


class MissingError(DamagedError):
    """The store answered that there is no such file."""


def no_ranges(where: str) -> StorageError:
    return StorageError(f"{where}: the server ignores range requests. Use one that serves them, or copy the files.")


class Answer(NamedTuple):
    """What a server said to a request that failed."""

    status: int
    code: str  # S3's name for the failure
    headers: Mapping[str, str]


def _answer(error: BaseException | None) -> Answer | None:
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore's
            details = response.get("ResponseMetadata", {})
            code = response.get("Error", {}).get("Code", "")
            answer = Answer(details.get("HTTPStatusCode"), code, details.get("HTTPHeaders", {}))
        elif response is not None and hasattr(response, "status_code"):  # huggingface_hub's
            answer = Answer(response.status_code, "", response.headers)
        elif type(error) is OSError and str(error).startswith("Forbidden: "):  # all that gcsfs keeps of this status
            answer = Answer(403, "", {})
        elif type(error).__module__.startswith("gcsfs"):  # aiohttp's `code` is 400 for an answer that was cut short
            answer = Answer(getattr(error, "code", 0), "", {})
        else:
            answer = Answer(getattr(error, "status", 0), "", getattr(error, "headers", None) or {})  # aiohttp's
        if isinstance(answer.status, int) and 300 <= answer.status < 600:
            return answer
        error = error.__cause__
    return None


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, if it has one."""
    answer = _answer(error)
    return answer.status if answer else None


def _asked_pause(error: BaseException) -> float:
    """The seconds that Retry-After asks for. It holds a number or a date."""
    answer = _answer(error)
    text = answer.headers.get("retry-after", "").strip() if answer else ""
    with contextlib.suppress(ValueError):
        seconds = int(text) if text.isdigit() else email.utils.parsedate_to_datetime(text).timestamp() - time.time()
        return min(seconds, _LONGEST_ASKED_PAUSE)
    return 0


def retrying(request: Callable[[], T], where: str, retries: int) -> T:
    """The request's result, or one of the errors above."""
    attempt = 0
    while True:
        try:
            return request()
        except ImgpackError:
            raise
        except Exception as error:
            if final := _final(error, where):
                raise final from error
            if attempt >= retries:
                message = f"{where}: {_cause(error)}; tried {attempt + 1} times. Check the network and the server."
                raise StorageError(message) from error
            asked = _asked_pause(error)
        time.sleep(max(asked, min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)))
        attempt += 1


def _final(error: BaseException, where: str) -> ImgpackError | None:
    """What to raise, unless another try may help."""
    status, code, _ = _answer(error) or (None, "", {})
    if isinstance(error, FileNotFoundError) and error.__cause__ and _kinds(error.__cause__) & _NETWORK_ERRORS:
        error = error.__cause__  # fsspec's HTTP reports every failure as a missing file
    kinds = _kinds(error)
    if status is not None and (status in (408, 429) or status >= 500 or code in _PASSING_CODES):
        return None
    if status in (404, 410) or kinds & {"FileNotFoundError", "NotADirectoryError", "IsADirectoryError"}:
        return MissingError(f"{where}: no such file. Restore it, or check the URL.")
    if status in (401, 403) or kinds & {"PermissionError", "NoCredentialsError"}:
        return DeniedError(f"{where}: access is denied ({_cause(error)}). Check the credentials.")
    if status is None and kinds & _NETWORK_ERRORS and "CERTIFICATE_VERIFY_FAILED" not in str(error):
        return None
    return StorageError(f"{where}: {_cause(error)}. Check the URL and storage_options.")


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _cause(error: BaseException) -> str:
    if answer := _answer(error):
        name = f" ({answer.code})" if answer.code.isalpha() else ""
        return f"the server answers with status {answer.status}{name}"
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
