"""Download one file, and keep it only if it has the expected checksum.

The bytes go to a temporary file, which gets the target's name once the checksum matches. That one
check catches every kind of wrong content. `urllib3.Retry` repeats a request that met a network
fault or a busy server, with exponential backoff. requests supplies the user's proxies,
``~/.netrc`` and certificate authority.
"""

import hashlib
import logging
import time
from contextlib import suppress
from pathlib import Path

import requests
import urllib3
from requests.adapters import HTTPAdapter

from fedgc.core.messages import FedGCError, progress
from fedgc.core.storage import replacing

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18
# This limits a silence and not the whole transfer, so a slow line still gets through.
_TIMEOUT_SECONDS = 60
# A job that waited longer would seem to hang.
_MAX_WAIT_SECONDS = 300
_TRANSIENT_STATUSES = (408, 429, *range(500, 600))


class _AnnouncedRetry(urllib3.Retry):
    """A retry policy that logs each wait, and leaves a very long one to the user."""

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        seconds = max(self.get_backoff_time(), 1)
        if response is not None:
            with suppress(urllib3.exceptions.InvalidHeader):
                seconds = max(seconds, self.get_retry_after(response) or 0)
            if seconds > _MAX_WAIT_SECONDS:
                raise FedGCError(
                    f"the server answered HTTP {response.status}, and asks to wait "
                    f"{seconds / 60:.0f} min. Run again then."
                )
        log.warning("Try %d of the download failed. Waiting %.0f s.", len(self.history), seconds)
        time.sleep(seconds)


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

    The address may be private. Messages therefore call it `shown_as`, and quote nothing from the
    HTTP libraries, whose errors hold it. `attempts` is the largest number of tries, and `login` is
    a user name with its password.
    """
    # urllib3 quotes the address in its own warnings.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    retry = _AnnouncedRetry(
        total=attempts - 1,
        other=0,  # Trying again does not cure an untrusted certificate.
        status_forcelist=_TRANSIENT_STATUSES,
        raise_on_status=False,
        backoff_factor=1,
        backoff_max=30,
    )
    try:
        with replacing(target) as partial:
            _transfer(url, login, partial, target.name, retry)
            _verify_checksum(partial, checksum)
    except (FedGCError, requests.RequestException) as error:
        raise FedGCError(f"Could not download {shown_as}: {_explain(error)}") from None


def _transfer(
    url: str, login: tuple[str, str] | None, path: Path, name: str, retry: urllib3.Retry
) -> None:
    """Save the server's bytes at `path` exactly as they arrive. `name` labels the progress bar."""
    with requests.Session() as session:
        session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        response = session.get(url, auth=login, stream=True, timeout=_TIMEOUT_SECONDS)
        with response, suppress(urllib3.exceptions.HTTPError):
            _check_status(response.status_code)
            total = response.raw.length_remaining
            bar = progress(None, name, total=total, unit="B", unit_scale=True, delay=0)
            with path.open("wb") as file, bar:
                for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                    bar.update(file.write(chunk))
            return
    # urllib3 does not retry a body that breaks off, so the remaining tries are used here.
    retry = response.raw.retries or retry
    if not retry.total:
        raise FedGCError("the transfer was cut off. Run again to retry.")
    retry = retry.increment()
    retry.sleep()
    _transfer(url, login, path, name, retry)


def _check_status(status: int) -> None:
    if status in _TRANSIENT_STATUSES:
        raise FedGCError(f"the server answered HTTP {status}. Try later, or use a mirror.")
    if status != 200:
        raise FedGCError(f"the server answered HTTP {status}. Check the address and your access.")


def _verify_checksum(path: Path, checksum: str) -> None:
    """Raise an error that lists the likely causes if the file does not have the checksum."""
    kind = checksum.partition(":")[0].lower()
    size = path.stat().st_size
    # Git's id of a file is the SHA-1 of a short header and the content.
    digest = hashlib.sha1(b"blob %d\0" % size) if kind == "git-blob" else hashlib.sha256()
    with path.open("rb") as file:
        found = f"{kind}:{hashlib.file_digest(file, lambda: digest).hexdigest()}"
    if found != checksum.lower():
        raise FedGCError(
            f"the checksum is wrong: the {size:,} bytes received have {found}, not {checksum}. "
            "The server may have sent an HTML page (a login or quota page), a Git LFS pointer, "
            "another file, or one that was cut off or compressed on the way. Run again, or check "
            "the checksum and that the address leads directly to the data. Otherwise fetch the "
            "file by hand, with git lfs if it is stored there, and list it under files."
        )


def _explain(error: Exception) -> str:
    """Return the cause and the cure of a failed download, without the address."""
    if isinstance(error, FedGCError):
        return str(error)
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return (
            "the server's certificate is not trusted. Check the address. If your network has "
            "its own authority, put the path of its certificate in REQUESTS_CA_BUNDLE."
        )
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return (
            f"the server did not answer ({type(error).__name__}). Check the network and the "
            "address, or fetch the file by hand and list it under files."
        )
    return f"the address cannot be used ({type(error).__name__}). Give a full http or https one."
