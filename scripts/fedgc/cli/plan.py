"""``fedgc plan``: the analyst turns the sites' offers into the plan of a sealed exchange."""

import argparse
from pathlib import Path

from fedgc.cli.describing import say
from fedgc.cli.judging import warn
from fedgc.cli.sealed_wording import plan_lines
from fedgc.exchange import protocol
from fedgc.exchange.plan import Offer, planned
from fedgc.exchange.sealing import (
    AnalystSecret,
    PlanKey,
    exchange_kind_of,
    load_exchange_file,
    save_exchange_file,
)
from fedgc.outputs import add_force, claim, with_ending


def main(options: argparse.Namespace) -> int:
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
