"""The words for each ordered pair's result."""

import math
from collections.abc import Sequence

from fedgc.core.messages import listing
from fedgc.links.findings import Link


def verdict(link: Link) -> str:
    if link.status == "untestable":
        return "untestable"
    found = {"firm": "firm link", "weak": f"weak: {link.why_weak}", "": "no link found"}[link.grade]
    return found if link.status == "ok" else f"{found}, doubtful"


def ranked(links: Sequence[Link]) -> list[Link]:
    """The firm links first, then the weak ones, the strongest at the top."""
    return sorted(
        links,
        key=lambda x: (
            x.grade != "firm",
            not x.detected,
            1 if math.isnan(x.strength) else -x.strength,
        ),
    )


def headline(links: Sequence[Link]) -> str:
    tested = [link for link in links if link.status != "untestable"]
    if not tested:
        return "No pair of processes could be tested. The warnings say why."
    firm = [link for link in tested if link.grade == "firm"]
    verb = "shows" if len(firm) == 1 else "show"
    sentences = [
        f"{len(firm) or 'None'} of the {len(tested)} tested directions {verb} a firm link."
    ]
    if doubtful := sum(link.status == "doubtful" for link in firm):
        sentences.append(f"For {doubtful} of them, read the warning first.")
    if weak := sum(link.grade == "weak" for link in tested):
        sentences.append(f"{weak} {'shows' if weak == 1 else 'show'} a weak one.")
    if unseen := sum(link.status == "doubtful" and not link.detected for link in tested):
        sentences.append(f"In {unseen}, a link could have gone unseen.")
    if untested := len(links) - len(tested):
        sentences.append(f"{untested} more could not be tested.")
    return " ".join(sentences)


def own_warnings(link: Link) -> list[str]:
    """Without the link's name, for where that is known."""
    return [line.removeprefix(f"{link.source} → {link.target}: ") for line in link.warnings]


def doubts(links: Sequence[Link]) -> list[str]:
    """Each warning once, after the directions that it concerns."""
    concerned: dict[str, list[str]] = {}
    for link in ranked(links):
        for line in own_warnings(link):
            concerned.setdefault(line, []).append(f"{link.source} → {link.target}")
    return [f"{listing(pairs)}: {line}" for line, pairs in concerned.items()]
