"""The message file. It comes from other people, so nothing in it is taken on trust."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedgc.core.archives import opened_archive, require, write_archive
from fedgc.links.message import Message, SegmentClock
from fedgc.links.settings import MOST_STATES

_KIND = "site message"
_LARGEST_NUMBER = 1e30
_LARGEST_COUNT = 2**61
# Each array's kind of number, and its axes by name. Equal names must have equal lengths.
_LAYOUT = {
    "states": ("f", "rows", "order"),
    "noise": ("f", "lags", "order", "order"),
    "noise_errors": ("f", "terms", "lags", "order", "order"),
    "loadings": ("f", "sensors", "order"),
    "segment_rows": ("i", "segments"),
    "segment_first_step": ("i", "segments"),
    "segment_times": ("i", "segments", "ends"),
}


def save_message(path: Path, message: Message) -> None:
    about = {
        "kind": f"fedgc {_KIND}",
        "process": message.process,
        "sensors": message.sensors,
        "added_variance": message.added_variance,
        "epsilon": message.epsilon,
        "delta": message.delta,
    }
    arrays = {
        **{name: getattr(message, name) for name, (kind, *_) in _LAYOUT.items() if kind == "f"},
        "segment_rows": message.clock.rows,
        "segment_first_step": message.clock.first_step,
    }
    times = {} if message.clock.span is None else {"segment_times": message.clock.span}
    write_archive(path, about, {**arrays, **times})


def load_message(path: Path) -> Message:
    cure = "Ask its owner to make it again with fedgc site, and to send it unchanged."
    with opened_archive(path, _KIND, cure) as (about, arrays):
        return replace(_message_of(about, arrays), file_bytes=path.stat().st_size)


def _message_of(about: Any, arrays: dict[str, Any]) -> Message:
    process, sensors = about["process"], about["sensors"]
    names = [process, *sensors]
    are_text = isinstance(sensors, list) and all(isinstance(name, str) for name in names)
    require(are_text and process and "".join(names).encode(), "its names are not text")
    _check_arrays(arrays, len(sensors))
    clock = SegmentClock(
        arrays["segment_rows"], arrays["segment_first_step"], arrays.get("segment_times")
    )
    _check_clock(clock, len(arrays["states"]))
    privacy = {key: about[key] for key in ("added_variance", "epsilon", "delta")}
    for key, value in privacy.items():
        is_number = isinstance(value, int | float) and 0 <= value < _LARGEST_NUMBER
        require(is_number or (value is None and key != "added_variance"), f"{key} is not valid")
    numbers = {name: arrays[name] for name, (kind, *_) in _LAYOUT.items() if kind == "f"}
    message = Message(process=process, sensors=sensors, clock=clock, **numbers, **privacy)
    if message.order:
        _check_scale(message)
    return message


def _check_arrays(arrays: dict[str, Any], sensors: int) -> None:
    lengths = {"sensors": sensors, "ends": 2}
    for name, (kind, *axes) in _LAYOUT.items():
        if name == "segment_times" and name not in arrays:
            continue
        array = np.asarray(arrays[name])
        require(array.dtype.kind == kind, f"{name} holds the wrong kind of number")
        fits = array.ndim == len(axes) and all(
            lengths.setdefault(axis, length) == length
            for axis, length in zip(axes, array.shape, strict=True)
        )
        require(fits, f"the shape of {name}, {array.shape}, does not fit the rest")
        arrays[name] = array = array.astype(float if kind == "f" else np.int64, copy=False)
        limit = _LARGEST_NUMBER if kind == "f" else _LARGEST_COUNT
        in_range = not array.size or -limit < array.min() <= array.max() < limit
        require(in_range, f"{name} holds a missing or huge value")
    require(lengths["lags"] and lengths["rows"], "it is empty")
    require(lengths["order"] <= min(MOST_STATES, sensors), "it has too many states")


def _check_clock(clock: SegmentClock, rows: int) -> None:
    require(
        np.all(clock.rows > 0) and sum(clock.rows.tolist()) == rows,
        "its segments do not add up to its rows",
    )
    if clock.span is not None:
        runs_forwards = np.diff(clock.span)[:, 0] >= clock.rows - 1
        require(runs_forwards.all(), "its clock stands still or runs backwards")


def _check_scale(message: Message) -> None:
    variance = 1 + message.added_variance
    size = math.sqrt(np.mean(message.states**2) / variance)
    require(size < 10, "its states are not scaled to a variance of 1")
    noise = message.noise
    require(
        np.allclose(noise, noise.swapaxes(1, 2), atol=1e-6 * variance)
        and np.linalg.eigvalsh(noise[0])[0] > -1e-6 * variance,
        "its noise is not a covariance",
    )
