"""A Snakemake logger plugin that shows a run as one progress bar.

``fedgc run`` selects it with ``--logger fedgc``. It hides Snakemake's account of each job, and
Snakemake's messages about failed jobs, whose causes the workflow's closing summary gives.
Snakemake's own log file still gets everything.

Snakemake finds a plugin by the name of its top-level package, and imports it at every call. This
package therefore imports nothing from fedgc: a checkout must stay free to load its own copy.
"""

import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

if TYPE_CHECKING:
    from tqdm import tqdm

# This variable tells the jobs to leave their warnings and errors to the closing summary.
BRIEF_VARIABLE = "FEDGC_BRIEF"
# The workflow logs a record with this attribute once its summary explains a failed run.
EXPLAINED_ATTRIBUTE = "fedgc_explained"

# Each of these output settings asks for Snakemake's own account.
_DETAIL_FLAGS = ("verbose", "dryrun", "quiet", "printshellcmds", "debug_dag", "show_failed_logs")
_JOB_FAILURES = (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR)


class LogHandler(LogHandlerBase):
    """Show a progress bar, warnings, and the errors that the closing summary does not explain."""

    # Snakemake supplies its default filter and formatter to a handler that has none.
    has_filter = False
    has_formatter = False
    needs_rulegraph = False
    writes_to_file = False

    def __post_init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._last_hidden: logging.LogRecord | None = None
        self._has_started = False
        self._has_failed_job = False
        self._is_explained = False
        if self.writes_to_stream:
            os.environ[BRIEF_VARIABLE] = "1"

    @property
    def writes_to_stream(self) -> bool:
        """Whether the bar is shown. If it is not, Snakemake adds its own terminal handler."""
        return not any(getattr(self.common_settings, flag) for flag in _DETAIL_FLAGS)

    def emit(self, record: logging.LogRecord) -> None:
        if not self.writes_to_stream:
            return
        fields = vars(record)
        event = fields.get("event")
        self._has_started |= event == LogEvent.WORKFLOW_STARTED
        self._has_failed_job |= event in _JOB_FAILURES
        self._is_explained |= EXPLAINED_ATTRIBUTE in fields
        if not self._has_started:
            # Flags such as --unlock and --summary start no run, and keep their output.
            self._show(record)
        elif event == LogEvent.RUN_INFO:
            self._bar = _open_bar(fields["stats"]["total"])
        elif event == LogEvent.PROGRESS and self._bar is not None:
            self._bar.update(fields["done"] - self._bar.n)
        elif record.levelno < logging.WARNING:
            self._last_hidden = record
        elif not self._is_left_to_summary(record):
            self._show(record)

    def close(self) -> None:
        """Close the bar. A run without jobs has none, and its last message says why."""
        if self._bar is not None:
            self._bar.close()
        elif self._last_hidden is not None:
            self._show(self._last_hidden)
        super().close()

    def _is_left_to_summary(self, record: logging.LogRecord) -> bool:
        """Return whether a warning or an error says no more than that a job has failed."""
        event = getattr(record, "event", None)
        if event == LogEvent.ERROR:
            # A job's non-zero exit status arrives as a plain RuleException.
            is_exit_status = self._bar is not None and vars(record)["exception"] == "RuleException"
            return is_exit_status or self._is_explained
        # An error without an event is the scheduler's remark that it stops for a failed job.
        return self._has_failed_job and record.levelno >= logging.ERROR

    def _show(self, record: logging.LogRecord) -> None:
        self._last_hidden = None
        if self._bar is not None:
            self._bar.clear()
        print(self.format(record), file=sys.stderr, flush=True)


def _open_bar(total: int) -> "tqdm[Any]":
    from tqdm import tqdm

    return tqdm(
        total=total,
        desc="fedgc",
        bar_format="{l_bar}{bar}| {n} of {total} steps [{elapsed}]",
        # Every update of a bar stays in a log file, so there it is drawn rarely.
        mininterval=0.2 if sys.stderr.isatty() else 5,
        miniters=1,
    )
