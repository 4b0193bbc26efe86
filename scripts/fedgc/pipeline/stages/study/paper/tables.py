"""Write Tables 2 and 3 in one setting."""

from functools import partial

from fedgc.core.storage import write_table, write_text
from fedgc.federated.train import chosen_rates
from fedgc.pipeline.stages.job import Job
from fedgc.settings import as_keywords
from fedgc.studies.paper_claims import run_in_words, run_of
from fedgc.studies.paper_figures import SIMULATED_DATA, Setting
from fedgc.studies.paper_tables import (
    CLIENT_COUNTS,
    SENSOR_COUNTS,
    latex_table,
    scaling_table,
    second_client,
)


def run(job: Job) -> None:
    setting = Setting(**job.settings["setting"])
    study = setting.study()
    behind = run_in_words(run_of(study, SIMULATED_DATA, setting.name))
    choose_rates = partial(chosen_rates, as_keywords(setting.training))
    for size, symbol, counts in (("sensors", "d", SENSOR_COUNTS), ("clients", "M", CLIENT_COUNTS)):
        problems = {
            f"{symbol} = {count}": setting.cut_short(
                second_client(setting.seed, setting.simulation, **{size: count})
            )
            for count in counts
        }
        table = scaling_table(problems, choose_rates, study.levels, study.baseline)
        caption = f"Tr Cov(Â₂₁) by the number of {size}. {behind}"
        write_table(job.output(size), table)
        write_text(job.output(f"{size}_latex"), latex_table(table, caption))
