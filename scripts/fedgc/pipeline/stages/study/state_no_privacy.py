"""Say that a data set's messages have no privacy guarantee."""

from fedgc.core.storage import write_json
from fedgc.pipeline.stages.job import Job


def run(job: Job) -> None:
    statement: dict[str, object] = {
        **dict.fromkeys(("total", "fedgc", "edges")),
        "messages": {},
        "not_covered": ["Everything: privacy.epsilon is null, so no message has any noise."],
        "warnings": [],
    }
    write_json(job.output("statement"), statement)
