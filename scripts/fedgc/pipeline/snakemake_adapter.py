"""Everything that the workflow needs from Snakemake and cannot get by a public interface.

Snakemake's hooks are given only the path of its log. The closing summary and the partial report
also need to know which jobs finished, and the rules need to know a few of the command's flags.
This module reads both from Snakemake's ``workflow`` object, and no other file does.

It was checked against Snakemake 9.27, and pyproject.toml allows no other minor version. To raise
that bound, run tests/workflow, tests/cli/test_run.py and tests/cluster/run.sh with the new one.
"""

import atexit
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake.settings.enums import Quietness
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell
from snakemake_interface_executor_plugins.settings import ExecMode

from fedgc.core.messages import BRIEF_VARIABLE
from fedgc.pipeline.caching import paths_by_role, store_description
from fedgc.pipeline.logs import describe_failures, find_errors, summarise_run

# Without these inputs there is no report, not even a partial one.
_ESSENTIAL_REPORT_INPUTS = {"plant", "card"}


class SnakemakeRun:
    """One call of Snakemake: how it was started, and what it prints when it ends.

    Attributes
    ----------
    config_files : list of Path
        The files that were given with ``--configfile``.
    uses_cache, uses_conda : bool
        Whether ``--cache`` was given, and whether jobs run in conda environments.
    is_cluster_job : bool
        Whether this process is a job on a cluster's node, which parses the workflow again.
    """

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._started = time.time()
        self._deployment = workflow.deployment_settings.deployment_method
        self.config_files = [Path(path) for path in workflow.overwrite_configfiles]
        self.uses_cache = workflow.workflow_settings.cache is not None
        self.uses_conda = DeploymentMethod.CONDA in self._deployment
        self.is_cluster_job = workflow.remote_exec
        if workflow.exec_mode != ExecMode.DEFAULT:
            # No summary follows in a cluster job's own output, so the job shows its warnings.
            os.environ.pop(BRIEF_VARIABLE, None)
        elif not workflow.output_settings.dryrun:
            logger.addFilter(self._summarise_if_up_to_date)

    @property
    def can_fork_jobs(self) -> bool:
        """On a cluster, in conda or in a container, a job must be the process started for it."""
        return self._workflow.local_exec and not self._deployment

    def end_with_summary(self) -> None:
        """Print each data set's warnings and results at exit, unless ``--quiet all`` was given."""
        if Quietness.ALL not in (self._workflow.output_settings.quiet or ()):
            _print_at_exit(summarise_run(list(self._workflow.dag.jobs)))

    def end_with_failures(self, launch_command: str, snakemake_logs: Sequence[str]) -> None:
        """Write the partial reports, and print at exit what was finished and what failed."""
        dag = self._workflow.dag
        unfinished = set(dag.needrun_jobs())
        logs = [Path(path) for job in unfinished for path in job.log]
        has_failed_job = bool(self._workflow.scheduler.failed)
        # The causes are read first, because a partial report writes to its job's log.
        causes = list(describe_failures(logs, self._started, has_failed_job))
        lines = list(summarise_run(set(dag.jobs) - unfinished))
        lines += self._write_partial_reports(unfinished, launch_command)
        lines += causes
        lines += [f"Snakemake's log: {os.path.relpath(path)}" for path in snakemake_logs]
        _print_at_exit(lines)
        # The logger plugin then hides Snakemake's closing error, which adds nothing to these lines.
        logger.info("", extra={"fedgc_explained": True})

    def _summarise_if_up_to_date(self, record: logging.LogRecord) -> bool:
        """Let every log record pass. A run without jobs calls no hook, and logs only this one."""
        if record.msg == NOTHING_TO_BE_DONE_MSG:
            self.end_with_summary()
        return True

    def _write_partial_reports(
        self, unfinished: Collection[Any], launch_command: str
    ) -> Iterator[str]:
        """Write each report that lacks only optional inputs, and yield a line about it."""
        # An unfinished job's output counts as missing even if it exists: it is from an earlier run.
        missing = {str(path) for job in unfinished for path in job.output}
        for job in unfinished:
            if job.rule.name != "write_report":
                continue
            descriptions = _describe_partial_report(job, missing, self._started)
            if not descriptions:
                continue
            with suppress(CalledProcessError):
                shell(
                    launch_command + " {arguments:q}",
                    arguments=[*descriptions, *job.log],
                    conda_env=job.conda_env.address if self.uses_conda else None,
                )
                yield f"Wrote {job.output}, without the parts that failed."


def _describe_partial_report(job: Any, missing: set[str], since: float) -> list[str]:
    """Return the two description files of a report job without its missing inputs.

    The list is empty if the report lacks nothing, or something that it cannot do without.
    """
    inputs = paths_by_role(job.input)
    failed_roles = [role for role, paths in inputs.items() if missing.intersection(paths)]
    if not failed_roles or _ESSENTIAL_REPORT_INPUTS.intersection(failed_roles):
        return []
    logs = Path(job.log[0]).parent
    causes = find_errors(logs.rglob("*.log"), since) or [f"A job was stopped: see {logs}."]
    description = json.loads(Path(job.params.job).read_text(encoding="utf-8"))
    description["settings"]["failed"] = {"roles": failed_roles, "causes": causes}
    present = {role: [p for p in paths if p not in missing] for role, paths in inputs.items()}
    files = {"inputs": present, "outputs": paths_by_role(job.output)}
    return [store_description(description), store_description(files)]


def _print_at_exit(lines: Iterable[str]) -> None:
    """Print these lines last. Snakemake has more to say after its hooks have run."""
    # The scheduler's rate limit leaves a timer behind, which would delay the exit by a second.
    # The default profile cannot lift that limit, because it would override a cluster's own.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()
    atexit.register(print, *lines, sep="\n", file=sys.stderr)
