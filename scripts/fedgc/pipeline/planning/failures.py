"""Finding what stopped a run, to say it again below Snakemake's own long report."""

from collections.abc import Iterable
from pathlib import Path

ERROR_MARK = "Error: "


def recent_errors(since: float) -> list[str]:
    """The messages that jobs have logged as the cause of their failure since that time."""
    logs = [*Path("results").glob("*/logs/**/*.log"), *Path("resources").glob("logs/**/*.log")]
    return errors_in(logs, since)


def errors_in(logs: Iterable[Path], since: float) -> list[str]:
    messages = []
    for log in sorted(log for log in logs if log.stat().st_mtime >= since):
        text = "\n" + log.read_text(encoding="utf-8", errors="replace")
        _, found, message = text.partition(f"\n{ERROR_MARK}")
        if found:
            messages.append(message.strip())
    return list(dict.fromkeys(messages))
