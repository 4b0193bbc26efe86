"""Gather a data set's results into report.html."""

from fedgc.core.storage import read_json, write_text
from fedgc.diagnosis.plant import load_plant
from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.later_files import LaterNotes
from fedgc.diagnosis.upsets.result import diagnosis_of
from fedgc.diagnosis.upsets.server.judging import Verdict
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record
from fedgc.report.page import Failure, Report, render
from fedgc.report.study import PARTS, read_study


def run(job: Job) -> None:
    settings, failure = dict(job.settings), None
    if failed := settings.pop("failed", None):
        parts = {**PARTS, "diagnosis": "the events"}
        failure = Failure([parts[role] for role in failed["roles"]], failed["causes"])
    plant = load_plant(job.input("plant"))
    diagnosis, later = None, None
    if job.inputs["diagnosis"] and not (failed and "diagnosis" in failed["roles"]):
        verdict, notes, rows, _ = job.inputs["diagnosis"]
        diagnosis = diagnosis_of(files.load(verdict, Verdict), files.load(notes, LaterNotes))
        later = load_record(rows)
    report = Report(
        name=job.wildcards["dataset"],
        plant=plant,
        settings=settings,
        card=read_json(job.input("card")),
        study=read_study(job.inputs),
        failure=failure,
        diagnosis=diagnosis,
        later=later,
        record=None if plant.findings.is_private else load_record(job.input("record")),
    )
    write_text(job.output("page"), render(report))
