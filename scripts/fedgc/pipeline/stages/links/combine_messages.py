"""The server's job: read the messages and nothing else, and write the answer."""

from fedgc.links.message_file import load_message
from fedgc.links.plant import plant_of
from fedgc.links.server.conclusions import conclude
from fedgc.links.settings import EdgeSettings
from fedgc.links.tables import write_findings
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all


def run(job: Job) -> None:
    settings = EdgeSettings(**job.options("edges"))
    messages = [load_message(path) for path in job.inputs["messages"]]
    settings.check_names([message.process for message in messages])
    findings = conclude(messages, settings)
    warn_all(job, findings.warnings)
    plant_of(findings).save(job.output("fit"))
    write_findings(findings, **{role: job.output(role) for role in ("edges", "summary", "ledger")})
