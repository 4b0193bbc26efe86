# What happens when a run ends.

import time
from contextlib import suppress
from subprocess import CalledProcessError

from fedgc.pipeline.planning.failures import recent_errors
from fedgc.pipeline.planning.partial_reports import partial_reports

STARTED = time.time()


# As with --keep-going: the links do not rest on the FedGC study, and must not fail with it.
onstart:
    workflow.scheduler.keepgoing = True


onerror:
    for failed, described, files in partial_reports(
        workflow.dag.needrun_jobs(), STARTED
    ):
        with suppress(CalledProcessError):
            shell(
                LAUNCH + " {described:q} {files:q} {failed.log:q}",
                conda_env=failed.conda_env.address if USES_CONDA else None,
            )
            logger.warning(
                f"\nWrote {failed.output}, without the parts that failed."
            )
    for message in recent_errors(STARTED):
        logger.error(f"\nError: {message}")
