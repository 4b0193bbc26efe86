"""Invented values in the layouts in which SWaT is handed out. No real row is here."""

from datetime import datetime, timedelta

import numpy as np
import xlsxwriter
from scipy.signal import lfilter

STAGES = {
    "P1": "FIT101 LIT101 MV101 P101 P102",
    "P2": "AIT201 AIT202 AIT203 FIT201 MV201 P201 P202 P203 P204 P205 P206",
    "P3": "DPIT301 FIT301 LIT301 MV301 MV302 MV303 MV304 P301 P302",
    "P4": "AIT401 AIT402 FIT401 LIT401 P401 P402 P403 P404 UV401",
    "P5": "AIT501 AIT502 AIT503 AIT504 FIT501 FIT502 FIT503 FIT504 P501 P502 PIT501 PIT502 PIT503",
    "P6": "FIT601 P601 P602 P603",
}
STAGE_OF = {tag: stage for stage, tags in STAGES.items() for tag in tags.split()}
TAGS = list(STAGE_OF)
CONSTANT_PUMPS = ["P102", "P201", "P202", "P204", "P206", "P401", "P403", "P404", "P502", "P601"]
SPACED_TAGS = ["MV101", "AIT201", "MV201", "P201", "P202", "P204", "MV303"]
UNRELATED_TAG = "AIT401"
# Ten minutes before midnight, so that the clock runs from 31/12/2015 into 1/1/2016.
START = datetime(2015, 12, 31, 23, 50)


def swat_values(rows, seed=0):
    """Shape (rows, 51). Each stage drives the next; valves and pumps read 1 or 2."""
    rng = np.random.default_rng(seed)
    states, upstream = {}, np.zeros(rows)
    for stage in STAGES:
        upstream = lfilter([1], [1, -0.7], rng.standard_normal(rows) + np.r_[0, upstream[:-1]])
        states[stage] = upstream = upstream / upstream.std()
    columns = []
    for tag, stage in STAGE_OF.items():
        signal = states[stage] * (tag != UNRELATED_TAG) + 0.4 * rng.standard_normal(rows)
        if tag in CONSTANT_PUMPS:
            columns.append(np.ones(rows))
        elif "IT" in tag:
            columns.append(np.round(rng.uniform(20, 500) + rng.uniform(1, 5) * signal, 4))
        else:
            columns.append(1.0 + (signal > 0))
    return np.column_stack(columns)


def attack_rows(rows):
    """One stretch in the middle, a twentieth of the record long."""
    return range(rows // 2, rows // 2 + rows // 20)


def swat_lines(rows):
    """The 2015 layout: stage names, the header, then the rows."""
    yield [
        "",
        *(stage if tag == STAGES[stage].split()[0] else "" for tag, stage in STAGE_OF.items()),
    ]
    yield [" Timestamp", *(f" {t}" if t in SPACED_TAGS else t for t in TAGS), "Normal/Attack"]
    attacked = attack_rows(rows)
    for row, values in enumerate(swat_values(rows)):
        time = START + timedelta(seconds=row)
        clock = f" {time.day}/{time.month}/{time.year} {time.hour % 12 or 12}:{time:%M:%S %p}"
        label = "Normal" if row not in attacked else "Attack" if row % 7 else "A ttack"
        yield [clock, *values.tolist(), label]


def write_workbook(path, lines):
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, line in enumerate(lines):
            sheet.write_row(number, 0, line)
    return path


def write_swat_workbook(path, rows):
    return write_workbook(path, swat_lines(rows))


def swat_2019_lines(rows):
    """July 2019: a title, other names with a row below them, zoned times, text and no labels."""
    names = [f"{tag[:-3]} {tag[-3:]}" if "IT" in tag else f"{tag} Status" for tag in TAGS]
    values = swat_values(rows)
    yield ["", "P1"]
    yield ["GMT +0", *names, "P1_STATE", "LS 201"]
    yield ["timestamp", *["value"] * (len(names) + 2)]
    for row, line in enumerate(values.tolist()):
        time = datetime(2019, 7, 20, 4, 30) + timedelta(seconds=row)
        switch = "Active" if line[5] > values[0, 5] else "Inactive"
        state = 2 + (line[1] > values[0, 1])
        yield [f"{time:%Y-%m-%dT%H:%M:%S}.00{row * 7919 % 99991:05}Z", *line, state, switch]
