"""The server's job: read the messages and nothing else, and write the answer."""

from fedgc.links.changes import named_periods
from fedgc.links.message import load_message
from fedgc.outputs import write_links
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.plant import plant_of_messages
from fedgc.settings import EdgeSettings


def run(job: Job) -> None:
    settings = EdgeSettings(**job.options("edges"))
    messages = [load_message(path) for path in job.inputs["messages"]]
    settings.check_names([message.process for message in messages])
    plant = plant_of_messages(messages, settings, named_periods(**job.settings["changes"]))
    warn_all(job, plant.warnings)
    plant.save(job.output("fit"))
    write_links(plant, job.output("edges").parent)
