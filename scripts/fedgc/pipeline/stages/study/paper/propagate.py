"""Propagate and measure every quantity that the figures of a record or of a setting show."""

from fedgc.core.storage import replacing
from fedgc.pipeline.planning.paper import data_label
from fedgc.pipeline.planning.paper_settings import OWN_SETTING
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_study
from fedgc.studies.paper_claims import run_of
from fedgc.studies.paper_figures import SIMULATED_DATA, Setting, real_curves, synthetic_curves


def run(job: Job) -> None:
    members = job.settings["paper"]["members"]
    if "setting" in job.settings:
        setting = Setting(**job.settings["setting"])
        study, data, name = setting.study(), SIMULATED_DATA, setting.name
        curves = synthetic_curves(study, setting.shifts, members, setting.seed)
    else:
        study, name = load_study(job), OWN_SETTING
        origin = job.settings["preset"], job.settings["official"]
        data = data_label(job.wildcards["dataset"], *origin, study.rounds)
        curves = real_curves(study, members, job.settings["seed"])
    curves.insert(0, "data", data)
    with replacing(job.output("curves")) as partial:
        curves.assign(**run_of(study, data, name)).to_parquet(partial)
