"""Finding in the jobs' logs what they warned of, and what stopped them.

The lines that end a run: for each data set its warnings, its answer and where the rest is.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgc.core.storage import read_table

ERROR_MARK, WARNING_MARK, NOTE_MARK = "Error: ", "Warning: ", "Note: "
CANCELLED = ": cancelled."
# More would scroll the first cause off the screen.
_MOST_FAILURES = 3
_NO_MESSAGE = (
    "A job stopped without naming a cause. If it ran out of memory or time, run again with fewer "
    "--cores or more resources."
)
_INTERRUPTED = (
    "The run was interrupted, by Ctrl-C or by a cluster's time limit. Run it again to carry on."
)


def failures(logs: Iterable[Path], since: float, has_failed: bool) -> Iterator[str]:
    """Each distinct cause with its log, from the logs of the jobs that did not finish.

    Unless a job `has_failed`, the signal reached only Snakemake, and no log tells of it.
    """
    causes: dict[str, Path] = {}
    for log in sorted(log for log in logs if log.is_file() and log.stat().st_mtime >= since):
        is_cancelled = not has_failed or _text(log).rstrip().endswith(CANCELLED)
        otherwise = _INTERRUPTED if is_cancelled else _NO_MESSAGE
        causes.setdefault(next(iter(errors_in([log], since)), otherwise), log)
    for cause, log in list(causes.items())[:_MOST_FAILURES]:
        yield f"\n{ERROR_MARK}{cause}\nLog: {log}"
    if len(causes) > _MOST_FAILURES:
        yield f"\n{len(causes) - _MOST_FAILURES} more jobs failed."


def errors_in(logs: Iterable[Path], since: float) -> list[str]:
    messages = []
    for log in sorted(log for log in logs if log.stat().st_mtime >= since):
        _, found, message = f"\n{_text(log)}".partition(f"\n{ERROR_MARK}")
        if found:
            messages.append(message.strip())
    return list(dict.fromkeys(messages))


def warnings_in(logs: Iterable[Path], mark: str = WARNING_MARK) -> list[str]:
    """In the order of the work, so that those on the data come first."""
    texts = map(_text, sorted(logs, key=lambda log: log.stat().st_mtime))
    lines = (line for text in texts for line in text.splitlines())
    return list(dict.fromkeys(line for line in lines if line.startswith(mark)))


def _text(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace")


# Warnings, links and events get this many lines each, shared among the data sets.
_LINES_A_LIST = 10


def summary(jobs: Collection[Any]) -> Iterator[str]:
    """Of Snakemake's finished jobs, so that no file from another run is taken for this one's."""
    folders: dict[Path, set[Path]] = defaultdict(set)
    for path in (Path(path) for job in jobs for path in (*job.output, *job.log)):
        if path.parts[0] == "results" and path.is_file():
            folders[Path(*path.parts[:2])].add(path)
    most = max(1, _LINES_A_LIST // max(1, len(folders)))
    used = {path for job in jobs if job.output for path in job.input}
    # A folder that only fed another one's jobs was not asked for.
    asked = {Path(path) for job in jobs if used.isdisjoint(job.output) for path in job.output}
    for folder, files in sorted(folders.items()):
        lines = list(_of_folder(folder, files, most))
        if (report := folder / "report.html") in files:
            lines.append(f"Report: {report}")
        elif files & asked:
            lines.append(f"Folder: {folder}")
        if lines:
            yield from map(printable, ["", *lines])


def _of_folder(folder: Path, files: set[Path], most: int) -> Iterator[str]:
    logs = [path for path in files if path.suffix == ".log"]
    yield from _first(warnings_in(logs), most, f"{folder / 'logs'}")
    if (edges := folder / "edges.csv") in files:
        from fedgc.core.messages import percent
        from fedgc.links.tables import headline, ranked

        links = list(read_table(edges).itertuples())
        yield f"{folder.name}: {headline(links)}"
        firm = [
            f"  {link.source} -> {link.target}: strength {percent(link.strength)}"
            + ", doubtful" * (link.status == "doubtful")
            for link in ranked(links)
            if link.grade == "firm"
        ]
        yield from _first(firm, most, edges)
    if (events := folder / "events.csv") in files:
        table = read_table(events, text=("start", "end", "root", "grade"))
        yield f"{folder.name}: {len(table) or 'no'} event{'s' * (len(table) != 1)}."
        lines = [
            f"  {event.start} to {event.end}: "
            + (f"began in {event.root}" if event.root else "origin unknown")
            + f" ({event.grade})" * bool(event.grade)
            for event in table.itertuples()
        ]
        yield from _first(lines, most, events)
        notes = [f"  {line.removeprefix(NOTE_MARK)}" for line in warnings_in(logs, NOTE_MARK)]
        yield from _first(notes[:-1], most // 3, folder / "notices.csv")
        yield from notes[-1:]
    if (changes := folder / "changes.csv") in files:
        changed = (
            read_table(changes, text=("source", "target", "when")).query("changed").itertuples()
        )
        lines = [f"  changed at {x.when}: {x.source} -> {x.target}, {x.kind}" for x in changed]
        yield from _first(lines, most // 3, changes)


def _first(lines: Sequence[str], most: int, rest_in: object) -> Iterator[str]:
    yield from lines[:most]
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more, in {rest_in}"


def printable(line: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in line)
