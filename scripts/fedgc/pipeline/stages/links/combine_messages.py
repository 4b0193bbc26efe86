"""The server's job: read the messages and nothing else, and write the answer."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fedgc.core.storage import write_json, write_table
from fedgc.links.message import Message
from fedgc.links.message_file import load_message
from fedgc.links.server.combining import Findings, combine
from fedgc.links.settings import EdgeSettings
from fedgc.links.tables import details, edge_rows, ledger_rows
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import warn_all


def write_answer(
    files: Sequence[Path],
    messages: Sequence[Message],
    settings: EdgeSettings,
    *,
    edges: Path,
    summary: Path,
    ledger: Path,
) -> Findings:
    findings = combine(messages, settings)
    sizes = [path.stat().st_size for path in files]
    write_table(ledger, pd.DataFrame(ledger_rows(messages, sizes)))
    write_json(summary, details(findings, messages, settings.fdr))
    write_table(edges, pd.DataFrame(edge_rows(findings, messages)))
    return findings


def run(job: Job) -> None:
    files, settings = job.inputs["messages"], EdgeSettings(**job.options("edges"))
    messages = [load_message(path) for path in files]
    settings.check_names([message.process for message in messages])
    outputs = {role: job.output(role) for role in job.outputs}
    warn_all(job, write_answer(files, messages, settings, **outputs).warnings)
