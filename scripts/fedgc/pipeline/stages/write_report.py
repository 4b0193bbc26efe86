"""Gather a data set's results into report.html."""

from fedgc.core.storage import read_json, write_text
from fedgc.monitor.diagnosis import Diagnosis
from fedgc.monitor.new_data import load_later
from fedgc.monitor.server import Verdict, load_monitor_file
from fedgc.pipeline.stages.job import Job
from fedgc.plant import load_plant, with_files_sent
from fedgc.reading.record import load_record
from fedgc.report.page import PARTS, Failure, Report, read_study, render


def run(job: Job) -> None:
    settings, failure = dict(job.settings), None
    if failed := settings.pop("failed", None):
        parts = {**PARTS, "diagnosis": "the events"}
        failure = Failure([parts[role] for role in failed["roles"]], failed["causes"])
    plant = load_plant(job.input("plant"))
    diagnosis = None
    if job.inputs["diagnosis"] and not (failed and "diagnosis" in failed["roles"]):
        path, rows, _, *sent = job.inputs["diagnosis"]
        plant = with_files_sent(plant, sent)
        verdict, later = load_monitor_file(path, Verdict), load_later(rows)
        diagnosis = Diagnosis(
            verdict=verdict, normal=plant.learned(), notes=later.notes, later=later
        )
    report = Report(
        name=job.wildcards["dataset"],
        plant=plant,
        settings=settings,
        card=read_json(job.input("card")),
        study=read_study(job.inputs),
        failure=failure,
        diagnosis=diagnosis,
        record=None if plant.findings.is_private else load_record(job.input("record")),
    )
    write_text(job.output("page"), render(report))
