"""Fetching one file, verified, so that nothing but the right bytes ever gets its name."""

import hashlib
import logging
from pathlib import Path

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fedgc.core.errors import FedGCError
from fedgc.core.progress import progress
from fedgc.core.storage import replacing

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18
_TIMEOUT_SECONDS = 60


class _PassingFault(FedGCError):
    """Trying again may help."""


def download(url: str, target: Path, checksum: str, *, shown_as: str, attempts: int) -> None:
    """Save `url` as `target` if it has the `checksum`, ``sha256:HEX`` or ``git-blob:HEX``.

    Messages call the address `shown_as`, and quote nothing from the HTTP library, whose errors
    hold the address: it may be private.
    """
    retrying = Retrying(
        retry=retry_if_exception_type(_PassingFault),
        stop=stop_after_attempt(attempts),
        wait=wait_exponential(max=30),
        before_sleep=lambda state: log.warning(
            "%s: try %d of %d failed.", shown_as, state.attempt_number, attempts
        ),
        reraise=True,
    )
    try:
        with replacing(target) as partial:
            retrying(_transfer, url, partial, target.name)
            _verify(partial, checksum)
    except FedGCError as error:
        raise FedGCError(f"Could not download {shown_as}: {error}") from None


def _transfer(url: str, path: Path, name: str) -> None:
    # The checksum is that of the stored bytes, so a .gz file must not be unpacked on the way.
    headers = {"Accept-Encoding": "identity"}
    try:
        with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS, headers=headers) as response:
            _check_status(response.status_code)
            length = response.headers.get("Content-Length", "")
            total = int(length) if length.isdigit() else None
            bar = progress(None, name, total=total, unit="B", unit_scale=True, delay=0)
            with path.open("wb") as file, bar:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    bar.update(file.write(chunk))
    except requests.exceptions.ChunkedEncodingError:
        raise _PassingFault("the transfer was cut off. Run again to retry.") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        raise _PassingFault(
            f"the server did not answer ({type(error).__name__}). Check the network and the "
            "address, or fetch the file by hand and list it under files."
        ) from None
    except requests.RequestException as error:
        raise FedGCError(
            f"the address cannot be used ({type(error).__name__}). Give a full http or https one."
        ) from None


def _check_status(status: int) -> None:
    if status in (408, 429) or status >= 500:
        raise _PassingFault(f"the server answered HTTP {status}. Try later, or use a mirror.")
    if status != 200:
        raise FedGCError(f"the server answered HTTP {status}. Check the address and your access.")


def _verify(path: Path, checksum: str) -> None:
    kind, _, expected = checksum.lower().partition(":")
    size = path.stat().st_size
    digest = hashlib.sha1(b"blob %d\0" % size) if kind == "git-blob" else hashlib.sha256()
    with path.open("rb") as file:
        start = file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        file.seek(0)
        found = hashlib.file_digest(file, lambda: digest).hexdigest()
    if found == expected:
        return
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
        f"the checksum is wrong: the {size:,} bytes received have {kind} {found}, not {expected}. "
        "The file is cut off or is another one. Run again, or check the address and the checksum."
    )
