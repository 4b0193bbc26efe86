"""The public Python functions for FedGC itself. docs/python.md is their guide."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedgc.core.arrays import Matrix, rows_with_a_past
from fedgc.core.messages import FedGCError, did_you_mean, listing, warn_of
from fedgc.core.plotting import dataset_title
from fedgc.interface import Readings
from fedgc.reading.frames import as_table, record_of_frames
from fedgc.reading.notes import FEWEST_ROWS
from fedgc.reading.record import Record
from fedgc.settings import as_keywords, section_defaults, validated
from fedgc.study.identification.identify import IdentificationSettings, identify_record
from fedgc.study.identification.state_space import StateSpace
from fedgc.study.whole_training import Training, train_all

__all__ = ["StateSpace", "identify", "train"]


def identify(processes: Mapping[str, Any], **settings: Any) -> StateSpace:
    """Fit a state-space model with a block of states for each process, as the workflow does.

    Parameters
    ----------
    processes : mapping
        A record from `read`, or each process's name with an array or data frame, as for `fit`.
    **settings
        The configuration's settings under ``identification``, such as ``order=6``.

    Returns
    -------
    model : StateSpace
        The model of ``model.npz``, for the sensors scaled to mean 0 and deviation 1. It remembers
        that scaling and its ``columns``, so `train` takes rows in their own units.

    Examples
    --------
    >>> model = fedgc.identify(record, method="local")
    >>> model.states, model.A
    """
    options = IdentificationSettings(**_sections(settings, "identification")["identification"])
    _check_is_a_record(processes)
    record, warnings = _record_of(processes)
    _check_rows(record, max(FEWEST_ROWS, len(record.columns) + 2))
    for name in (name for name, columns in record.processes.items() if not columns):
        raise FedGCError(
            f"{name} has no usable column: each is constant, missing or a copy of another. Give it "
            "other columns, or leave it out."
        )
    warn_of(record.left_out)
    if aside := listing(name for own in record.set_aside.values() for name in own):
        warnings.append(f"The model leaves out the columns that add nothing: {aside}.")
    found = identify_record(record, options)
    return StateSpace.of_identification(found.model, record, [*warnings, *found.warnings])


def train(processes: Mapping[str, Any], model: StateSpace, **settings: Any) -> Training:
    """Train FedGC, propagate its uncertainty, and run the consistent step beside it.

    FedGC does not see a record's inputs, and privacy noise is in the workflow only.

    Parameters
    ----------
    processes : mapping
        What `read` or ``model.simulate`` returns, or each process's name with an array or data
        frame.
    model : StateSpace
        One from `identify` finds its ``columns`` by name and scales them, so it also trains on
        other rows of the same plant. One of your own takes any other frame or array in order, and
        neither centres nor scales it.
    **settings
        The configuration's settings under ``training`` and ``uncertainty``.

    Returns
    -------
    training : Training
        The workflow's tables and figures, with errors against the model's A.

    Notes
    -----
    Errors and covariances are in the basis in which each block of C has orthonormal columns, which
    FedGC's recursion needs. If yours has, that is your own basis. Otherwise ``warnings`` says so,
    and a block counts as the sensors see it: ``reference_norm`` is ‖C_m A_mn C_n⁺‖, whatever units
    the states have.

    Examples
    --------
    >>> training = fedgc.train(record, fedgc.identify(record), levels=[1e-4, 1])
    >>> training.plot("error", sweep="client_prior")
    """
    options = _sections(settings, "training", "uncertainty")
    if not isinstance(model, StateSpace):
        raise FedGCError("train takes the rows, and then a model from identify or StateSpace.")
    _check_is_a_record(processes)
    tables = {str(name): as_table(name, rows) for name, rows in processes.items()}
    if tables.keys() != model.columns.keys():
        raise FedGCError(
            f"The rows are of {listing(tables)}, and the model is of {listing(model.columns)}. "
            "Give rows for exactly the model's processes."
        )
    tables = {name: _sensors_in(tables[name], name, model) for name in model.columns}
    record, warnings = _record_of(processes if isinstance(processes, Readings) else tables)
    _check_rows(record, FEWEST_ROWS)
    values = _in_units_of(model, record, tables)
    warn_of(record.left_out)
    is_simulated = all(getattr(x, "attrs", {}).get("simulated") for x in processes.values())
    name = dataset_title(listing(model.columns, 3), is_simulated)
    return train_all(model, values, record.segment, options, name, [*model.warnings, *warnings])


def _sections(keywords: Mapping[str, Any], *names: str) -> dict[str, dict[str, Any]]:
    """The keywords checked as in a configuration, under their sections and with the defaults."""
    owners = {key: name for name in names for key in section_defaults(name)}
    given: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in keywords.items():
        if key not in owners:
            raise FedGCError(
                f'There is no setting "{key}".{did_you_mean(key, owners)} The settings are '
                f"{', '.join(owners)}."
            )
        if value is not None:
            given[owners[key]][key] = value.tolist() if hasattr(value, "tolist") else value
    return {name: section_defaults(name) | as_keywords(x) for name, x in validated(given).items()}


def _check_is_a_record(processes: Any) -> None:
    if not isinstance(processes, Mapping) or len(processes) < 2:
        raise FedGCError(
            'FedGC needs two or more processes by name, as in {"boiler": y1, "turbine": y2}.'
        )


def _record_of(processes: Mapping[str, Any]) -> tuple[Record, list[str]]:
    """With its warnings."""
    if not isinstance(processes, Readings):
        given = record_of_frames(processes)
        return given.record, [*given.record.warnings, *given.offsets]
    record, inputs = processes._record, listing(processes.inputs.columns)
    unused = f"FedGC does not see the inputs ({inputs}), so a block can also hold their effect."
    return record, [*record.warnings, *([unused] if inputs else [])]


def _check_rows(record: Record, needed: int) -> None:
    if (pairs := len(rows_with_a_past(record.segment))) + 1 < needed:
        raise FedGCError(
            f"Too few rows: {pairs:,} whole ones follow another, and {needed - 1} are needed. "
            "Give a longer record, with time along the rows."
        )


def _sensors_in(table: pd.DataFrame, process: str, model: StateSpace) -> pd.DataFrame:
    """The columns for the process's rows of C, in that order."""
    table, wanted = table.rename(columns=str), model.columns[process]
    missing = [name for name in wanted if name not in table.columns]
    if not missing and (model.is_identified or len(wanted) == table.shape[1]):
        return table[wanted]
    is_unnamed = list(table.columns) == list(map(str, range(len(wanted))))
    if is_unnamed or (len(wanted) == table.shape[1] and not model.is_identified):
        return table
    if model.is_identified:
        raise FedGCError(
            f"{process} lacks {listing(missing)}. Give the columns that the model was identified "
            "from, which model.columns lists."
        )
    raise FedGCError(
        f"{process} has {table.shape[1]} columns, and the model has {len(wanted)} sensors for it. "
        "Give a column for each of its rows of C, with time along the rows."
    )


def _in_units_of(model: StateSpace, record: Record, tables: Mapping[str, pd.DataFrame]) -> Matrix:
    """The tables' columns. A record that has the model's own scaling keeps every digit."""
    assert record.scales is not None
    owned = [(process, name) for process, own in record.processes.items() for name in own]
    places = {sensor: place for place, sensor in enumerate(owned)}
    wanted = [(process, name) for process, table in tables.items() for name in table.columns]
    columns = []
    for (process, name), (mean, deviation) in zip(wanted, model.scales, strict=True):
        if (place := places.get((process, name))) is not None:
            values, (centre, scale) = record.values[:, place], record.scales[place]
        elif name in record.set_aside[process]:
            values, centre, scale = record.set_aside[process][name], 0.0, 1.0
        else:
            raise FedGCError(
                f'{process}: column "{name}" is mostly missing, and the model needs it. Fill its '
                "holes, or train on a period in which it has readings."
            )
        columns.append(values * (scale / deviation) + (centre - mean) / deviation)
    return np.column_stack(columns)
