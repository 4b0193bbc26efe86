"""Draw the singular values, and C before and after thresholding."""

from fedgc.core.plotting import dataset_title, save_figure
from fedgc.core.storage import read_arrays, read_json, write_table
from fedgc.federated.plots import (
    observation_figure,
    observation_table,
    singular_value_figure,
    singular_value_table,
)
from fedgc.federated.state_space import Model
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    title = dataset_title(job.wildcards["dataset"], job.settings["simulated"])
    dpi = job.settings["plots"]["dpi"]
    summary, arrays = read_json(job.input("summary")), read_arrays(job.input("model"))

    save_figure(singular_value_figure(summary["fits"], title), job.outputs["spectrum"], dpi)
    write_table(job.output("spectrum_table"), singular_value_table(summary["fits"]))

    matrices = {
        "as identified": arrays["C_identified"],
        "rotated towards the processes": arrays["C_rotated"],
        "block-diagonal": arrays["C"],
    }
    title += (
        ": the observation matrix C, made block-diagonal\n"
        f"The blocks keep {summary['kept_share']:.1%} of their states' squared norm"
    )
    figure = observation_figure(matrices, Model.from_arrays(arrays), title)
    save_figure(figure, job.outputs["observation"], dpi)
    table = observation_table(matrices, arrays["columns"].tolist())
    write_table(job.output("observation_table"), table)
