"""Measure what the calibration of links leaves out, on simulated and public plants.

Run ``python -m benchmarks.plant_like [PART...]`` from tests/. The parts are tags, strengths,
stability, reconstruction, changes and oscillations.
"""

import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

import fedgc
from fedgc.links.site import make_site_message
from fedgc.reading.frames import record_from_frames
from fedgc.settings import EdgeSettings
from fedgc.studies.plants import (
    FAMILIES,
    Case,
    LoopOptions,
    draw_loop_plant,
    random_network,
    simulate_network,
    simulate_oscillation,
)
from support.networks import ZONES, drifting
from support.shared_data import shared_file, tennessee_eastman

# The method was developed on seeds below this.
FIRST_SEED = 1000


def generators(count):
    return (np.random.default_rng(seed) for seed in range(FIRST_SEED, FIRST_SEED + count))


def named(sensors):
    return dict(enumerate(sensors))


def print_share(label, outcomes):
    print(f"{label}: {np.mean(outcomes):.1%} of {len(outcomes)}", flush=True)


def tennessee(run="d00_te"):
    frame, units = tennessee_eastman()
    if run == "d00":  # The shorter normal run is stored transposed.
        frame = pd.DataFrame(np.loadtxt(shared_file("tep/d00.dat")).T, columns=frame.columns)
    return {unit: frame[tags] for unit, tags in units.items()}


def batadal():
    return dict(fedgc.read(shared_file("batadal/BATADAL_dataset03.csv"), ZONES))


def tags():
    """Measure how often the strongest pair of tags of a firm link is a true one."""
    outcomes = []
    for rng in generators(60):
        plant = draw_loop_plant(LoopOptions(), 5000, rng)
        frame = pd.DataFrame(plant.readings())
        fitted = fedgc.fit({f"u{m}": frame.loc[:, plant.unit == m] for m in np.unique(plant.unit)})
        wires = {(str(wire.source), str(wire.target)): wire for wire in plant.couplings}
        firm = fitted.edges.query("grade == 'firm'")
        strongest = fitted.tags.drop_duplicates(["source", "target"])
        for x in firm.merge(
            strongest, on=["source", "target"], suffixes=("_sent", "")
        ).itertuples():
            wire = wires.get((x.source_sensor, x.target_sensor))
            has_sign = bool(wire) and x.gain * wire.gain > 0
            has_delay = has_sign and abs(x.delay - wire.dead_time) <= 2
            from_messages = (x.source_sensor_sent, x.target_sensor_sent) in wires
            outcomes.append((bool(wire), has_sign, has_delay, from_messages))
    labels = "true coupling", "and its sign", "and its delay within 2", "true, from messages alone"
    for label, column in zip(labels, np.transpose(outcomes), strict=True):
        print_share(f"Strongest pair of a firm link, {label}", column)


def geweke_strength(plant, source, target):
    """Compute a link's true strength, from Kalman filters with and without the source's sensors."""
    owners = np.repeat(np.arange(len(plant.sensor_dims)), plant.sensor_dims)
    log_dets = []
    for seen in (owners >= 0, owners != source):
        errors = solve_discrete_are(plant.A.T, plant.C[seen].T, plant.Q, plant.R[seen][:, seen])
        own = (plant.C @ errors @ plant.C.T + plant.R)[owners == target][:, owners == target]
        log_dets.append(np.linalg.slogdet(own)[1])
    return -np.expm1(log_dets[0] - log_dets[1])


def strengths():
    """Compare strengths with the truth, on factor plants that an input puts on innovations."""
    for noise in (0.1, 1.0):
        ratios = []
        covered = []
        for rng in generators(30):
            network = random_network(Case("chain", noise, "gaussian", 0.9), rng)
            weather = drifting(rng, 5000, 1)
            sensors = [x + 0.2 * weather for x in simulate_network(network, 5000, rng)]
            table = fedgc.find_edges(named(sensors), inputs=weather).set_index(["source", "target"])
            for source, target in network.links:
                found = table.loc[str(source), str(target)]
                truth = geweke_strength(network.plant, source, target)
                ratios.append(found.strength / truth)
                covered.append(found.strength_low <= truth <= found.strength_high)
        print_share(
            f"Noise {noise}: median over the truth {np.median(ratios):.2f}; covered", covered
        )


def stability():
    """Measure how much the verdicts change when rows are dropped, and from month to month."""
    for run in ("d00_te", "d00"):
        units = tennessee(run)
        whole = fedgc.find_edges(units)
        cuts = [cut for k in range(1, 10) for cut in (slice(k, None), slice(-k))]
        others = [fedgc.find_edges({name: x[cut] for name, x in units.items()}) for cut in cuts]
        print(
            f"Tennessee Eastman {run}: {whole['detected'].sum()} links, "
            f"{sum(whole['grade'] == 'firm')} firm; at most "
            f"{max(sum(x['grade'] != whole['grade']) for x in others)} verdicts change; "
            f"widest interval {max(whole['strength_high'] - whole['strength_low']):.2f}"
        )
    zones = batadal()
    months = [
        fedgc.find_edges({name: x.loc[f"2014-{month:02}"] for name, x in zones.items()})
        for month in range(1, 13)
    ]
    apart = [
        sum((a["strength_low"] > b["strength_high"]) | (b["strength_low"] > a["strength_high"]))
        for a, b in combinations(months, 2)
    ]
    widest = max(max(x["strength_high"] - x["strength_low"]) for x in months)
    print(f"BATADAL by month: at most {max(apart)} intervals apart; widest {widest:.2f}")


def reconstruction():
    """Measure how well the best of seven first-order lags turns an innovation into its reading."""
    loops = named(FAMILIES["loops"](5000, next(generators(1)))[0])
    for name, plant in {
        "Tennessee Eastman": tennessee(),
        "BATADAL": batadal(),
        "Simulated loops": loops,
    }.items():
        record = record_from_frames(plant).record
        best = []
        for process in record.processes:
            own = record.only(process)
            message = make_site_message(own, EdgeSettings())
            for series, sensor in zip(
                message.series[: message.order - message.swings], message.sensor_of, strict=False
            ):
                poles = (0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.995)
                guesses = [lfilter([1], [1, -pole], series.astype(float)) for pole in poles]
                correlations = np.corrcoef([own.values[:, sensor], *guesses])[0, 1:]
                best.append(np.abs(correlations).max())
        print(
            f"{name}: median correlation {np.median(best):.2f}; "
            f"{sum(np.array(best) > 0.9)} of {len(best)} above 0.9"
        )


def changes():
    """Measure how often a changed link is found, and how often a steady one is called changed."""

    def examined(plant, link):
        table = fedgc.find_changes(named(plant.sensors()))
        is_link = (table["source"] == str(link[0])) & (table["target"] == str(link[1]))
        return table[is_link].iloc[0], table["changed"][~is_link]

    outcomes = {}
    others = []
    for rng in generators(100):
        plant = draw_loop_plant(LoopOptions(), 10_000, rng)
        row = int(rng.uniform(3000, 7000))
        link = sorted(plant.links)[rng.integers(len(plant.links))]
        own = [wire for wire in plant.couplings if tuple(plant.unit[list(wire[:2])]) == link]
        rest = [wire for wire in plant.wires if wire not in own]
        for label, wires, at in (
            ("is cut", [wire._replace(end=row) for wire in own], row),
            ("appears half-way", own + [x._replace(gain=-x.gain, end=5000) for x in own], 5000),
            ("doubles half-way", own + [x._replace(gain=-x.gain / 2, end=5000) for x in own], 5000),
        ):
            found, changed = examined(replace(plant, wires=rest + wires), link)
            outcomes.setdefault(f"A link that {label} is found and placed", []).append(
                found["changed"] and abs(found["when"] - at) <= 500
            )
            others += list(changed)
        load = plant.load.copy()
        load[len(load) // 2 :, plant.unit == link[0]] *= 2.5
        found, _ = examined(replace(plant, load=load), link)
        outcomes.setdefault("A source 2.5 times as lively is called a change", []).append(
            found["changed"]
        )
    for label, column in {**outcomes, "Other pairs called changed": others}.items():
        print_share(label, column)
    steady = [
        fedgc.find_changes(named(FAMILIES[family](5000, rng)[0]))["changed"]
        for family in FAMILIES.keys() - {"mirror"}
        for rng in generators(10)
    ]
    print_share("Pairs of steady plants called changed", pd.concat(steady))
    print(f"Changes in BATADAL's normal year: {fedgc.find_changes(batadal())['changed'].sum()}")


def oscillations():
    """Measure how often an oscillation is traced rightly, and how often one is reported falsely."""
    right = []
    firm = []
    reported = []
    for rng in generators(150):
        sensors, unit, period = simulate_oscillation(5000, rng)
        found = list(fedgc.find_oscillations(named(sensors)).itertuples())[:1]
        right.append(any(x.source == str(unit) and abs(x.period / period - 1) < 0.1 for x in found))
        firm += [right[-1] for x in found if x.grade == "firm"]
        reported.append(len(fedgc.find_oscillations(named(FAMILIES["loops"](5000, rng)[0]))) > 0)
    print_share("Period and source right", right)
    print_share("Right among the firm", firm)
    print_share("Plain plants that report an oscillation", reported)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (tags, strengths, stability, reconstruction, changes, oscillations)
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
