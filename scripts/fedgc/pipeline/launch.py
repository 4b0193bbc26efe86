"""Run one stage with the library that this file is part of: ``python -P launch.py JOB FILES LOG``.

A job's Python may be a conda environment without fedgc, or one with another copy of it. Loading
by location guarantees that the code which runs is the code whose digest the workflow recorded.
Given only the descriptor of a socket, it is the parent of a local run's jobs.
"""

import atexit
import gc
import importlib
import importlib.util
import sys
from pathlib import Path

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
        importlib.import_module("fedgc.pipeline.forking.parent").serve(int(sys.argv[1]))
    status = importlib.import_module("fedgc.pipeline.forking.stand_in").run_forked(sys.argv[1:])
    if status is None:
        status = importlib.import_module("fedgc.pipeline.stages.runner").main(*sys.argv[1:])
    sys.exit(status)
