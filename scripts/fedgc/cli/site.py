"""``fedgc site``: turn one process's own files into a message file."""

import argparse
import shlex
import sys
import unicodedata
from pathlib import Path

from fedgc.cli.options import add_history, add_settings
from fedgc.cli.site_options import configured
from fedgc.core.codec import about_of
from fedgc.core.messages import FedGCError
from fedgc.core.privacy import budget_of
from fedgc.links.message import Message, StateMessage, blind_spots, save_message
from fedgc.links.site import NOT_COVERED, cost_of_holds, message_of, with_reconstruction
from fedgc.outputs import add_force, claim, with_ending
from fedgc.pipeline.datasets import expanded, slugs, unique_slug
from fedgc.settings import FEW_SERIES


def main(options: argparse.Namespace) -> int:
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
        from fedgc.cli import sealed_site

        if budget:
            raise FedGCError("A sealed exchange adds no noise, and has no ε. Leave out epsilon.")
        ending = ".offer" if options.offer else ".sealed"
        output = with_ending(options.output or _default_output(name, ending), ending, "--output")
        secret = with_ending(
            options.secret or _default_output(name, ".secret"), ".secret", "--secret"
        )
        claim([output, secret], [*inputs, *filter(None, [options.plan])], options.force)
        step = sealed_site.offer if options.offer else sealed_site.seal
        return step(options, chosen, files, output, secret)
    if options.secret:
        raise FedGCError("--secret is for a sealed exchange. Give --offer or --plan too.")
    output = options.output or _default_output(name, ".later.npz" if options.model else ".npz")
    normal = with_ending(output, ".npz", "--output").with_suffix(".normal.npz")
    if model := options.model or options.save_model:
        from fedgc.cli import separate_diagnosis

        _check_model_path(model, [output, normal], is_private=bool(budget))
    claim([output, *([model, normal] if options.save_model else [])], inputs, options.force)
    if options.model:
        return separate_diagnosis.check_later(options, files, output)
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
        separate_diagnosis.save_model(record, edges, model, normal)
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
