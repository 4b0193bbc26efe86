"""The public Python functions. docs/python.md is their guide."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fedgc.core.defaults import as_keywords
from fedgc.core.errors import FedGCError
from fedgc.links.frames import own_index, period_in, record_of_frames, zone_name
from fedgc.links.inputs import with_inputs
from fedgc.links.plant import fit_links, with_gains
from fedgc.links.settings import EdgeSettings
from fedgc.reading.record import Record

if TYPE_CHECKING:
    from fedgc.diagnosis.plant import Plant

File = str | os.PathLike[str]

_INPUTS = "(inputs)"


class Readings(Mapping[str, pd.DataFrame]):
    """What `read` returns: each process's data frame in the files' units, and the data `card`."""

    def __init__(
        self,
        frames: dict[str, pd.DataFrame],
        inputs: pd.DataFrame,
        card: dict[str, Any],
        record: Record,
        reading: dict[str, Any],
    ):
        self._frames, self.inputs, self.card, self._record = frames, inputs, card, record
        self._reading = reading

    def __getitem__(self, process: str) -> pd.DataFrame:
        # A change to the frame would not reach the screened record, so it must not seem to.
        return self._frames[process].copy(deep=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} ({frame.shape[1]} columns)" for name, frame in self.items())
        warnings = "".join(f"\n  Warning: {warning}" for warning in self.card["warnings"])
        return f"<Record of {self.card['rows_used']:,} rows: {sizes}>{warnings}"


def read(
    files: File | Sequence[File],
    processes: Mapping[str, str | Sequence[str]],
    *,
    inputs: str | Sequence[str] = (),
    **reading: Any,
) -> Readings:
    """Read a plant's files as the workflow does: onto one clock, with short holes filled.

    Parameters
    ----------
    files : paths or glob patterns of CSV, Excel or Parquet files
    processes : name → its columns, as names or glob patterns. One process is enough.
    inputs : the columns that act from outside, such as set points, likewise
    **reading : the configuration's settings under ``reading``, such as ``resample="10s"``

    Returns
    -------
    record : a mapping from each process's name to a data frame in the files' units
        It holds the columns that `fit` will not use as well. ``record.card`` is the data card,
        and ``record.inputs`` a frame of the inputs.

    Examples
    --------
    >>> record = fedgc.read("monday.csv", {"boiler": "P1_*", "turbine": "P2_*"})
    >>> record["boiler"].describe()
    """
    from fedgc.pipeline.planning.sources import matching_files
    from fedgc.pipeline.settings.validation import validated
    from fedgc.reading.reader import ReadingSettings, read_record

    def paths(given: File | Sequence[File]) -> list[str]:
        listed = [given] if isinstance(given, str | os.PathLike) else given
        return matching_files([os.fspath(path) for path in listed])

    labels = paths(reading.pop("label_files", []))
    given = {key: value for key, value in reading.items() if value is not None}
    entry = {"files": paths(files), "processes": processes, "inputs": inputs, "reading": given}
    entry = validated({"datasets": {"read": entry}})["datasets"]["read"]
    if not (entry["files"] and entry["processes"]):
        raise FedGCError('read needs files and processes, as in read("a.csv", {"boiler": "P1_*"}).')
    settings = ReadingSettings(**as_keywords(entry["reading"]), label_files=labels)
    columns: dict[str, Any] = {}
    record, card = read_record(
        list(map(Path, entry["files"])), entry["processes"], settings, columns, entry["inputs"]
    )
    index = pd.Index(record.step, name="step")
    if record.time is not None:
        index = pd.DatetimeIndex(record.time, name="time", tz=pd.Timestamp(card["start"]).tz)
    frames = {}
    for process, used in record.processes.items():
        own = {*used, *record.set_aside[process]}
        frames[process] = pd.DataFrame({n: x for n, x in columns.items() if n in own}, index)
    return Readings(frames, pd.DataFrame(record.inputs, index), card, record, entry["reading"])


def fit(
    processes: Mapping[str, Any],
    *,
    fdr: float = EdgeSettings.fdr,
    max_lag: int | None = None,
    order: int | Mapping[str, int] | None = None,
    max_states: int | None = None,
    inputs: Any = None,
) -> Plant:
    """Learn which process drives which, and what normal rows look like.

    Parameters
    ----------
    processes : what `read` returns, or name → array or data frame of shape (rows, sensors)
        Rows are evenly sampled. They are matched by time if every process has a
        ``DatetimeIndex``, and otherwise by position. A column that is mostly missing is left out,
        and then every row with a missing value; no lag spans such a row.
    fdr : the false discovery rate at which a link counts as detected
    max_lag : the longest delay to look for, in samples; up to 48 unless set
    order : the number of series that a process sends, for all or by name; chosen unless set
    max_states : the most series that the automatic order gives one process
    inputs : what acts from outside, such as set points, demand and weather
        Names or glob patterns of columns, names of whole processes, or an array or data frame.
        Every process is conditioned on them, and they are never a link's source or target.

    Returns
    -------
    plant : the model, with ``edges``, ``tags``, ``changes``, ``oscillations``,
        ``diagnose(later)``, ``plot()`` and ``save(path)``

    Raises
    ------
    FedGCError
        If the data or a setting cannot be used. The message says how to mend it.

    Examples
    --------
    >>> plant = fedgc.fit({"boiler": y1, "turbine": y2})
    >>> plant.edges.query("detected")
    """
    from fedgc.diagnosis.plant import with_normal
    from fedgc.diagnosis.upsets.normal import learn_plant

    options = {"fdr": fdr, "max_lag": max_lag, "order": order, "max_states": max_states}
    plant, record = _examined(processes, inputs=inputs, **options)
    reading = processes._reading if isinstance(processes, Readings) else {}
    normal = learn_plant(record, EdgeSettings(fdr, max_lag, order, max_states), reading)
    return with_normal(with_gains(plant, record), normal)


def find_edges(processes: Mapping[str, Any], **settings: Any) -> pd.DataFrame:
    """The table of ``edges.csv``: short for ``fit(processes, **settings).edges``.

    Examples
    --------
    >>> fedgc.find_edges({"boiler": y1, "turbine": y2}, fdr=0.01)
    """
    return fit_links(*_prepared(processes, **settings)).edges


def find_changes(
    processes: Mapping[str, Any], *, before: Any = None, after: Any = None, **settings: Any
) -> pd.DataFrame:
    """The table of ``changes.csv``: whether each link appeared, vanished or changed, and when.

    Parameters
    ----------
    processes, **settings : as for `fit`
    before, after : two periods to compare, each as a start and an end
        They are labels of the index, and both ends count. Without them, the change is sought.

    Examples
    --------
    >>> fedgc.find_changes(record).query("changed")
    >>> fedgc.find_changes(record, before=(None, "2024-03-09"), after=("2024-03-12", None))
    """
    from fedgc.diagnosis.changes.periods import named_periods

    periods, index = named_periods(before, after), own_index(processes)
    if periods and index is not None:
        periods = period_in(index, before), period_in(index, after)
    table = _examined(processes, periods, **settings)[0].changes
    if index is not None and not isinstance(index, pd.DatetimeIndex):
        table["when"] = table["when"].map(dict(enumerate(index)))
    return table


def find_oscillations(processes: Mapping[str, Any], **settings: Any) -> pd.DataFrame:
    """The table of ``oscillations.csv``: short for ``fit(processes, **settings).oscillations``.

    Examples
    --------
    >>> fedgc.find_oscillations(record)[["period", "source", "grade"]]
    """
    return _examined(processes, **settings)[0].oscillations


def _examined(
    processes: Mapping[str, Any], periods: Any = None, **settings: Any
) -> tuple[Plant, Record]:
    from fedgc.diagnosis.plant import plant_of_record

    record, options, offsets = _prepared(processes, **settings)
    plant, index = plant_of_record(record, options, periods, offsets), own_index(processes)
    if plant.dynamics and isinstance(index, pd.DatetimeIndex):
        plant = replace(plant, dynamics=replace(plant.dynamics, zone=zone_name(index)))
    return plant, record


def _prepared(
    processes: Mapping[str, Any], inputs: Any = None, **options: Any
) -> tuple[Record, EdgeSettings, list[str]]:
    if not isinstance(processes, Mapping) or len(processes) < 2:
        raise FedGCError(
            'Links need two or more processes by name, as in {"boiler": y1, "turbine": y2}.'
        )
    settings = EdgeSettings(**options)
    settings.check_names(list(map(str, processes)))
    patterns = [inputs] if isinstance(inputs, str) else [] if inputs is None else inputs
    if not (isinstance(patterns, list | tuple) and all(isinstance(x, str) for x in patterns)):
        if isinstance(processes, Readings) and len(processes.inputs.columns):
            raise FedGCError(
                "This record has inputs already. Give them all to read, or all to fit."
            )
        processes, patterns = {**processes, _INPUTS: inputs}, [_INPUTS]
    if isinstance(processes, Readings):
        record, offsets = processes._record, list[str]()
    else:
        record, offsets = record_of_frames(processes)
    record = with_inputs(record, patterns) if patterns else record
    return record, settings, offsets


def load(path: File) -> Plant:
    """Open a model that ``plant.save``, the workflow or ``fedgc combine`` wrote.

    Examples
    --------
    >>> fedgc.load("results/demo/plant.npz").edges
    """
    from fedgc.diagnosis.plant import load_plant

    return load_plant(Path(path))
