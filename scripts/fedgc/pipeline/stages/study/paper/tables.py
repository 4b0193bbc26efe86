"""Write Tables 2 and 3."""

from functools import partial

from fedgc.core.storage import write_table, write_text
from fedgc.pipeline.stages.job import Job
from fedgc.study.paper.latex import latex_table
from fedgc.study.paper.scaling import CLIENT_COUNTS, SENSOR_COUNTS, scaling_table, second_client
from fedgc.study.training.rates import chosen_rates


def run(job: Job) -> None:
    training, simulation = job.options("training"), job.settings["simulation"]
    levels, baseline = (job.settings["uncertainty"][key] for key in ("levels", "baseline"))
    sizes = {key: simulation[key] for key in ("rows", "states", "sensors", "sensor_noise")}
    client = partial(second_client, job.settings["seed"], clients=2, **sizes)
    studies = {
        "sensors": {f"d = {count}": client(sensors=count) for count in SENSOR_COUNTS},
        "clients": {f"M = {count}": client(clients=count) for count in CLIENT_COUNTS},
    }
    for size, problems in studies.items():
        table = scaling_table(problems, partial(chosen_rates, training), sorted(levels), baseline)
        caption = f"Tr Cov(Â₂₁) by the number of {size}, on simulated data."
        write_table(job.output(size), table)
        write_text(job.output(f"{size}_latex"), latex_table(table, caption))
