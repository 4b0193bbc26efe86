"""A site's part in diagnosis among separate owners: ``fedgc site --save-model`` and ``--model``."""

import argparse
import shlex
from collections.abc import Mapping
from pathlib import Path

from fedgc.cli.diagnose import later_rows
from fedgc.cli.judging import warn
from fedgc.cli.options import given_settings
from fedgc.core.arrays import Vector
from fedgc.core.messages import FedGCError
from fedgc.links.site import add_reconstruction, readings_of
from fedgc.monitor.fit import learn_site
from fedgc.monitor.history import History, Index, lapsed, locked, remarks, with_accepted
from fedgc.monitor.messages import SiteScores
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import Later
from fedgc.monitor.plant_model import State, left_out_by
from fedgc.monitor.score import SiteState, check_site, interval_of
from fedgc.monitor.server import load_monitor_file, save_monitor_file
from fedgc.reading.record import Record
from fedgc.settings import EdgeSettings


def save_model(record: Record, settings: EdgeSettings, model: Path, output: Path) -> None:
    learned, evidence = learn_site(record, settings)
    save_monitor_file(model, learned)
    assert evidence.watch is not None
    warn(left_out_by(learned.process, evidence.watch))
    print(f"Wrote {model}: keep it here, for fedgc site --model.")
    _send(output, evidence, readings_of(record))


def check_later(options: argparse.Namespace, paths: list[str], output: Path) -> int:
    model = load_monitor_file(options.model, SiteNormal)
    if model.process != options.process:
        raise FedGCError(f'{options.model} is of "{model.process}". Give that name first.')
    later, state = later_rows(paths, [model], given_settings(options)), None
    warn(later.notes.warnings)
    if options.history:
        with locked(options.history):
            model, later, state = _carried_on(options.history, model, later)
    evidence, _ = check_site(model, later, state)
    warn(evidence.warnings)
    _send(output, evidence, later.readings.get(model.process, {}))
    return 0


def _carried_on(
    folder: Path, model: SiteNormal, later: Later
) -> tuple[SiteNormal, Later, SiteState | None]:
    """What to send is checked anew, so that a message that was lost can be made again."""
    process, interval = model.process, interval_of(model, later)
    wanted = Index(command="site", processes=[process], is_dated=later.is_dated, zone=later.zone)
    history = History(folder, wanted)
    save_monitor_file(history.model_path, model)
    model = with_accepted({process: model}, history.index)[process]

    def step(rows: Later, state: State) -> tuple[None, State]:
        return None, State({process: check_site(model, rows, state.sites.get(process))[1]})

    added = history.add(later, interval, step)
    warn([*remarks(added), *lapsed({process: model}, history.index)])
    covering = history.touching(added.rows.stamps[0], added.rows.stamps[-1], interval)
    if not (chunks := history.index.chunks[covering]):
        return model, added.rows, None
    return model, history.rows_in(chunks), history.state_before(covering.start).sites.get(process)


def _send(path: Path, evidence: SiteScores, readings: Mapping[str, Vector]) -> None:
    save_monitor_file(path, evidence.without_units())
    add_reconstruction(path, evidence.innovations, readings)
    print(
        f"Wrote {path}, to send: for {len(evidence.score):,} rows a score, the most unusual tags, "
        f"and {len(evidence.shared)} filtered sensors, which are not confidential. "
        f"See: fedgc show {shlex.quote(str(path))}"
    )
