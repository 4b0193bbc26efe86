"""Count the cost of a round. The rule runs this with numba switched off."""

from fedgc.core.storage import write_table
from fedgc.pipeline.stages.job import Job
from fedgc.studies.paper_tables import operation_table


def run(job: Job) -> None:
    write_table(job.output("operations"), operation_table())
