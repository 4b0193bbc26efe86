"""``fedgc site --offer`` and ``--plan``: an owner's two steps in a sealed exchange."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fedgc.cli.describing import say
from fedgc.cli.judging import warn
from fedgc.cli.sealed_wording import plan_lines
from fedgc.cli.site_options import SiteOptions
from fedgc.core.messages import FedGCError, listing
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
from fedgc.links.message import blind_spots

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
