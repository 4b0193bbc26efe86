"""Add up the files that each site sent, as ledger.csv."""

from fedgc.outputs import write_ledger
from fedgc.pipeline.stages.job import Job
from fedgc.plant import load_plant, with_files_sent


def run(job: Job) -> None:
    sent = [*job.inputs["normal"], *job.inputs["later"]]
    plant = with_files_sent(load_plant(job.input("server")), sent)
    write_ledger(plant, job.output("ledger").parent)
