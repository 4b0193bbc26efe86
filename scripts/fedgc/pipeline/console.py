"""What the terminal shows of a run: Snakemake's own account, or only a progress bar.

After a failed run, the reports that can still be written, without what is missing.
"""

import atexit
import json
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake_interface_logger_plugins.common import LogEvent
from tqdm import tqdm

from fedgc.pipeline.caching import in_a_file, paths_by_role
from fedgc.pipeline.logs import errors_in

# What Snakemake says of a failed job. The summary says it better.
_FAILURE_EVENTS = (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR)
_FAILURE_WORDS = (
    "returned non-zero exit status",
    "At least one job did not complete",
    "Exiting because a job execution failed",
)


class Console(logging.Filter):
    """A filter for Snakemake's handler of the terminal. Its log file still gets everything."""

    def __init__(self, summary: Callable[[], Iterable[str]], is_brief: bool) -> None:
        super().__init__()
        self.summary, self.is_brief = summary, is_brief
        self.has_started = False
        self.bar: tqdm[Any] | None = None

    def end_with(self, lines: Iterable[str]) -> None:
        """Snakemake has more to say after its hooks, so the lines wait until it exits."""
        if self.bar is not None:
            self.bar.close()
        # The scheduler leaves a timer behind, which would hold up the exit for a second.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()
        atexit.register(print, *lines, sep="\n", file=sys.stderr)

    def filter(self, record: logging.LogRecord) -> bool:
        event, message = getattr(record, "event", None), str(record.msg)
        # Flags such as --unlock and --summary start no run, and keep their output.
        self.has_started |= event == LogEvent.WORKFLOW_STARTED
        if self.has_started and message == NOTHING_TO_BE_DONE_MSG:
            self.end_with(self.summary())
            return True
        if not (self.has_started and self.is_brief):
            return True
        if event == LogEvent.RUN_INFO:
            pace = 0.2 if sys.stderr.isatty() else 5
            form = "{l_bar}{bar}| {n} of {total} steps [{elapsed}]"
            total = vars(record)["stats"]["total"]
            self.bar = tqdm(
                total=total, desc="fedgc", bar_format=form, mininterval=pace, miniters=1
            )
        elif event == LogEvent.PROGRESS and self.bar is not None:
            self.bar.update(vars(record)["done"] - self.bar.n)
        is_failure = event in _FAILURE_EVENTS or any(w in message for w in _FAILURE_WORDS)
        is_shown = record.levelno >= logging.WARNING and not is_failure
        if is_shown and self.bar is not None:
            self.bar.clear()
        return is_shown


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
