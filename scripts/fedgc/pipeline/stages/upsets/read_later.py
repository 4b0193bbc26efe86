"""Read the later files as the models' own were read, and the periods that are accepted."""

from dataclasses import replace

import numpy as np

from fedgc.diagnosis.upsets import files
from fedgc.diagnosis.upsets.later import save_later
from fedgc.diagnosis.upsets.later_files import later_of_files
from fedgc.diagnosis.upsets.site.model import SiteNormal
from fedgc.pipeline.stages.job import Job
from fedgc.settings import DiagnoseSettings

_SEEN_BEFORE = (
    "The rows checked include the normal rows that the model learned from, which alarm less than "
    "new ones will. For a fair rate of false alarms, give other files under diagnose.files."
)


def run(job: Job) -> None:
    models = [files.load(path, SiteNormal) for path in job.inputs["models"]]
    labels = [str(path) for path in job.inputs["labels"]]
    settings = DiagnoseSettings.of_section(job.settings["diagnose"], label_files=labels)
    later = later_of_files(job.inputs["files"], models, settings.reading)
    if job.settings["seen_before"]:
        later = replace(later, notes=later.notes.with_warning(_SEEN_BEFORE))
    save_later(job.output("later"), later)
    # An accepted period may lie outside the one that is checked.
    whole = later
    if settings.accept and settings.reading.keys() & {"start", "end"}:
        whole = later_of_files(job.inputs["files"], models, {})
    periods = [whole.within(*period) for period in settings.accept]
    is_accepted = np.any([np.zeros(len(whole.stamps), bool), *periods], axis=0)
    save_later(job.output("accepted"), whole.take(is_accepted))
