"""Say that a data set's messages have no privacy guarantee."""

from fedgc.stages.job import Job
from fedgc.storage import write_json


def run(job: Job) -> None:
    statement: dict[str, object] = {
        **dict.fromkeys(("total", "fedgc", "edges")),
        "messages": {},
        "not_covered": ["Everything: privacy.epsilon is null, so no message has any noise."],
        "warnings": [],
    }
    write_json(job.output("statement"), statement)
