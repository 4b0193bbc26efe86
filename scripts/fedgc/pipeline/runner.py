"""What a stage is given.

Running one stage: its log, and errors without a traceback for what users can mend.
"""

import importlib
import json
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgc.core.messages import BRIEF_VARIABLE, FedGCError
from fedgc.pipeline.launch import STOP_SIGNALS
from fedgc.pipeline.logs import CANCELLED, ERROR_MARK, NOTE_MARK, WARNING_MARK
from fedgc.settings import as_keywords


@dataclass(frozen=True)
class Job:
    wildcards: dict[str, str]
    settings: dict[str, Any]
    inputs: dict[str, list[Path]]
    outputs: dict[str, list[Path]]

    def input(self, role: str) -> Path:
        (path,) = self.inputs[role]
        return path

    def output(self, role: str) -> Path:
        (path,) = self.outputs[role]
        return path

    def options(self, section: str) -> dict[str, Any]:
        return as_keywords(self.settings[section])


log = logging.getLogger("fedgc")


def main(job_file: str, files_file: str, log_path: str) -> int:
    """Call the stage's ``run``. The first two files come from `planning.jobs`."""
    description, files = (Path(name).read_text(encoding="utf-8") for name in (job_file, files_file))
    described = json.loads(description)
    paths = {
        side: {role: [Path(path) for path in paths] for role, paths in roles.items()}
        for side, roles in json.loads(files).items()
    }
    job = Job(described["wildcards"], described["settings"], paths["inputs"], paths["outputs"])
    label = "/".join(job.wildcards[key] for key in ("dataset", "process") if key in job.wildcards)
    os.environ["FEDGC_JOB_LABEL"] = label
    _start_logging(log_path)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _cancel)
    log.info("Job: %s", description)
    started = time.perf_counter()
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        step_named(described["stage"])(job)
    except KeyboardInterrupt:
        # Snakemake would keep a cancelled job's outputs, and refuse to run until told to redo them.
        for path in (path for paths in job.outputs.values() for path in paths if path.is_file()):
            path.unlink()
        log.warning("%s%s", label or described["stage"], CANCELLED)
        return 130
    except (FedGCError, OSError) as error:
        log.error("%s%s%s", ERROR_MARK, f"{label}: " if label else "", _explained(error))
        return 1
    except Exception as error:
        log.info("The fault arose here:", exc_info=True)
        log.error(
            "%sThis is a fault in fedgc (%r). Please report it with the log.", ERROR_MARK, error
        )
        return 1
    log.info("Finished in %.1f s, using %d MB", time.perf_counter() - started, _peak_memory_mb())
    return 0


def step_named(name: str) -> Callable[[Job], None]:
    """Import a step. ``plant.find_events`` is `find_events` of the module `steps_plant`."""
    phase, function = name.split(".")
    return getattr(importlib.import_module(f"fedgc.pipeline.steps_{phase}"), function)


def _cancel(*_: object) -> None:
    """A forked job gets Ctrl-C twice, and the second must not cut its cleaning up short."""
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def _peak_memory_mb() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def _explained(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error}. Check the free space and the permissions, then run again."
    return str(error)


def _start_logging(path: str) -> None:
    """Everything goes to the log, and warnings and errors to the terminal too."""
    # On a full disk the log fails as well, which must not bury the real message.
    logging.raiseExceptions = False
    terminal = logging.StreamHandler(sys.stderr)
    terminal.setLevel(logging.WARNING)
    if BRIEF_VARIABLE in os.environ:
        terminal.addFilter(lambda r: not r.getMessage().startswith((ERROR_MARK, WARNING_MARK)))
    file = logging.FileHandler(path, "w", encoding="utf-8")
    logging.basicConfig(format="%(message)s", handlers=[file, terminal])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


def warn_all(job: Job, warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s%s: %s", WARNING_MARK, job.wildcards.get("dataset", "fedgc"), warning)


def note_all(lines: list[str]) -> None:
    """For the summary at the end of the run."""
    for line in lines:
        log.info("%s%s", NOTE_MARK, line)
