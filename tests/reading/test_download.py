import gzip
import hashlib
import subprocess
import time

import pytest

from fedgc.core.messages import FedGCError
from fedgc.reading.download import download
from support.server import Reply, serving

CONTENT = b"time,a,b\n" + b"1,2,3\n" * 1000
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
CUT_OFF = Reply(CONTENT[:100], claimed_length=len(CONTENT))


def test_verifies_by_the_blob_id_that_git_gives(tmp_path):
    blob = (
        subprocess.check_output(["git", "hash-object", "--stdin"], input=CONTENT).decode().strip()
    )
    with serving(Reply(CONTENT)) as (url, _):
        download(url, tmp_path / "a.csv", f"git-blob:{blob}", shown_as="it", attempts=1)
    assert (tmp_path / "a.csv").read_bytes() == CONTENT


@pytest.mark.parametrize("first", [CUT_OFF, Reply(b"busy", status=503)])
def test_tries_again_after_a_passing_fault(tmp_path, first):
    with serving(first, Reply(CONTENT)) as (url, asked):
        download(url, tmp_path / "a.csv", CHECKSUM, shown_as="it", attempts=2)
    assert len(asked) == 2
    assert (tmp_path / "a.csv").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "LFS pointer"),
        (Reply(b"\n<!DOCTYPE html><title>Sign in</title>"), "HTML page"),
        (CUT_OFF, "the transfer was cut off"),
        (
            Reply(gzip.compress(CONTENT), headers=[("Content-Encoding", "gzip")]),
            "compressed on the way",
        ),
        (Reply(CONTENT + b"4,5,6\n"), "checksum is wrong"),
        (Reply(b"", status=404), "HTTP 404"),
    ],
)
def test_a_bad_transfer_is_explained_and_leaves_no_file(tmp_path, reply, message):
    with serving(reply) as (url, _), pytest.raises(FedGCError, match=message) as caught:
        download(f"{url}/secret", tmp_path / "a.csv", CHECKSUM, shown_as="it", attempts=1)
    assert "secret" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    return waits


def test_a_gzip_file_is_not_unpacked_though_the_server_calls_it_encoded(tmp_path):
    packed = gzip.compress(CONTENT)
    checksum = f"sha256:{hashlib.sha256(packed).hexdigest()}"
    with serving(Reply(packed, headers=[("Content-Encoding", "gzip")])) as (url, _):
        download(url, tmp_path / "a", checksum, shown_as="it", attempts=1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [packed]


def test_all_kinds_of_fault_share_the_attempts_and_the_waits_double(tmp_path, waits, caplog):
    busy = Reply(b"", 503)
    with (
        serving(busy, CUT_OFF, busy, CUT_OFF, busy) as (url, asked),
        pytest.raises(FedGCError, match=r"HTTP 503.*use a mirror"),
    ):
        download(url, tmp_path / "a", CHECKSUM, shown_as="it", attempts=5)
    assert len(asked) == 5
    assert waits == [1, 2, 4, 8]
    assert "Try 4 of the download failed. Waiting 8 s." in caplog.text


def test_a_server_that_hangs_up_is_tried_again_and_never_named(tmp_path, waits, caplog):
    with (
        serving(Reply(b"", hangs_up=True)) as (url, asked),
        pytest.raises(FedGCError, match="did not answer") as caught,
    ):
        download(f"{url}/secret", tmp_path / "a", CHECKSUM, shown_as="it", attempts=3)
    assert len(asked) == 3
    assert "secret" not in f"{caught.value} {caplog.text}"


@pytest.mark.parametrize(("asked", "waited"), [("42", 42), ("soon", 1)])
def test_waits_as_long_as_the_server_asks(tmp_path, waits, asked, waited):
    with serving(Reply(b"", 429, headers=[("Retry-After", asked)]), Reply(CONTENT)) as (url, _):
        download(url, tmp_path / "a", CHECKSUM, shown_as="it", attempts=2)
    assert waits == [waited]


def test_a_long_wait_is_left_to_the_user(tmp_path, waits):
    busy = Reply(b"", 503, headers=[("Retry-After", "3600")])
    with serving(busy) as (url, _), pytest.raises(FedGCError, match="asks to wait 60 min"):
        download(url, tmp_path / "a", CHECKSUM, shown_as="it", attempts=3)
    assert waits == []


def test_an_untrusted_certificate_is_named_at_once_and_its_cure_works(tmp_path, waits, monkeypatch):
    pem = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    with serving(Reply(CONTENT), certificate=pem) as (url, _):
        with pytest.raises(FedGCError, match=r"certificate is not trusted.*REQUESTS_CA_BUNDLE"):
            download(url, tmp_path / "a", CHECKSUM, shown_as="it", attempts=3)
        assert waits == []
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
        download(url, tmp_path / "a", CHECKSUM, shown_as="it", attempts=1)
    assert (tmp_path / "a").read_bytes() == CONTENT
