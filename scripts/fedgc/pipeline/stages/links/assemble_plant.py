"""Put the server's fit and the sites' models together as plant.npz, with the record's gains."""

from fedgc.monitor.messages import SiteScores
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.plant_model import Normal
from fedgc.monitor.server import load_monitor_file
from fedgc.outputs import write_model
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all
from fedgc.plant import completed, load_plant, with_files_sent
from fedgc.reading.record import load_record


def run(job: Job) -> None:
    models = [load_monitor_file(path, SiteNormal) for path in job.inputs["models"]]
    evidence = [load_monitor_file(path, SiteScores) for path in job.inputs["normal"]]
    normal = Normal.of_sites(evidence, models) if models else None
    plant = completed(load_plant(job.input("server")), load_record(job.input("record")), normal)
    plant = with_files_sent(plant, job.inputs["normal"])
    warn_all(job, plant.warnings_by_step()["monitor"])
    write_model(plant, job.settings["false_alarms"], job.output("plant").parent)
