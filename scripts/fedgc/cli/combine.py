"""``fedgc combine``: turn the sites' message files into edges.csv, or into events.csv.

``fedgc plan``: the analyst turns the sites' offers into the plan of a sealed exchange.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedgc.cli.diagnose import claim_outputs, judge_rows, warn
from fedgc.cli.options import add_judging, time_or_row
from fedgc.cli.show import plan_lines, say
from fedgc.core.codec import kind_of
from fedgc.core.messages import FedGCError, listing
from fedgc.core.storage import write_text
from fedgc.core.time_axis import without_clocks
from fedgc.exchange import protocol
from fedgc.exchange.plan import Offer, planned
from fedgc.exchange.sealing import (
    AnalystSecret,
    Header,
    PlanKey,
    exchange_kind_of,
    load_exchange,
    load_exchange_file,
    save_exchange_file,
)
from fedgc.exchange.sums import conclude_sealed
from fedgc.links.changes import named_periods
from fedgc.links.gains import from_messages
from fedgc.links.message import Message, load_message
from fedgc.links.tables import headline, ranked, verdict
from fedgc.monitor.messages import SiteScores
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.plant_model import Normal
from fedgc.monitor.server import MONITOR_FILE_KINDS, load_monitor_file
from fedgc.monitor.server_model import gather
from fedgc.outputs import (
    LINK_FILES,
    MODEL_FILES,
    SEALED_FILES,
    add_force,
    claim,
    claim_folder,
    with_ending,
    write_ledger,
    write_links,
    write_model,
    write_sealed,
)
from fedgc.plant import KIND, Plant, load_plant, plant_of_messages, with_files_sent
from fedgc.report.page import Report, render
from fedgc.settings import DiagnoseSettings, EdgeSettings


def combine_command(options: argparse.Namespace) -> int:
    if (folder := options.output) and (folder.suffix == ".csv" or folder.is_file()):
        raise FedGCError(f"--output names the folder for edges.csv, and {folder} is none.")
    if any(exchange_kind_of(path) or path.suffix == ".sealed" for path in options.files):
        _from_sealed(folder or Path(), options)
        return 0
    links, evidence, plants = _sorted_out(options.files)
    judging = DiagnoseSettings.of_section(vars(options))
    is_later = {not site.held_out for site in evidence} | {False for _ in links}
    if is_later == {True} and len(plants) == 1:
        claim_outputs(options, options.files)
        plant = load_plant(plants[0])
        return judge_rows(plant, gather(plant.learned().server, evidence), judging, options)
    if is_later != {False} or options.history:
        raise FedGCError(
            "Give either the sites' messages on their normal rows, or one plant.npz and their "
            "messages on later rows (from fedgc site --model). Only the second takes --history."
        )
    # A pattern such as *.npz also finds what the last run wrote.
    inputs = [path for path in options.files if path not in plants]
    names = [*LINK_FILES, *MODEL_FILES, "report.html"]
    claim_folder(folder := folder or Path(), names, inputs, options.force)
    warn(f"{path} is a model and no message, so it is not used." for path in plants)
    _find_links([load_message(path) for path in links], evidence, folder, options)
    return 0


def _sorted_out(paths: Sequence[Path]) -> tuple[list[Path], list[SiteScores], list[Path]]:
    """The link messages, the diagnosis messages, and the plant models."""
    links, evidence, plants = list[Path](), list[SiteScores](), list[Path]()
    for path in paths:
        if (kind := kind_of(path)) == MONITOR_FILE_KINDS[SiteNormal]:
            raise FedGCError(f"{path} is a site's own model, and should stay there. Leave it out.")
        if kind == MONITOR_FILE_KINDS[SiteScores]:
            evidence.append(load_monitor_file(path, SiteScores))
        else:
            (plants if kind == KIND else links).append(path)
    return links, evidence, plants


def _find_links(
    messages: list[Message], evidence: list[SiteScores], folder: Path, options: argparse.Namespace
) -> None:
    settings = EdgeSettings(fdr=options.fdr, max_lag=options.max_lag)
    notes = without_clocks([(message.process, message.clock) for message in messages])
    plant = plant_of_messages(messages, settings, named_periods(options.before, options.after))
    if evidence and sorted(site.process for site in evidence) != sorted(plant.processes):
        raise FedGCError(
            f"There are .normal.npz messages from {listing(x.process for x in evidence)}. Give one "
            f"from each of {listing(plant.processes)}, or none."
        )
    plant = replace(plant, normal=Normal.of_sites(evidence) if evidence else None, notes=notes)
    sent = [path for path in options.files if kind_of(path) == MONITOR_FILE_KINDS[SiteScores]]
    plant = with_files_sent(plant, sent)
    write_links(plant, folder)
    write_ledger(plant, folder)
    write_model(plant, options.false_alarms, folder)
    _tell(plant, folder, settings)


def _from_sealed(folder: Path, options: argparse.Namespace) -> None:
    for path in options.files:
        if (kind := exchange_kind_of(path)) is not Header and (kind or kind_of(path)):
            raise FedGCError(
                f"{path} is no sealed file. Give the .sealed files alone, or plain messages alone. "
                "Offers go to fedgc plan."
            )
    given = ("max_lag", "before", "after", "history", "exit_code")
    if unusable := [f"--{key.replace('_', '-')}" for key in given if getattr(options, key)]:
        raise FedGCError(
            f"Leave out {listing(unusable)}: sealed files give links only, at the plan's delays."
        )
    if not options.secret.is_file():
        raise FedGCError(
            f"There is no {options.secret}. Run this where fedgc plan wrote it, or give --secret."
        )
    settings = EdgeSettings(fdr=options.fdr)
    plan, sealed, paths = load_exchange(options.files, options.secret)
    claim_folder(folder, [*SEALED_FILES, "report.html"], options.files, options.force)
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    findings = conclude_sealed(sealed, plan, settings.fdr, sizes)
    write_sealed(plant := Plant(findings=findings, effects=from_messages(findings)), folder)
    others = (folder / name for name in [*LINK_FILES, *MODEL_FILES] if name not in SEALED_FILES)
    if stale := listing(path.name for path in others if path.exists()):
        warn([f"{stale}: from an earlier run, and not of this exchange."])
    _tell(plant, folder, replace(settings, max_lag=plan.lags))


def _tell(plant: Plant, folder: Path, settings: EdgeSettings) -> None:
    chosen = {"edges": {"fdr": settings.fdr, "max_lag": settings.max_lag or "auto"}}
    write_text(page := folder / "report.html", render(Report("The sites", plant, chosen)))
    warn(plant.warnings)
    for link in (link for link in ranked(plant.findings.links) if link.detected):
        print(
            f"{_printable(link.source)} → {_printable(link.target)}: strength {link.strength:.2g} "
            f"({link.strength_low:.2g} to {link.strength_high:.2g}), lag {link.lag}, "
            f"q = {link.q_value:.2g}, {_printable(verdict(link))}"
        )
    for x in plant.findings.couplings or ():
        print(f"{_printable(x.a)} ~ {_printable(x.b)}: r = {x.correlation:.2f} within a sample")
    print(f"{headline(plant.findings.links)} Wrote {folder / 'edges.csv'} and {page}.")


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def add_combine_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="MESSAGE",
        nargs="+",
        type=Path,
        help="each site's; for events, plant.npz too",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="the folder to write to (default: this one)"
    )
    parser.add_argument(
        "--secret",
        metavar="FILE",
        type=Path,
        default=Path("plan.secret"),
        help="for sealed files (default: %(default)s)",
    )
    add_judging(parser)
    add_force(parser)
    for name in ("before", "after"):
        parser.add_argument(
            f"--{name}",
            nargs=2,
            metavar=("START", "END"),
            type=time_or_row,
            help=f"the period {name} a change, as times or rows",
        )
    parser.add_argument(
        "--fdr",
        type=float,
        default=EdgeSettings.fdr,
        help="false discovery rate (default: %(default)s)",
    )
    parser.add_argument(
        "--max-lag", type=int, help="the longest delay, in samples; by default, from the rows"
    )


def plan_command(options: argparse.Namespace) -> int:
    output = with_ending(options.output, ".json", "--output")
    secret = with_ending(options.secret or output.with_suffix(".secret"), ".secret", "--secret")
    claim([output, secret], options.offers, options.force)
    is_ours = secret.is_file() and exchange_kind_of(secret)
    earlier = load_exchange_file(secret, AnalystSecret).keys if is_ours else []
    offers, key = (
        [load_exchange_file(path, Offer) for path in options.offers],
        protocol.new_private_key(),
    )
    plan = planned(offers, protocol.public_key(key), options.max_lag)
    save_exchange_file(secret, AnalystSecret([*earlier, PlanKey(key, plan)]))
    save_exchange_file(output, plan)
    warn(plan.warnings)
    if reused := [x.plan for x in earlier if any(offer in x.plan.offers for offer in offers)]:
        warn(
            [
                f"Some of these offers are in an earlier plan, {reused[-1].digest[:8]}. A site "
                "that has sealed under it will refuse this one, but its file still opens."
            ]
        )
    say(
        *plan_lines(plan),
        f"Send {output} to every site, for fedgc site --plan. Keep {secret} from all of them: the "
        "analyst must be none of the owners.",
    )
    return 0


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("offers", metavar="OFFER", nargs="+", type=Path, help="each site's")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("plan.json"), help="default: %(default)s"
    )
    parser.add_argument(
        "--secret", metavar="FILE", type=Path, help="default: the output's name, with .secret"
    )
    parser.add_argument(
        "--max-lag", type=int, help="the longest delay, in samples; by default, from the rows"
    )
    add_force(parser)
