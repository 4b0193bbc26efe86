"""Draw the error of the consistent step beside that of FedGC's training."""

import pandas as pd

from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import read_arrays, read_table, write_table
from fedgc.federated.estimates import fedgc_error_rows
from fedgc.federated.plots import convergence_figure
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.study.consistent.benchmark import load_benchmark
from fedgc.pipeline.stages.study.loading import load_shifts


def run(job: Job) -> None:
    (model, benchmark), consistent = load_benchmark(job), read_table(job.input("consistent"))
    fedgc = pd.DataFrame(
        row
        for process, trained in enumerate(map(read_arrays, job.inputs["trainings"]))
        for row in fedgc_error_rows(
            model, benchmark, process, trained["checkpoints"], trained["A_hat_history"]
        )
    )
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    figure = convergence_figure(
        consistent, fedgc, title, load_shifts(job, consistent["round"].max())
    )
    save_figure(figure, job.outputs["figure"], job.settings["plots"]["dpi"])
    shown = consistent[[*fedgc.columns, "band_low", "band_high", "reference_norm"]]
    table = pd.concat([shown.assign(method="consistent"), fedgc.assign(method="fedgc")])
    write_table(job.output("table"), table)
