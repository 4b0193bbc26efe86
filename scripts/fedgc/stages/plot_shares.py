"""Split each block's variance into its aleatoric and epistemic parts, and draw the shares."""

import pandas as pd

from fedgc.federation.problem import log_spaced_rounds
from fedgc.figures.shares import share_figure
from fedgc.figures.style import dataset_title, save_figure
from fedgc.progress import progress
from fedgc.stages.job import Job
from fedgc.stages.study import load_study
from fedgc.storage import write_table
from fedgc.uncertainty.shares import share_table

_CHECKPOINTS = 100


def run(job: Job) -> None:
    study = load_study(job)
    checkpoints = log_spaced_rounds(study.rounds, _CHECKPOINTS)
    processes = progress(range(len(study.problems)), "shares")
    shares = pd.concat(share_table(study, process, checkpoints) for process in processes)
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    if job.settings["private"]:
        title += ", as if trained without privacy"
    save_figure(share_figure(shares, title), job.outputs["figure"], job.settings["plots"]["dpi"])
    write_table(job.output("table"), shares)
