"""Migrations, which bring the files of earlier releases to the current format.

The rest of the library knows only the current format. A migration works on a file's raw JSON and
arrays, before `fedgc.core.codec` checks them, and changes both in place. In the JSON, an array is
given by its name in the archive, so renaming a key moves no array.

======  ==========================================================================================
Format  What it changed
======  ==========================================================================================
1       It had records, and link messages with states.
2       It added the monitor, plant models, innovations, and a record's inputs and spare columns.
3       It gave the monitor a limit for each tag and detector, and added histories and sealing.
4       It stores detectors by name, and renamed many of the monitor's keys.
======  ==========================================================================================

A new field with a default needs no migration. For any other change, raise `FORMAT_VERSION` in
`fedgc.core.storage`, and add a step to `migrate`. This module imports nothing from the library, and
has its own constants, so that an old file means the same whatever else changes.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

Json = dict[str, Any]
Arrays = dict[str, Any]

# Format 3 knew its detectors only by their position.
_FORMAT_3_DETECTORS = [
    *("jump", "noise", "shift", "level_distance"),
    *("lasting_noise", "lasting_shift", "static_residual", "out_of_range", "frozen"),
]


def migrate(about: Json, arrays: Arrays, version: int) -> None:
    """Bring an archive of this format `version` to the current format, in place."""
    if version < 4:
        _to_format_4(about, arrays)


def record_column(sensor: str, version: int) -> str:
    """Return the name of a sensor's column in a record's Parquet file of this format `version`.

    One more underscore keeps a sensor apart from the record's own columns. Format 1 had fewer.
    """
    reserved = "time|segment|step" if version == 1 else "time|segment|step|aside:.*|input:.*"
    return f"_{sensor}" if re.fullmatch(f"_+({reserved})", sensor, re.DOTALL) else sensor


def _to_format_4(about: Json, arrays: Arrays) -> None:
    """Migrate formats 1 to 3. Their link messages need nothing.

    Format 2's models are recognised by what they lack, since format 3 could save them again.
    """
    kind = about["kind"].removeprefix("fedgc ")
    if kind == "site model":
        _migrate_site_model(about, arrays)
    elif kind == "diagnosis message":
        _rename(about, surprises="innovations", news="onset")
        about["from_earlier_release"] = True
    elif kind == "plant model":
        for monitor in _find(about, "normal"):
            _migrate_server_model(monitor["server"], arrays)
        for model in _find(about, "normal/sites/*"):
            _migrate_site_model(model, arrays)
    elif kind == "history":
        _migrate_history(about)


def _migrate_site_model(model: Json, arrays: Arrays) -> None:
    model["name"] = _model_name(model, arrays)
    if not model.get("limits"):
        model["limits"] = _limits_from_format_2(model, arrays)
    model["limits"]["detectors"] = _FORMAT_3_DETECTORS
    for filters in _find(model, "fit/filters"):
        _rename(filters, box_ends="window_ends", surprise="innovation", offset="static_residual")
    for acceptance in _find(model, "accepted/*"):
        _migrate_acceptance(acceptance)


def _migrate_acceptance(acceptance: Json) -> None:
    _rename(acceptance, room="multiplier")
    acceptance["detectors"] = _FORMAT_3_DETECTORS


def _migrate_server_model(server: Json, arrays: Arrays) -> None:
    """Format 2 did not measure which processes' scores move together, so all count as related."""
    if server.get("together") is None:
        count = len(server["models"])
        server["together"] = _add_array(arrays, np.ones((count, count)))
    _rename(server, together="score_correlation", spread="propagation")


def _migrate_history(about: Json) -> None:
    """A history's file is its index, a checkpoint, or the scores that one call added."""
    for acceptance in _find(about, "accepted/*/rooms/*"):
        _migrate_acceptance(acceptance)
    for site in _find(about, "state/sites/*"):
        _rename(site["past"], doubt="imputation_error")
        _rename(site["past"]["series"], surprise="innovation", offset="static_residual")
        _rename(site["adaptation"], gain="multiplier")
        site["adaptation"]["detectors"] = _FORMAT_3_DETECTORS
        _rename(site, past="filter_state")
    for scores in about, *_find(about, "state/server/tail"):
        _rename(scores, surprises="innovations", news="onset", dulled="desensitised")


def _model_name(model: Json, arrays: Arrays) -> str:
    """Compute the digest by which servers and histories know a model of format 2 or 3."""
    members = []
    for fit in _find(model, "fit"):
        members += [fit["filters"]["surprise"], fit["shared"]]
    for limits in _find(model, "limits"):
        members += [limits["weight"], limits["median"]]
    content = [repr(list(model["tags"])).encode(), *(arrays[name].tobytes() for name in members)]
    return hashlib.sha256(b"".join(content)).hexdigest()[:16]


def _limits_from_format_2(model: Json, arrays: Arrays) -> Json:
    """Estimate the detectors' limits from what a model of format 2 stored.

    Such a model has the same filters, but other statistics of the innovations. For each, it stored
    the training median (``centre``) and the distance from there to the 99.9% quantile (``spread``).
    Three of them convert to the jump, noise and shift detectors, and get the margins that format 3
    gave those. The process counts as unsteady, the limit on a tag's distance from its level is the
    widest that format 3 allowed, and the range of 99% of the readings stands in for their extremes.
    """
    tags = list(model["tags"].values())
    varying = sum(tag["deviation"] > 0 for tag in tags)
    centre = np.zeros((len(_FORMAT_3_DETECTORS), len(tags) + 1), np.float32)
    limit = np.full(centre.shape, np.inf)
    limit[_FORMAT_3_DETECTORS.index("level_distance"), :varying] = 6.0
    limit[_FORMAT_3_DETECTORS.index("out_of_range") :] = 1.0
    unit = np.ones((2, 0))
    for scales in _find(model, "fit/scales"):
        unit = arrays[scales["unit"]]
        median = arrays[scales["centre"]]
        tail = median + arrays[scales["spread"]]
        # The last column pools the tags. Its energy was log(1 + z²), and a tag's log(1 + z²/4).
        columns = [*range(varying), -1]
        divisor = np.append(np.full(varying, 4.0), 1.0)
        for detector, old_row, margin in ("jump", 0, 4.0), ("noise", 2, 1.7), ("shift", 6, 1.7):
            bounds = np.array([median[old_row], tail[old_row]])
            if detector != "shift":
                bounds = np.sqrt(divisor * np.expm1(bounds.clip(0, 30)))
            row = _FORMAT_3_DETECTORS.index(detector)
            centre[row, columns] = bounds[0]
            limit[row, columns] = margin * (bounds[1] - bounds[0])
    mean = np.array([tag["mean"] for tag in tags], float)
    extremes = np.array([[tag[end] for tag in tags] for end in ("low", "high")], float)
    extremes[:, varying:] = mean[varying:]
    return {
        "is_steady": False,
        "unit": _add_array(arrays, unit),
        "centre": _add_array(arrays, centre),
        "weight": _add_array(arrays, 1 / np.maximum(limit, 0.01).astype(np.float32)),
        "median": _add_array(arrays, mean),
        "extremes": _add_array(arrays, extremes),
        "levels": _add_array(arrays, extremes),
    }


def _find(content: Any, path: str) -> Iterator[Json]:
    """Yield the objects at a path such as ``sites/*/fit``, skipping any that are absent or null."""
    key, _, rest = path.partition("/")
    if key == "*":
        children = content.values() if isinstance(content, dict) else content
    else:
        children = [content.get(key)]
    for child in children:
        if child is not None:
            yield from _find(child, rest) if rest else [child]


def _rename(content: Json, **new_keys: str) -> None:
    for old, new in new_keys.items():
        if old in content:
            content[new] = content.pop(old)


def _add_array(arrays: Arrays, array: Any) -> str:
    """Add an array to the archive, and return the name by which the JSON refers to it."""
    name = f"migrated/{len(arrays)}"
    arrays[name] = array
    return name
