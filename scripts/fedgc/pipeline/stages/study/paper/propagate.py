"""Propagate and measure every quantity that a data set's figures show."""

from fedgc.core.storage import read_json, replacing
from fedgc.pipeline.planning.paper import data_label
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_study
from fedgc.study.paper.quantities import real_curves, synthetic_curves


def run(job: Job) -> None:
    study, preset = load_study(job), job.settings["preset"]
    members, seed = job.settings["paper"]["members"], job.settings["seed"]
    if preset == "synthetic":
        shifts = read_json(job.input("card"))["mean_shift_rows"]
        curves = synthetic_curves(study, shifts, members, seed)
    else:
        curves = real_curves(study, members, seed)
    label = data_label(job.wildcards["dataset"], preset, job.settings["official"], study.rounds)
    curves.insert(0, "data", label)
    with replacing(job.output("curves")) as partial:
        curves.to_parquet(partial)
