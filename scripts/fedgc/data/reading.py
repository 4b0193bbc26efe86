"""From a data set's files to its record and its data card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedgc.data.record import Record
from fedgc.data.tables import read_file
from fedgc.errors import FedGCError, did_you_mean


@dataclass(frozen=True)
class ReadingSettings:
    label_files: Sequence[str] = ()
    ignore_columns: Sequence[str] = ()
    min_cross_correlation: float = 0.0


def read_record(
    files: Sequence[Path], processes: Mapping[str, Sequence[str]], settings: ReadingSettings
) -> tuple[Record, dict[str, Any]]:
    """Read, clean and normalise. One process is enough, as at a site that sees only its own."""
    tables = [read_file(path).assign(_file=number) for number, path in enumerate(files)]
    for data, labels in zip(tables, settings.label_files, strict=False):
        data["attack"] = read_file(Path(labels)).iloc[:, -1]
    table = pd.concat(tables, ignore_index=True)
    clock = next((c for c in table if c.lower() in ("time", "timestamp", "datetime")), None)
    label = next((c for c in table if c.lower() in ("attack", "normal/attack")), None)
    names = [c for c in table if c not in (clock, label, "_file")]
    chosen = {
        name: [c for c in names if any(c == p or fnmatchcase(c, p) for p in patterns)]
        for name, patterns in processes.items()
    }
    for name, columns in chosen.items():
        if not columns:
            hint = did_you_mean(processes[name][0], names)
            raise FedGCError(f"{files[0]}: no column matches process {name}.{hint}")
    used = [column for columns in chosen.values() for column in columns]
    dropped = {c: "in no process" for c in names if c not in used}
    values = table[used].apply(
        lambda c: c if c.dtype.kind in "if" else pd.to_numeric(c.astype(str).str.replace(",", "."))
    )
    normal = np.ones(len(table), dtype=bool)
    if label:
        normal = table[label].fillna(0).astype(str).str.strip().isin(["0", "0.0", "Normal"])
    keep = np.asarray(normal & values.notna().all(axis=1))
    time, step = None, np.arange(len(table))
    if clock:
        text = table[clock].astype(str).str.strip()
        form = "%d/%m/%Y %I:%M:%S %p" if "/" in text[0] else "ISO8601"
        time = pd.to_datetime(text, format=form).to_numpy("datetime64[us]")
        step = np.rint((time - time[0]) / np.median(np.diff(time))).astype(np.int64)
        time = time[keep]
    values, step = values[keep], step[keep]
    breaks = (np.diff(step) != 1) | (np.diff(table["_file"][keep]) != 0)
    seen: dict[bytes, str] = {}
    for column in used:
        content = values[column].to_numpy(float).tobytes()
        if any(fnmatchcase(column, pattern) for pattern in settings.ignore_columns):
            dropped[column] = "listed in ignore_columns"
        elif values[column].nunique() == 1:
            dropped[column] = "constant"
        elif seen.setdefault(content, column) != column:
            dropped[column] = f"duplicate of {seen[content]}"
    chosen = {name: [c for c in columns if c not in dropped] for name, columns in chosen.items()}
    if settings.min_cross_correlation:
        correlation = values[[c for c in used if c not in dropped]].corr().abs()
        for name, columns in chosen.items():
            best = correlation.loc[columns].drop(columns=columns).max(axis=1)
            chosen[name] = list(best.index[best > settings.min_cross_correlation]) or [
                best.idxmax()
            ]
            weak = [c for c in columns if c not in chosen[name]]
            dropped |= dict.fromkeys(weak, "weakly correlated with the other processes")
    kept = values[[c for columns in chosen.values() for c in columns]].to_numpy(float)
    segment = np.concatenate([[0], np.cumsum(breaks)])
    record = Record((kept - kept.mean(0)) / kept.std(0), chosen, segment, step - step[0], time)
    return record, {
        "rows_used": len(kept),
        "segments": int(segment[-1]) + 1,
        "start": None if time is None else pd.Timestamp(time[0]).isoformat(),
        "end": None if time is None else pd.Timestamp(time[-1]).isoformat(),
        "processes": chosen,
        "dropped": dropped,
        "warnings": [],
    }
