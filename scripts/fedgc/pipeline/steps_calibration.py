"""Measure the consistent step and FedGC's test for links on plants of one length and noise.

Sum up the calibration of the consistent step and of FedGC's test for links.

What the calibration's measuring stages share.

Measure some families of simulated plant-like records.

Measure the records of plants whose links are known.

Measure every case of one topology on simulated plants.

Measure false links on stretches of one real record.

Gather the calibration's outcomes into one table and a page of summaries.

Measure the simulated textbook systems.

Measure diagnosis on simulated upsets, beside pooled PCA.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from fedgc.core.messages import progress
from fedgc.core.storage import read_json, write_json, write_table, write_text
from fedgc.core.time_axis import SegmentClock
from fedgc.pipeline.runner import Job, warn_all
from fedgc.reading.record import load_record
from fedgc.studies.fedgc_calibration import (
    FEW_SENSORS,
    MANY_SENSORS,
    fedgc_transition,
    measure_plant,
    summary_markdown,
    summary_table,
)
from fedgc.studies.link_calibration import (
    DIRECT,
    FEDGC,
    PCMCI,
    VAR,
    Tally,
    add_plant,
    cases_of,
    measure_accuracy,
    measure_as_recorded,
    measure_case,
    measure_family,
    measure_record,
    measure_system,
    summary_page,
)
from fedgc.studies.monitor_calibration import outcomes, simulated_upsets, summary
from fedgc.studies.plants import SYSTEMS, Case


def calibrate_fedgc(job: Job) -> None:
    noise, rows = float(job.wildcards["noise"]), int(job.wildcards["rows"])
    draws = progress(range(job.settings["systems"]), f"plants of {rows} rows")
    pairs = [
        row
        for draw in draws
        for sensors in (MANY_SENSORS, FEW_SENSORS)
        for row in measure_plant(job.settings["seed"], draw, noise, rows, sensors)
    ]
    write_table(job.output("pairs"), pd.DataFrame(pairs))


def summarise_fedgc_calibration(job: Job) -> None:
    table = summary_table(pd.concat(map(pd.read_csv, job.inputs["pairs"])))
    write_table(job.output("table"), table)
    write_text(job.output("summary"), summary_markdown(table))


def runs_by_method(job: Job) -> dict[str, int]:
    """How many plants or draws each method gets. A peer that is not installed gets none."""
    settings = job.settings
    peers = {"statsmodels": (VAR, "var_runs"), "tigramite": (PCMCI, "pcmci_runs")}
    runs = {peer: settings[key] for peer, key in map(peers.__getitem__, settings["peers"])}
    return {DIRECT: settings["runs"], **runs}


def rows_of(tallies: Mapping[str, Tally], **labels: Any) -> list[dict[str, Any]]:
    return [
        {**labels, "method": method, **row}
        for method, tally in tallies.items()
        for row in tally.summary()
    ]


def calibrate_on_family(job: Job) -> None:
    rows = []
    for family in job.settings["families"]:
        tallies = measure_family(family, runs_by_method(job), job.settings["seed"])
        rows += rows_of(tallies, study="plant-like", family=family)
    write_json(job.output("outcomes"), {"rows": rows})


def calibrate_on_known_links(job: Job) -> None:
    rows, paths = [], iter(job.inputs["records"])
    for entry in job.settings["plants"]:
        tallies: dict[str, Tally] = defaultdict(Tally)
        for _ in entry["datasets"]:
            record = load_record(next(paths))
            names = list(record.processes)
            links = {
                (names.index(source), names.index(target)) for source, target in entry["links"]
            }
            sensors = [record.of_process(name) for name in names]
            clock = SegmentClock.of_rows(record.segment, record.step)
            add_plant(tallies, sensors, links, runs_by_method(job), clock)
        rows += rows_of(tallies, study="known links", record=entry["name"])
    write_json(job.output("outcomes"), {"rows": rows})


def calibrate_on_plants(job: Job) -> None:
    topology, seed = job.wildcards["topology"], job.settings["seed"]
    rows = []
    for family, case in progress(list(cases_of(topology)), f"{topology} plants", unit="case"):
        tallies = measure_case(case, runs_by_method(job), seed)
        rows += rows_of(tallies, study=family, **asdict(case))
    for noise in (0.1, 1.0):
        case = Case(topology, noise, largest_pole=0.99)
        tallies = measure_accuracy(case, job.settings["long_runs"], seed, {FEDGC: fedgc_transition})
        rows += rows_of(tallies, study="long record", **asdict(case))
    write_json(job.output("outcomes"), {"rows": rows})


def calibrate_on_record(job: Job) -> None:
    record, name = load_record(job.input("record")), job.wildcards["dataset"]
    rows = rows_of({DIRECT: measure_as_recorded(record)}, study="as recorded", record=name)
    for entry in job.settings["stretches"]:
        length, multiple = entry["rows"], entry.get("multiple_of", 1)
        tallies = measure_record(
            record, length, multiple, runs_by_method(job), job.settings["seed"]
        )
        rows += rows_of(tallies, study="stretches", record=name, rows=length, multiple_of=multiple)
    write_json(job.output("outcomes"), {"rows": rows})


_LAST = ["method", "draws", "measure", "value", "of"]


def summarise_calibration(job: Job) -> None:
    rows = [row for path in job.inputs["outcomes"] for row in read_json(path)["rows"]]
    table = pd.DataFrame(rows).convert_dtypes()
    table = table[[*table.columns.difference(_LAST, sort=False), *_LAST]]
    notes = [
        f"{library} is not installed, so its comparison was left out. Install fedgc[peers]."
        for library in ("statsmodels", "tigramite")
        if library not in job.settings["peers"]
    ]
    if "record" not in table:
        notes.append("No real record was measured. List some under calibration.records.")
    warn_all(job, notes)
    write_table(job.output("table"), table)
    write_text(job.output("summary"), summary_page(table, notes))


def calibrate_on_textbook(job: Job) -> None:
    rows = []
    for name in SYSTEMS:
        tally = measure_system(name, job.settings["runs"], job.settings["seed"])
        rows += rows_of({DIRECT: tally}, study="textbook", family=name)
    write_json(job.output("outcomes"), {"rows": rows})


def calibrate_on_upsets(job: Job) -> None:
    table = outcomes(simulated_upsets(job.settings["plants"], job.settings["seed"]))
    write_table(job.output("table"), table)
    write_text(job.output("summary"), f"# Diagnosis of simulated upsets\n\n{summary(table)}")
