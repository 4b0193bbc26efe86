# What a run shows, and what happens when it ends.

import time
from contextlib import suppress
from subprocess import CalledProcessError

from snakemake.settings.enums import Quietness
from snakemake_interface_executor_plugins.settings import ExecMode

from fedgc.core.messages import BRIEF_VARIABLE
from fedgc.pipeline import fork_server
from fedgc.pipeline.console import Console
from fedgc.pipeline.logs import failures
from fedgc.pipeline.console import partial_reports
from fedgc.pipeline.logs import summary

STARTED = time.time()
SHOWN = workflow.output_settings
IS_SILENT = Quietness.ALL in (SHOWN.quiet or ())
IS_MAIN = workflow.exec_mode == ExecMode.DEFAULT

# Any flag about what Snakemake shows asks for its own account, and so does a run with no summary.
FLAGS = "verbose dryrun quiet printshellcmds debug_dag show_failed_logs".split()
HAS_HOOKS = not getattr(workflow.execution_settings, "no_hooks", False)
if not (IS_MAIN and HAS_HOOKS) or any(getattr(SHOWN, flag) for flag in FLAGS):
    os.environ.pop(BRIEF_VARIABLE, None)

CONSOLE = Console(
    lambda: summary(list(workflow.dag.jobs)), BRIEF_VARIABLE in os.environ
)
for handler in logger.handlers:
    if handler.name == "DefaultStreamHandler" and IS_MAIN and not SHOWN.dryrun:
        handler.addFilter(CONSOLE)


onstart:
    # As with --keep-going: the links do not rest on the FedGC study, and must not fail with it.
    workflow.scheduler.keepgoing = True
    # On a cluster, in conda or in a container, a job must be the process that was started for it.
    if workflow.local_exec and not workflow.deployment_settings.deployment_method:
        fork_server.start(LAUNCHER)


onsuccess:
    if not IS_SILENT:
        CONSOLE.end_with(CONSOLE.summary())


onerror:
    unfinished = set(workflow.dag.needrun_jobs())
    logs = [Path(path) for job in unfinished for path in job.log]
    causes = list(failures(logs, STARTED, bool(workflow.scheduler.failed)))
    lines = list(summary(set(workflow.dag.jobs) - unfinished))
    for failed, described, files in partial_reports(unfinished, STARTED):
        with suppress(CalledProcessError):
            shell(
                LAUNCH + " {described:q} {files:q} {failed.log:q}",
                conda_env=failed.conda_env.address if USES_CONDA else None,
            )
            lines.append(f"Wrote {failed.output}, without the parts that failed.")
    whole = [f"Snakemake's log: {os.path.relpath(path)}" for path in log]
    CONSOLE.end_with([*lines, *causes, *whole])
