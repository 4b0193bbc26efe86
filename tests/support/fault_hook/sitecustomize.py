"""On PYTHONPATH, this runs $FAULT_COMMAND once, in the job that is about to name $FAULT_AT.

That is the worst moment for a fault: some outputs are in place, and one is written but unnamed.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

MARK = Path("fault-struck")


def strike(event, arguments):
    is_due = event == "os.rename" and str(arguments[1]).endswith(os.environ["FAULT_AT"])
    if is_due and not MARK.exists():
        MARK.write_text(str(os.getpid()))
        subprocess.run(os.environ["FAULT_COMMAND"], shell=True, check=True)
        time.sleep(float(os.environ.get("FAULT_SECONDS", 60)))


if "FAULT_AT" in os.environ:
    sys.addaudithook(strike)
