"""The server's job: from the sites' messages to events. It reads no reading."""

from fedgc.diagnosis.plant import load_plant
from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.later_files import LaterNotes
from fedgc.diagnosis.upsets.result import diagnosis_of, write_tables
from fedgc.diagnosis.upsets.server.judging import judge, learn_server
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all


def run(job: Job) -> None:
    normal, later = (
        [files.load(path, Evidence) for path in job.inputs[role]] for role in ("normal", "later")
    )
    links = load_plant(job.input("links")).firm_pairs()
    verdict = judge(learn_server(normal), later, job.settings["false_alarms"], links)
    diagnosis = diagnosis_of(verdict, files.load(job.input("notes"), LaterNotes))
    warn_all(job, diagnosis.warnings)
    files.save(job.output("verdict"), verdict)
    write_tables(diagnosis, *map(job.output, ("events", "scores", "detection")))
