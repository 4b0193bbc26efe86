"""The process that imports what each job needs, and then forks for it. It does no job itself."""

import atexit
import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fedgc.pipeline import runner
from fedgc.pipeline.launch import ADDRESS_VARIABLE, STOP_SIGNALS, TAKEN

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
# What a library would otherwise import at its first use, in every fork.
_LATE_IMPORTS = {
    "matplotlib": ["matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"],
    "pyarrow.parquet": ["pyarrow.dataset"],
}


def start(launcher: str) -> None:
    """For the jobs that this process starts. The parent ends with it, however it ends."""
    # Elsewhere, system libraries do not survive a fork.
    if sys.platform != "linux":
        return
    # Only this user can enter the folder. Without it, jobs just start more slowly.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as door:
        folder = tempfile.mkdtemp(prefix="fedgc-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        door.bind(address := f"{folder}/jobs")
        door.listen(socket.SOMAXCONN)
        parent = subprocess.Popen(
            [sys.executable, "-P", launcher, str(door.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[door.fileno()],
            env={**os.environ, **_ONE_THREAD},
        )
        atexit.register(parent.communicate)
        os.environ[ADDRESS_VARIABLE] = address


def serve(descriptor: int) -> NoReturn:
    """Fork for each stand-in that calls at this socket, until the standard input closes."""
    # Ctrl-C is for the jobs, whose runner lifts the block once it can clean up.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    door, settings = socket.socket(fileno=descriptor), _read_at_import(os.environ)
    while sys.stdin not in select.select([door, sys.stdin], [], [])[0]:
        streams: list[int] = []
        # A job that is not taken runs by itself, and reports whatever is wrong.
        with suppress(Exception), door.accept()[0] as line:
            streams = socket.recv_fds(line, 1, 2)[1]
            with line.makefile() as request:
                arguments, environment = json.loads(request.readline())
            if _read_at_import(environment) == settings:
                _import_for(json.loads(Path(arguments[0]).read_bytes())["stage"])
                if not os.fork():
                    door.close()
                    _do_job(line, streams, arguments, environment)
        for stream in streams:
            os.close(stream)
        _reap(os.WNOHANG)
    # Snakemake cannot tidy up if it was killed.
    shutil.rmtree(Path(door.getsockname()).parent, ignore_errors=True)
    door.close()
    _reap(0)
    sys.exit()


def _read_at_import(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if k in _ONE_THREAD or k.startswith("NUMBA_")}


def _import_for(stage: str) -> None:
    runner.step_named(stage)
    for library in _LATE_IMPORTS.keys() & sys.modules.keys():
        for module in _LATE_IMPORTS[library]:
            importlib.import_module(module)
    if compiled := sys.modules.get("fedgc.core.compiled"):
        compiled.warm_up()
    # A fork's collector would otherwise touch, and so copy, all of this memory.
    gc.freeze()


def _do_job(
    line: socket.socket, streams: list[int], arguments: list[str], environment: dict[str, str]
) -> NoReturn:
    try:
        for number, stream in enumerate(streams, start=1):
            os.dup2(stream, number)
        os.environ.clear()
        os.environ.update(environment)
        line.sendall(TAKEN)
        threading.Thread(target=_share_fate, args=[line], daemon=True).start()
        status = runner.main(*arguments)
        sys.stdout.flush()
        line.sendall(bytes([status]))
    finally:
        os._exit(0)


def _share_fate(line: socket.socket) -> None:
    """Take each signal that the stand-in gets, and die with it."""
    with suppress(OSError):
        while number := line.recv(1):
            os.kill(os.getpid(), number[0])
    os.kill(os.getpid(), signal.SIGKILL)


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass
