"""Gather a data set's results into report.html."""

from fedgc.core.storage import read_json, write_text
from fedgc.links.plant import load_plant
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record
from fedgc.report.page import Failure, Report, render
from fedgc.report.study import PARTS, read_study


def run(job: Job) -> None:
    settings, failure = dict(job.settings), None
    if failed := settings.pop("failed", None):
        failure = Failure([PARTS[role] for role in failed["roles"]], failed["causes"])
    plant = load_plant(job.input("plant"))
    report = Report(
        name=job.wildcards["dataset"],
        plant=plant,
        settings=settings,
        card=read_json(job.input("card")),
        study=read_study(job.inputs),
        failure=failure,
        record=None if plant.findings.is_private else load_record(job.input("record")),
    )
    write_text(job.output("page"), render(report))
