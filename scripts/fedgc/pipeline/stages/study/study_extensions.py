"""Run the studies of privacy, nonlinear filters and forgetting."""

import numpy as np

from fedgc.core.messages import progress
from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.extensions import forgetting_study, nonlinear_study, privacy_study

_STUDIES = {"privacy": privacy_study, "nonlinear": nonlinear_study, "forgetting": forgetting_study}


def run(job: Job) -> None:
    rounds, seed = job.settings["extensions"]["rounds"], job.settings["seed"]
    for name, study in progress(_STUDIES.items(), "extensions"):
        write_table(job.output(name), study(rounds, np.random.default_rng(seed)))
