"""Read the later files as the models' own were read, and the periods that are accepted."""

from dataclasses import replace

import numpy as np

from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import later_of_files, save_later
from fedgc.monitor.server import load_monitor_file
from fedgc.pipeline.stages.job import Job
from fedgc.settings import DiagnoseSettings

_SEEN_BEFORE = (
    "The rows checked include the normal rows that the model learned from, which alarm less than "
    "new ones will. For a fair rate of false alarms, give other files under diagnose.files."
)


def run(job: Job) -> None:
    models = [load_monitor_file(path, SiteNormal) for path in job.inputs["models"]]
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
