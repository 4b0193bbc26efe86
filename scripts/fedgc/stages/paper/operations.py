"""Count the cost of a round. The rule runs this with numba switched off."""

from fedgc.paper.operations import operation_table
from fedgc.stages.job import Job
from fedgc.storage import write_table


def run(job: Job) -> None:
    write_table(job.output("operations"), operation_table())
