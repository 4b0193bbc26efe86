"""Fetching one file, verified, so that nothing but the right bytes ever gets its name."""

import gzip
import hashlib
import logging
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import urllib3
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from fedgc.core.messages import FedGCError, progress
from fedgc.core.storage import replacing

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18
# Of silence, not of the whole transfer, so a slow line still gets through.
_TIMEOUT_SECONDS = 60
# A job that waited longer would seem to hang.
_LONGEST_WAIT_SECONDS = 300


class _PassingFault(FedGCError):
    """Trying again may help, after the `seconds` that the server asked for."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def download(
    url: str,
    target: Path,
    checksum: str,
    *,
    shown_as: str,
    attempts: int,
    login: tuple[str, str] | None = None,
) -> None:
    """Save `url` as `target` if it has the `checksum`, ``sha256:HEX`` or ``git-blob:HEX``.

    Messages call the address `shown_as`, and quote nothing from the HTTP library, whose errors
    hold the address: it may be private.
    """
    retrying = Retrying(
        retry=retry_if_exception_type(_PassingFault),
        stop=stop_after_attempt(attempts),
        wait=_pause,
        before_sleep=lambda state: log.warning(
            "%s: try %d of %d failed. Waiting %.0f s.",
            *(shown_as, state.attempt_number, attempts, state.upcoming_sleep),
        ),
        reraise=True,
    )
    try:
        with replacing(target) as partial:
            is_encoded = retrying(_transfer, url, login, partial, target.name)
            # Servers say gzip both of a .gz file and of one that they packed on the way.
            if is_encoded and _checksum(partial, checksum) != checksum.lower():
                _unpack(partial)
            _verify(partial, checksum)
    except FedGCError as error:
        raise FedGCError(f"Could not download {shown_as}: {error}") from None


def _pause(state: RetryCallState) -> float:
    fault: Any = state.outcome and state.outcome.exception()
    return max(fault.seconds, min(2 ** (state.attempt_number - 1), 30))


def _transfer(url: str, login: tuple[str, str] | None, path: Path, name: str) -> bool:
    """Save the bytes as they come, and tell whether the server called them gzip."""
    options: Any = {"headers": {"Accept-Encoding": "identity"}, "timeout": _TIMEOUT_SECONDS}
    try:
        with requests.get(url, auth=login, stream=True, **options) as response:
            _check_status(response)
            total = response.raw.length_remaining
            bar = progress(None, name, total=total, unit="B", unit_scale=True, delay=0)
            with path.open("wb") as file, bar:
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                    bar.update(file.write(chunk))
            return "gzip" in response.headers.get("Content-Encoding", "").lower()
    except urllib3.exceptions.HTTPError:
        raise _PassingFault("the transfer was cut off. Run again to retry.") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise FedGCError(
                "the server's certificate is not trusted. Check the address. If your network has "
                "its own authority, put the path of its certificate in REQUESTS_CA_BUNDLE."
            ) from None
        raise _PassingFault(
            f"the server did not answer ({type(error).__name__}). Check the network and the "
            "address, or fetch the file by hand and list it under files."
        ) from None
    except requests.RequestException as error:
        raise FedGCError(
            f"the address cannot be used ({type(error).__name__}). Give a full http or https one."
        ) from None


def _check_status(response: requests.Response) -> None:
    status, seconds = response.status_code, 0.0
    fact = f"the server answered HTTP {status}"
    if status in (408, 429) or status >= 500:
        with suppress(urllib3.exceptions.InvalidHeader):
            seconds = urllib3.Retry().get_retry_after(response.raw) or 0
        if seconds > _LONGEST_WAIT_SECONDS:
            raise FedGCError(f"{fact}, and asks to wait {seconds / 60:.0f} min. Run again then.")
        raise _PassingFault(f"{fact}. Try later, or use a mirror.", seconds)
    if status != 200:
        raise FedGCError(f"{fact}. Check the address and your access.")


def _unpack(path: Path) -> None:
    """What is no gzip after all stays as it is, and fails its checksum."""
    with (
        suppress(gzip.BadGzipFile, EOFError, zlib.error),
        replacing(path) as partial,
        gzip.open(path) as packed,
        partial.open("wb") as file,
    ):
        shutil.copyfileobj(packed, file)


def _checksum(path: Path, like: str) -> str:
    kind = like.partition(":")[0].lower()
    size = path.stat().st_size
    digest = hashlib.sha1(b"blob %d\0" % size) if kind == "git-blob" else hashlib.sha256()
    with path.open("rb") as file:
        return f"{kind}:{hashlib.file_digest(file, lambda: digest).hexdigest()}"


def _verify(path: Path, checksum: str) -> None:
    if (found := _checksum(path, checksum)) == checksum.lower():
        return
    with path.open("rb") as file:
        start = file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith(b"version https://git-lfs"):
        raise FedGCError(
            "the server sent a Git LFS pointer in place of the data. Use an address that serves "
            "LFS content, or fetch the file with git lfs and list it under files."
        )
    if start.startswith(b"<"):
        raise FedGCError(
            "the server sent an HTML page in place of the data, perhaps a login or quota page. "
            "Use a direct address, or fetch the file by hand and list it under files."
        )
    raise FedGCError(
        f"the checksum is wrong: the {path.stat().st_size:,} bytes received have {found}, not "
        f"{checksum}. The file is cut off or is another one. Run again, or check the address and "
        "the checksum."
    )
