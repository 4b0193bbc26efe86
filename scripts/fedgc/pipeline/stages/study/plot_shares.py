"""Draw the aleatoric and epistemic shares of each block's variance."""

import pandas as pd

from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import write_table
from fedgc.federated.covariance import POINTS_PER_DECADE, window_means
from fedgc.federated.plots import share_figure
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.loading import load_shifts


def run(job: Job) -> None:
    shares = pd.concat(map(pd.read_parquet, job.inputs["shares"]), ignore_index=True)
    name = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    shifts, is_captioned = load_shifts(job, shares["round"].max()), job.settings.get("captioned")
    title, drawn = f"{name}: the share of FedGC's variance that comes from the data's noise", shares
    # An average would blur what a shift of the mean does.
    if not (shifts or is_captioned):
        title += f"\nVariances are averaged over windows of rounds, {POINTS_PER_DECADE} to a decade"
        drawn = window_means(shares, ["aleatoric", "epistemic"])
    figure = share_figure(drawn, "" if is_captioned else title, shifts)
    save_figure(figure, job.outputs["figure"], job.settings["plots"]["dpi"])
    write_table(job.output("table"), shares)
