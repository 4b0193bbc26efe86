"""A site's job: learn one process's normal rows, and tell the server how they score."""

from fedgc.links.site import add_reconstruction, readings_of
from fedgc.monitor.fit import learn_site
from fedgc.monitor.server import save_monitor_file
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record
from fedgc.settings import EdgeSettings


def run(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    model, evidence = learn_site(record, settings)
    save_monitor_file(job.output("model"), model)
    save_monitor_file(job.output("message"), evidence)
    add_reconstruction(job.output("message"), evidence.innovations, readings_of(record))
