"""Put the server's fit and the sites' own together, as plant.npz."""

from dataclasses import replace

from fedgc.core.archives import load_dataclass
from fedgc.links.plant import load_plant
from fedgc.links.site.sending import SiteFit
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    plant = load_plant(job.input("server"))
    cure = "Delete it, and run again."
    fits = [load_dataclass(path, "site fit", SiteFit, cure) for path in job.inputs["sites"]]
    replace(plant, sites=dict(zip(plant.processes, fits, strict=True))).save(job.output("plant"))
