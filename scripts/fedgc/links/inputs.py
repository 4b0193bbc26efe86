"""Turning some of a record's columns, or a whole process, into inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgc.reading.names import required
from fedgc.reading.record import Record


def with_inputs(record: Record, patterns: Sequence[str]) -> Record:
    """Each pattern is a process's name, or selects columns. A process with none left is gone."""
    assert record.scales is not None
    owned = {
        name: [*own, *record.set_aside.get(name, {})] for name, own in record.processes.items()
    }
    names = [column for own in owned.values() for column in own]
    chosen = {
        x for each in patterns if each not in owned for x in required(each, names, "fit", "inputs")
    }
    inputs, processes, set_aside, kept = dict(record.inputs), {}, {}, []
    places = iter(range(len(record.columns)))
    for process, used in record.processes.items():
        place = dict(zip(used, places, strict=False))
        aside = record.set_aside.get(process, {})
        acting = [name for name in owned[process] if process in patterns or name in chosen]
        for name in acting:
            label = f"{process}: {name}" if name in inputs else name
            if name in aside:
                inputs[label] = aside[name]
            else:
                mean, deviation = record.scales[place[name]]
                inputs[label] = mean + deviation * record.values[:, place[name]]
        if len(acting) < len(owned[process]) or not (acting or process in patterns):
            processes[process] = [name for name in used if name not in acting]
            set_aside[process] = {name: x for name, x in aside.items() if name not in acting}
            kept += [place[name] for name in processes[process]]
    index = np.array(kept, dtype=int)
    values, scales = record.values[:, index], record.scales[index]
    return replace(
        record,
        values=values,
        processes=processes,
        scales=scales,
        set_aside=set_aside,
        inputs=inputs,
        incomplete={
            process: [name for name in own if name not in chosen]
            for process, own in record.incomplete.items()
            if process in processes
        },
    )
