"""Put the server's fit and the sites' own together as plant.npz, with the record's gains."""

from dataclasses import replace

from fedgc.core.archives import load_dataclass
from fedgc.core.storage import write_table
from fedgc.diagnosis.plant import load_plant, with_normal
from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.evidence import Evidence
from fedgc.diagnosis.upsets.normal import Normal
from fedgc.diagnosis.upsets.server.judging import learn_server
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.links.plant import with_gains
from fedgc.links.site.sending import SiteFit
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record


def run(job: Job) -> None:
    plant = load_plant(job.input("server"))
    cure = "Delete it, and run again."
    fits = [load_dataclass(path, "site fit", SiteFit, cure) for path in job.inputs["sites"]]
    plant = replace(plant, sites=dict(zip(plant.processes, fits, strict=True)))
    if not plant.findings.is_private:
        plant = with_gains(plant, load_record(job.input("record")))
    with_normal(plant, _normal(job)).save(job.output("plant"))
    write_table(job.output("tags"), plant.tags)


def _normal(job: Job) -> Normal | None:
    if not (models := [files.load(path, SiteNormal) for path in job.inputs["models"]]):
        return None
    server = learn_server([files.load(path, Evidence) for path in job.inputs["normal"]])
    return Normal(server, {model.process: model for model in models})
