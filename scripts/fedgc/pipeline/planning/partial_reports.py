"""After a failed run, the reports that can still be written, without what is missing."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fedgc.pipeline.planning.failures import errors_in
from fedgc.pipeline.planning.jobs import in_a_file, paths_by_role

_NEEDED = {"plant", "card"}


def partial_reports(unfinished: Iterable[Any], since: float) -> Iterator[tuple[Any, str, str]]:
    """Each such report's job, and its two description files.

    An unfinished job's output counts as missing even if it exists: it is from an earlier run.
    """
    jobs = list(unfinished)
    missing = {str(path) for job in jobs for path in job.output}
    for job in (job for job in jobs if job.rule.name == "write_report"):
        inputs = paths_by_role(job.input)
        roles = [role for role, paths in inputs.items() if missing.intersection(paths)]
        if not roles or _NEEDED.intersection(roles):
            continue
        logs = Path(job.log[0]).parent
        causes = errors_in(logs.rglob("*.log"), since) or [f"A job was stopped: see {logs}."]
        described = json.loads(Path(job.params.job).read_text(encoding="utf-8"))
        described["settings"]["failed"] = {"roles": roles, "causes": causes}
        present = {role: [p for p in paths if p not in missing] for role, paths in inputs.items()}
        files = {"inputs": present, "outputs": paths_by_role(job.output)}
        yield job, in_a_file(described), in_a_file(files)
