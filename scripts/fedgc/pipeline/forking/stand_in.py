"""The process that Snakemake starts for a job, and that stands in for the fork which does it."""

import json
import os
import signal
import socket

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
