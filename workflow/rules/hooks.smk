# What happens when a run starts and when it ends.

from fedgc.pipeline import fork_server


onstart:
    if RUN.can_fork_jobs:
        fork_server.start(LAUNCHER)


onsuccess:
    RUN.end_with_summary()


onerror:
    RUN.end_with_failures(LAUNCH, log)
