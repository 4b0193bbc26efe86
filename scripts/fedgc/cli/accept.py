"""``fedgc accept``: take an event or a period of a history as normal, or take that back."""

import argparse
from dataclasses import replace
from pathlib import Path

from fedgc.cli.judging import write_history
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import write_table
from fedgc.core.time_axis import period_of
from fedgc.monitor.history import (
    Accepted,
    History,
    Models,
    accept,
    accepted_table,
    index_path,
    locked,
    undo,
    with_accepted,
)
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import LaterNotes
from fedgc.monitor.server import load_monitor_file
from fedgc.outputs import EVENT_FILES, add_force, claim_folder
from fedgc.pipeline.logs import printable
from fedgc.plant import load_plant


def main(options: argparse.Namespace) -> int:
    folder, ends = options.history, (options.start, options.end)
    if not index_path(folder).is_file():
        raise FedGCError(f"{folder} is no history. Name the folder that --history was given.")
    ways = (options.event is not None) + (ends != (None, None))
    if ends.count(None) == 1 or ways > 1 or not (ways or options.undo):
        raise FedGCError("Give either an event's id from events.csv, or both --start and --end.")
    claim_folder(folder, ["accepted.csv", *EVENT_FILES, "events.html"], [], options.force)
    with locked(folder):
        history = History(folder)
        index, event = history.index, options.event or 0
        if index.command == "combine":
            raise FedGCError(
                f"{folder} is a history of fedgc combine, which has no readings. Each owner "
                "accepts the period, with --start and --end, in the history of fedgc site."
            )
        period = None if None in ends else period_of(*ends, index.is_dated, index.zone)
        plant = load_plant(history.model_path) if index.command == "diagnose" else None
        if options.undo:
            done = undo(history, period, event)
        elif plant:
            done = _accept(history, plant.learned().sites, period, event)
        else:
            model = load_monitor_file(history.model_path, SiteNormal)
            done = _accept(history, {model.process: model}, period, event)
        write_table(folder / "accepted.csv", accepted_table(history.index))
        if plant and (normal := plant.normal):
            normal = replace(normal, sites=with_accepted(normal.sites, history.index))
            write_history(history, plant, normal, LaterNotes())
    verdict = "no longer count" if options.undo else "now count"
    print(
        f"The rows from {index.period(done.first, done.last)} {verdict} as normal in "
        f"{printable(listing(done.rooms))}, for later calls with this model. "
        f"{folder / 'accepted.csv'} has the record."
    )
    return 0


def _accept(
    history: History, models: Models, period: tuple[int, int] | None, number: int
) -> Accepted:
    if period is None:
        server = history.latest_state().server
        events = {event.id: event for event in server.events} if server else {}
        if not (event := events.get(number)):
            raise FedGCError(
                f"{history.folder} has no event {number}. Give an id from its events.csv, or "
                "--start and --end."
            )
        period = event.first, event.last
        models = {process: models[process] for process in event.members}
    if not (done := accept(history, models, *period, number)):
        raise FedGCError(
            f"{history.folder} has no readings in that period. Check it, or first check the files "
            "that hold it into this history."
        )
    return done


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("history", metavar="HISTORY", type=Path, help="the folder that --history was given")
    add("event", metavar="EVENT", nargs="?", type=int, help="an id from its events.csv")
    add("--start", help="the first row of a period, as events.csv gives times or rows")
    add("--end", help="its last row; a date is the whole day")
    add("--undo", action="store_true", help="take that acceptance back, or else the latest")
    add_force(parser)
