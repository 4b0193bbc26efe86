import hashlib
import subprocess

import pytest

from fedgc.core.errors import FedGCError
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
        (CUT_OFF, "cut off"),
        (Reply(CONTENT + b"4,5,6\n"), "checksum is wrong"),
        (Reply(b"", status=404), "HTTP 404"),
    ],
)
def test_a_bad_transfer_is_explained_and_leaves_no_file(tmp_path, reply, message):
    with serving(reply) as (url, _), pytest.raises(FedGCError, match=message) as caught:
        download(f"{url}/secret", tmp_path / "a.csv", CHECKSUM, shown_as="it", attempts=1)
    assert "secret" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []
