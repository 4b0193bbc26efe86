"""A site's job: check one process's later rows against its own model."""

from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.site.checking import check_site
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.diagnosis.upsets.site.rows import site_rows
from fedgc.pipeline.stages.job import Job
from fedgc.reading.record import load_record


def run(job: Job) -> None:
    model = files.load(job.input("model"), SiteNormal)
    rows = site_rows(load_record(job.input("later"), [model.process]))
    files.save(job.output("message"), check_site(model, rows))
