"""Run one stage with the library that this file is part of: ``python -P launch.py JOB FILES LOG``.

A job's Python may be a conda environment without fedgc, or one with another copy of it. Loading
by location guarantees that the code which runs is the code whose digest the workflow recorded.
Given only the descriptor of a socket, it is the parent of a local run's jobs.

The process that Snakemake starts for a job, and that stands in for the fork which does it.
"""

import atexit
import gc
import importlib
import importlib.util
import json
import os
import signal
import socket
import sys
from pathlib import Path

ADDRESS_VARIABLE = "FEDGC_PARENT"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
TAKEN = b"+"


def run_forked(arguments: list[str]) -> int | None:
    """The job's exit status, or None if no parent takes it."""
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(os.environ[ADDRESS_VARIABLE])
            socket.send_fds(line, [b"\0"], [1, 2])
            line.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
            # Until the job starts there is nothing to clean up, so a signal can wait.
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            if line.recv(1) != TAKEN:
                return None
            for number in STOP_SIGNALS:
                signal.signal(number, lambda number, _: line.send(bytes([number])))
        except (KeyError, OSError):
            return None
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            return line.recv(1)[0]
        except (IndexError, OSError):
            # The fork was killed, and this is how a shell would say so.
            return 128 + signal.SIGKILL


if __name__ == "__main__":
    # A short job is mostly imports, whose objects the collector would search again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    spec = importlib.util.spec_from_file_location(
        "fedgc", Path(__file__).parents[1] / "__init__.py"
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules["fedgc"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["fedgc"])
    if len(sys.argv) == 2:
        importlib.import_module("fedgc.pipeline.fork_server").serve(int(sys.argv[1]))
    status = run_forked(sys.argv[1:])
    if status is None:
        status = importlib.import_module("fedgc.pipeline.runner").main(*sys.argv[1:])
    sys.exit(status)
