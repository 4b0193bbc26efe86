"""The files of a sealed exchange. Those that are sent are not taken on trust.

Offers, plans and secrets are JSON. A sealed file is one line of JSON and then the ciphertext of an
npz archive, so that the cipher's tag covers every byte.
"""

import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from cryptography.exceptions import InvalidTag

from fedgc.core.codec import blaming, decoded, encoded, require
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import FORMAT_VERSION, check_version, replacing
from fedgc.links.sealed import protocol
from fedgc.links.sealed.plan import Offer, Plan
from fedgc.links.sealed.sealing import LAYERS, Sealed
from fedgc.links.server.innovation_test.stacking import padded_rows


@dataclass(frozen=True, kw_only=True)
class SiteSecret:
    """
    Attributes
    ----------
    options : how the offered files were read
    plan, rows : digests of the plan and the integers that it has served for; empty until then
    sealed_periods : the first and last time, or row, of what this and earlier secrets sealed
    """

    private_key: str
    offer: Offer
    options: dict[str, Any]
    plan: str = ""
    rows: str = ""
    sealed_periods: list[list[int]]


@dataclass(frozen=True)
class PlanKey:
    private_key: str
    plan: Plan


@dataclass(frozen=True)
class AnalystSecret:
    """Of every plan made here, so that a new plan locks no file of an earlier one."""

    keys: list[PlanKey]


@dataclass(frozen=True)
class Header:
    """What anyone can read of a sealed file."""

    process: str
    plan: str
    rows: int
    lags: int
    series: int
    others: list[str]


Content = TypeVar("Content", Offer, Plan, SiteSecret, AnalystSecret, Header)
KINDS: dict[type, str] = {
    Offer: "offer",
    Plan: "plan",
    SiteSecret: "site secret",
    AnalystSecret: "analyst secret",
    Header: "sealed",
}
_SEND_AGAIN = "Ask its sender for the file again, unchanged."
_START_AGAIN = "Restore it, or start the exchange again with new offers."
_PURPOSE = "file for the analyst"


def kind_of(path: Path) -> type | None:
    """By how the file begins. Loading it tells whether the rest is whole."""
    with path.open("rb") as file:
        found = re.search(rb'"kind": "fedgc ([a-z ]+)"', file.read(70))
    return next((x for x, kind in KINDS.items() if found and found[1] == kind.encode()), None)


def save(path: Path, content: Offer | Plan | SiteSecret | AnalystSecret) -> None:
    mode = 0o600 if isinstance(content, SiteSecret | AnalystSecret) else 0o666
    with replacing(path) as partial:
        partial.touch(mode, exist_ok=False)
        partial.write_bytes(_text(content, indent=1))


def load(path: Path, expected: type[Content]) -> Content:
    with path.open("rb") as file:
        text = file.readline() if expected is Header else file.read()
    cure = _START_AGAIN if expected in (SiteSecret, AnalystSecret) else _SEND_AGAIN
    with blaming(path, KINDS[expected], cure):
        require(kind_of(path) in (expected, None), "it is another kind of file")
        about = json.loads(text)
        check_version(path, about["format_version"])
        require(about["kind"] == f"fedgc {KINDS[expected]}", "it is another kind of file")
        return decoded(about, expected, {})


def save_sealed(path: Path, sealed: Sealed, process: str, private_key: str, plan: Plan) -> None:
    header = _text(
        Header(process, plan.digest, plan.rows, plan.lags, plan.series[process], [*sealed.parts])
    )
    arrays, content = dict[str, Any](), io.BytesIO()
    about = json.dumps(encoded(sealed, "", arrays)).encode()
    np.savez(content, about=np.frombuffer(about, dtype=np.uint8), **arrays)
    key = protocol.shared_key(private_key, plan.analyst_key, plan.digest, _PURPOSE)
    with replacing(path) as partial:
        partial.write_bytes(header + protocol.encrypted(key, header, content.getvalue()))


def load_exchange(
    paths: Sequence[Path], secret: Path
) -> tuple[Plan, dict[str, Sealed], dict[str, Path]]:
    """The plan, and each of its sites' contents and file."""
    headers = {path: load(path, Header) for path in paths}
    if len({header.plan for header in headers.values()}) > 1:
        each = "; ".join(f"{path}: {header.plan[:8]}" for path, header in headers.items())
        raise FedGCError(
            f"These files were sealed under different plans, or changed since ({each}). Combine "
            "the files of one plan."
        )
    wanted = headers[paths[0]].plan
    if not (keys := [x for x in load(secret, AnalystSecret).keys if x.plan.digest == wanted]):
        raise FedGCError(
            f"{secret} does not have the plan of these files, {wanted[:8]}. Use the secret that "
            "fedgc plan wrote with that plan."
        )
    plan, files = keys[0].plan, {header.process: path for path, header in headers.items()}
    if len(files) < len(headers) or files.keys() != plan.series.keys():
        raise FedGCError(
            f"The plan needs one file from each of {listing(plan.series)}, and these are from "
            f"{listing(x.process for x in headers.values())}. To go on without a site, start "
            "again with new offers."
        )
    return plan, {name: _opened(files[name], name, keys[0]) for name in plan.series}, files


def _opened(path: Path, process: str, own: PlanKey) -> Sealed:
    plan, (header, end, body) = own.plan, path.read_bytes().partition(b"\n")
    sender = plan.offer_of(process).public_key
    with blaming(path, KINDS[Header], _SEND_AGAIN):
        key = protocol.shared_key(own.private_key, sender, plan.digest, _PURPOSE)
        try:
            content = protocol.decrypted(key, header + end, body)
        except InvalidTag:
            raise ValueError("it has changed since it was sealed") from None
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            arrays = dict(stored)
        sealed = decoded(json.loads(arrays.pop("about").tobytes()), Sealed, arrays)
        require(_fits(sealed, process, plan), "its arrays do not fit the plan")
        return sealed


def _fits(sealed: Sealed, process: str, plan: Plan) -> bool:
    own, count, lags = sealed.own, plan.series[process], plan.lags
    length = len(padded_rows(*plan.shared, lags)[0])
    parts = {
        other: [
            (
                (count, length),
                (2 * lags + 1, *(plan.series[name] for name in sorted([process, other]))),
            )
        ]
        * len(LAYERS)
        for other in plan.series.keys() - {process}
    }
    sent = {
        other: [(x.masked.shape, x.share.shape) for x in each if x.masked.dtype == np.int32]
        for other, each in sealed.parts.items()
    }
    shapes = [x.shape for x in (own.steps, own.products, own.kurtosis, own.autocovariance)]
    expected = [(len(LAYERS), count), (lags + 1, count, count), (count,), (count, plan.memory + 1)]
    return sent == parts and shapes == expected and len(own.names) == count


def _text(content: Any, indent: int | None = None) -> bytes:
    opening = {"format_version": FORMAT_VERSION, "kind": f"fedgc {KINDS[type(content)]}"}
    return f"{json.dumps(opening | asdict(content), indent=indent)}\n".encode()
