"""The lines that end a run: for each data set its warnings, its answer and where the rest is."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgc.core.storage import read_table
from fedgc.pipeline.planning.failures import NOTE_MARK, warnings_in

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
