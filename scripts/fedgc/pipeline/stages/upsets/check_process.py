"""A site's job: check one process's later rows against its own model."""

from fedgc.links.site import add_reconstruction
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import INPUTS, load_later
from fedgc.monitor.score import accept_rows, check_site
from fedgc.monitor.server import load_monitor_file, save_monitor_file
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    model = load_monitor_file(job.input("model"), SiteNormal)
    later, accepted = (
        load_later(job.input(role), [model.process, INPUTS]) for role in ("later", "accepted")
    )
    for period in job.settings["accept"]:
        model = accept_rows(model, accepted.take(accepted.within(*period)))
    save_monitor_file(path := job.output("message"), evidence := check_site(model, later)[0])
    add_reconstruction(path, evidence.innovations, later.readings.get(model.process, {}))
