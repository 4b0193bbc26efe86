"""``fedgc site``: turn one process's own files into a message file.

``fedgc site --offer`` and ``--plan``: an owner's two steps in a sealed exchange.

A site's part in diagnosis among separate owners: ``fedgc site --save-model`` and ``--model``.
"""

import argparse
import json
import shlex
import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fedgc.cli.diagnose import later_rows, warn
from fedgc.cli.options import SiteOptions, add_history, add_settings, configured, given_settings
from fedgc.cli.show import plan_lines, say
from fedgc.core.arrays import Vector
from fedgc.core.codec import about_of
from fedgc.core.messages import FedGCError, listing
from fedgc.core.privacy import budget_of
from fedgc.exchange import protocol
from fedgc.exchange.plan import Offer, Plan
from fedgc.exchange.sealing import (
    Sealed,
    SiteSecret,
    check_plan,
    exchange_kind_of,
    layers_of,
    load_exchange_file,
    masked_parts,
    poorly_hidden,
    save_exchange_file,
    save_sealed,
    series_of,
)
from fedgc.links.message import Message, StateMessage, blind_spots, save_message
from fedgc.links.site import (
    NOT_COVERED,
    add_reconstruction,
    cost_of_holds,
    message_of,
    readings_of,
    with_reconstruction,
)
from fedgc.monitor.fit import learn_site
from fedgc.monitor.history import History, Index, lapsed, locked, remarks, with_accepted
from fedgc.monitor.messages import SiteScores
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import Later
from fedgc.monitor.plant_model import State, left_out_by
from fedgc.monitor.score import SiteState, check_site, interval_of
from fedgc.monitor.server import load_monitor_file, save_monitor_file
from fedgc.outputs import add_force, claim, with_ending
from fedgc.pipeline.datasets import expanded, slugs, unique_slug
from fedgc.reading.record import Record
from fedgc.settings import FEW_SERIES, EdgeSettings


def site_command(options: argparse.Namespace) -> int:
    name, files = options.process, expanded(options.files)
    if not name.strip() or Path(name).is_file():
        raise FedGCError("Give the process's name first, as in: fedgc site boiler monday.csv")
    chosen, privacy = configured(options.configfile, name)
    chosen = chosen.with_flags(options)
    flags = {key: x for key in ("epsilon", "delta") if (x := getattr(options, key)) is not None}
    budget = budget_of({**privacy, **flags})
    if flags and budget is None:
        raise FedGCError("--delta alone adds no noise. Give --epsilon too.")
    if options.history and not options.model:
        raise FedGCError("--history is for checking later rows. Give --model too.")
    inputs = [*map(Path, [*files, *chosen.label_files]), *filter(None, [options.configfile])]
    if options.offer or options.plan:
        if budget:
            raise FedGCError("A sealed exchange adds no noise, and has no ε. Leave out epsilon.")
        ending = ".offer" if options.offer else ".sealed"
        output = with_ending(options.output or _default_output(name, ending), ending, "--output")
        secret = with_ending(
            options.secret or _default_output(name, ".secret"), ".secret", "--secret"
        )
        claim([output, secret], [*inputs, *filter(None, [options.plan])], options.force)
        step = offer if options.offer else seal
        return step(options, chosen, files, output, secret)
    if options.secret:
        raise FedGCError("--secret is for a sealed exchange. Give --offer or --plan too.")
    output = options.output or _default_output(name, ".later.npz" if options.model else ".npz")
    normal = with_ending(output, ".npz", "--output").with_suffix(".normal.npz")
    if model := options.model or options.save_model:
        _check_model_path(model, [output, normal], is_private=bool(budget))
    claim([output, *([model, normal] if options.save_model else [])], inputs, options.force)
    if options.model:
        return check_later(options, files, output)
    record, edges = chosen.read(name, files), chosen.edge_settings
    message = message_of(record, edges, budget)
    save_message(output, message := with_reconstruction(message, record))

    warnings = [*record.warnings, *blind_spots(message)]
    warnings += cost_of_holds(record, name) if budget else []
    if record.time is None:
        warnings.append("The files have no dates, so every site must send exactly the same rows.")
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(
        f"Wrote {output}: {len(record.values):,} rows, {len(message.sensors)} sensors as "
        f"{message.order} series, {output.stat().st_size:,} bytes.\n{_what_it_reveals(message)}"
        f"\nBefore you send it, see what it holds: fedgc show {shlex.quote(str(output))}"
    )
    if options.save_model:
        save_model(record, edges, model, normal)
    return 0


def _default_output(process: str, ending: str) -> Path:
    """Owners name their files apart, so a name that plain letters cannot spell gets a digest."""
    plain = Path(slugs([process])[0] + ending)
    is_foreign = any(c.isalpha() and "LATIN" not in unicodedata.name(c, "") for c in process)
    is_taken = about_of(plain).get("process", process) != process
    return Path(unique_slug(process) + ending) if is_foreign or is_taken else plain


def _check_model_path(model: Path, messages: list[Path], is_private: bool) -> None:
    if is_private:
        raise FedGCError(
            "Diagnosis sends scores that no privacy budget covers. Leave out the model, or epsilon."
        )
    if model.resolve() in map(Path.resolve, messages):
        raise FedGCError(f"{model} is a message's name too. Give the model another.")


def _what_it_reveals(message: Message) -> str:
    if isinstance(message, StateMessage) and message.epsilon is not None:
        return (
            f"Any one reading is private at ε = {message.epsilon:g}, δ = {message.delta:g}. "
            f"Not covered: {NOT_COVERED}"
        )
    made = "mixes" if isinstance(message, StateMessage) else "filtered copies"
    best = max((message.reconstruction or {}).values(), default=None)
    extent = "" if best is None else f" to a correlation of up to {best:.2f}"
    return (
        f"The series are {made} of the sensors, and not confidential: a reading's shape can be "
        f"rebuilt from them{extent}, though not its units. To send only sums, give --offer."
    )


def add_site_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("process", metavar="PROCESS", help="the name that it gets in edges.csv")
    parser.add_argument("files", metavar="FILE", nargs="+", help="data files or glob patterns")
    parser.add_argument(
        "--columns", metavar="PATTERN", nargs="+", help="names or glob patterns (default: all)"
    )
    parser.add_argument("-o", "--output", type=Path, help="the file to send (default: PROCESS.npz)")
    parser.add_argument(
        "--configfile", type=Path, help="a configuration with reading, edges or privacy settings"
    )
    parser.add_argument(
        "--inputs", metavar="PATTERN", nargs="+", help="set points, demand or weather to allow for"
    )
    parser.add_argument(
        "--max-states",
        metavar="N",
        type=int,
        help=f"the most series to send (default: {FEW_SERIES})",
    )
    model = parser.add_mutually_exclusive_group()
    model.add_argument(
        "--save-model", metavar="FILE", type=Path, help="learn these rows as normal, for --model"
    )
    model.add_argument(
        "--model", metavar="FILE", type=Path, help="check these rows against a saved model"
    )
    model.add_argument(
        "--offer", action="store_true", help="begin a sealed exchange, which reveals only sums"
    )
    model.add_argument("--plan", metavar="FILE", type=Path, help="seal the offered rows for it")
    parser.add_argument(
        "--secret", metavar="FILE", type=Path, help="for those two (default: PROCESS.secret)"
    )
    parser.add_argument("--epsilon", type=float, help="add noise for this privacy budget")
    parser.add_argument("--delta", type=float, help="the δ that goes with --epsilon")
    add_history(parser)
    add_settings(parser)
    add_force(parser)


_NEW_OFFERS = "start again with new offers from every site"


def offer(
    flags: argparse.Namespace, chosen: SiteOptions, paths: Sequence[str], output: Path, secret: Path
) -> int:
    is_ours = secret.is_file() and exchange_kind_of(secret)
    earlier = _own_secret(secret, flags.process) if is_ours else None
    record = chosen.read(flags.process, paths)
    message, key = series_of(record, chosen.edge_settings), protocol.new_private_key()
    own = Offer.of_message(message, protocol.public_key(key))
    periods = earlier.sealed_periods if earlier else []
    save_exchange_file(
        secret,
        SiteSecret(private_key=key, offer=own, options=_plain(chosen), sealed_periods=periods),
    )
    save_exchange_file(output, own)
    warn([*record.warnings, *blind_spots(message), *poorly_hidden(message, record)])
    warn(_about_earlier(earlier, own) if earlier else [])
    say(
        f"Wrote {output}: the clock of {len(record.values):,} rows, a public key, and that you "
        f"have {own.series} series: {own.series - own.swings} innovations (what a sensor's past "
        f"did not predict) and {own.swings} swings (its distance from its usual level). Send it "
        "to the analyst.",
        f"Keep {secret} here, and show it to nobody.",
    )
    return 0


def seal(
    flags: argparse.Namespace, chosen: SiteOptions, paths: Sequence[str], output: Path, secret: Path
) -> int:
    name, plan = flags.process, load_exchange_file(flags.plan, Plan)
    kept = _own_secret(secret, name)
    check_plan(plan, kept.offer)
    if kept.plan not in ("", plan.digest):
        raise FedGCError(
            f"{secret} has served another plan, {kept.plan[:8]}, and serves only once: two sets of "
            f"sums give away their difference. Use that plan, or {_NEW_OFFERS}."
        )
    offered = SiteOptions(**kept.options)
    given = _plain(chosen if flags.configfile else offered.with_flags(flags))
    if changed := [key for key, value in given.items() if value != kept.options[key]]:
        raise FedGCError(
            f"The offer was made with other {listing(changed)} options. Leave them out, since "
            f"{secret} remembers them, or {_NEW_OFFERS}."
        )
    record = offered.read(name, paths)
    message = series_of(record, offered.edge_settings)
    if Offer.of_message(message, kept.offer.public_key) != kept.offer:
        raise FedGCError(
            f"These files have other rows or series than {name} offered. Give the files of the "
            f"offer, or {_NEW_OFFERS}."
        )
    layers, own = layers_of(message, plan)
    rows = protocol.digest(b"".join(layer.tobytes() for layer in layers))
    if kept.rows not in ("", rows):
        raise FedGCError(
            f"{secret} has sealed other rows under this plan, and the same masks on two sets of "
            f"rows give away their difference. Send the earlier file, or {_NEW_OFFERS}."
        )
    # Before anything is masked, so that no interruption leaves a used secret unmarked.
    periods = kept.sealed_periods + [_period(kept.offer)] * (not kept.plan)
    save_exchange_file(secret, replace(kept, plan=plan.digest, rows=rows, sealed_periods=periods))
    sealed = Sealed(own, masked_parts(layers, name, kept.private_key, plan))
    save_sealed(output, sealed, name, kept.private_key, plan)
    warn([*record.warnings, *blind_spots(message), *poorly_hidden(message, record), *plan.warnings])
    say(
        f"Wrote {output}: {output.stat().st_size:,} bytes, which only the analyst can open. It has "
        "your tags' names, and no row but under a mask.",
        *plan_lines(plan),
        "Before you send it, compare this fingerprint with every other owner, and not through the "
        "analyst. If it differs, or you do not know one of these sites, send nothing.",
    )
    return 0


def _own_secret(path: Path, process: str) -> SiteSecret:
    if not path.is_file():
        raise FedGCError(
            f"There is no {path}. Run this where fedgc site --offer wrote it, or give --secret."
        )
    if (owner := (secret := load_exchange_file(path, SiteSecret)).offer.process) != process:
        raise FedGCError(f"{path} is the secret of {owner!r}. Give another with --secret.")
    return secret


def _about_earlier(earlier: SiteSecret, own: Offer) -> Iterator[str]:
    if earlier.plan:
        yield f"This replaces the secret of the plan {earlier.plan[:8]}, which can seal no more."
    else:
        yield "This replaces an offer that was never sealed. A plan made from that one is void."
    start, end = _period(own)
    if any(start <= last and first <= end for first, last in earlier.sealed_periods):
        yield (
            "Some of these rows were sealed before. The difference of two exchanges is a sum over "
            "the rows that only one has, and if those are few it gives them away. Go on only if "
            "the new plan sums exactly the same readings, or the earlier file was never sent."
        )


def _period(own: Offer) -> list[int]:
    moments = own.clock.step if own.clock.span is None else own.clock.span
    return [int(moments.min()), int(moments.max())]


def _plain(chosen: SiteOptions) -> dict[str, object]:
    """As the secret's file gives them back."""
    return dict(json.loads(json.dumps(asdict(chosen), default=str)))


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
