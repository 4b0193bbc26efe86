"""Whether strengths, gains and delays are right on systems where they are known exactly."""

from fedgc.core.messages import progress
from fedgc.links.calibration.methods import by_number, direct, numbered_record
from fedgc.links.calibration.scoring import Tally
from fedgc.links.calibration.simulated import generator
from fedgc.links.tags.effects import from_record
from fedgc.simulation.textbook import SYSTEMS


def measure_system(name: str, runs: int, seed: int) -> Tally:
    """A link that is missed has the wrong delay, and intervals that do not cover."""
    (draw_system, rows), tally = SYSTEMS[name], Tally(draws=runs)
    for draw in progress(range(runs), name, leave=False, unit="system"):
        known = draw_system(rows, generator(seed, name, draw))
        sensors = [x[:, None] for x in known.sensors]
        links = by_number(findings := direct(sensors))
        effects = from_record(findings, numbered_record(sensors))
        responses = {(int(x.source), int(x.target)): x.response for x in effects}
        firm = {pair for pair, link in links.items() if link.grade == "firm"}
        tally.add("exact_graph", firm == set(known.delays))
        for pair, truth in known.strengths.items():
            tally.add("coverage", links[pair].strength_low <= truth <= links[pair].strength_high)
        for pair, truth in known.gains.items():
            found = responses.get(pair)
            tally.add("gain_coverage", bool(found and found.gain[1] <= truth <= found.gain[2]))
            tally.add("right_delay", bool(found and found.delay == known.delays[pair]))
    return tally
