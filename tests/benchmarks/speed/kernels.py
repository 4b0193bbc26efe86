"""The library's functions beside their peers, in one process with one thread."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
from nfoursid.nfoursid import NFourSID
from scipy.linalg import subspace_angles
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI

import fedgc
from benchmarks.speed.common import ROWS, SENSORS, chain, faster, same_links, shown, timed, within
from benchmarks.speed.var_script import var_links
from fedgc.federated.covariance import Variances, propagate_moments
from fedgc.federated.cross_covariance import ensemble_moments
from fedgc.federated.identify import project_future_on_past, realise_system
from fedgc.federated.train import stable_rates, train_fedgc
from support.plants import problems_of
from support.shared_data import ROOT


def measure():
    processes, links = chain()
    values = np.hstack(list(processes.values()))
    problem = problems_of(values, SENSORS, np.zeros(ROWS, dtype=int))[0]
    assert (problem.C.shape, problem.other_states.shape[1]) == ((30, 4), 8)
    yield subspace(values[:4000])
    yield training(problem)
    yield from covariance(problem)
    yield from edges(processes, links)
    yield compiling()


def subspace(values, block_rows=10, order=12):
    def peer():
        table = pd.DataFrame(values).add_prefix("y")
        fit = NFourSID(table, output_columns=list(table), num_block_rows=block_rows)
        fit.subspace_identification()
        return fit.system_identification(rank=order)[0]

    ours, (_, C) = timed(
        lambda: realise_system(project_future_on_past([values], block_rows, "n4sid"), order)
    )
    theirs, model = timed(peer)
    agreement = within(np.median(subspace_angles(C, model.c)), 0.1, "the spans of C (median angle)")
    return faster("Subspace identification, 4,000 rows", ours, "nfoursid", theirs, 20, agreement)


def numpy_training(problem, rates):
    A, B = problem.A, problem.C @ problem.A
    theta, A_hat = np.zeros(B.T.shape), np.zeros((len(A), problem.other_states.shape[1]))
    for t in problem.rounds:
        u, h = problem.sensors[t - 1], problem.other_states[t - 1]
        theta_u = theta @ u
        e = problem.sensors[t] - B @ (problem.own_states[t - 1] + theta_u)
        r = A @ theta_u - A_hat @ h
        push = 2 * rates.client * (e @ B) - 2 * rates.coupling * (r @ A)
        theta = (1 - 2 * rates.client * rates.client_ridge) * theta + np.outer(push, u)
        A_hat = (1 - 2 * rates.server * rates.server_ridge) * A_hat
        A_hat += np.outer(2 * rates.server * r, h)
    return A_hat


def training(problem):
    rates, last = stable_rates(problem, 1.0), np.array([len(problem.rounds)])
    train_fedgc(problem, rates, np.array([1]))
    ours, trained = timed(lambda: train_fedgc(problem, rates, last))
    theirs, A_hat = timed(lambda: numpy_training(problem, rates))
    agreement = within(np.abs(trained.A_hat[0] - A_hat).max(), 1e-10, "Â")
    return faster("FedGC training, one process", ours, "NumPy loop", theirs, 50, agreement)


def dense_steps(problem, rates):
    """Each round's F, for x = [vec θ; vec Â] and no data noise."""
    A, eye = problem.A, np.eye(len(problem.A))
    K = 2 * (rates.client + rates.coupling) * A.T @ A
    for t in problem.rounds:
        u, h = problem.sensors[t - 1], problem.other_states[t - 1]
        client = np.kron(np.outer(u, u), K)
        client += 2 * rates.client * rates.client_ridge * np.eye(len(client))
        server = (
            2 * rates.server * np.kron(np.outer(h, h) + rates.server_ridge * np.eye(len(h)), eye)
        )
        up = 2 * rates.server * np.kron(np.outer(h, u), A)
        down = 2 * rates.coupling * np.kron(np.outer(u, h), A.T)
        yield np.eye(len(client) + len(server)) + np.block([[-client, down], [up, -server]])


def covariance(problem, rounds=1000):
    rates, noisy = stable_rates(problem, 1.0), Variances(1e-2, 1e-6, 1e-6)
    short = replace(problem, sensors=problem.sensors[: rounds + 1], rounds=problem.rounds[:rounds])
    last = np.array([rounds])
    exact = propagate_moments(short, rates, Variances(0.0, 1.0, 1.0), last)
    ours, _ = timed(
        lambda: propagate_moments(problem, rates, noisy, np.array([len(problem.rounds)]))
    )
    ours /= len(problem.rounds)
    steps = list(dense_steps(short, rates))

    def dense():
        P = np.eye(len(steps[0]))
        for F in steps:
            P = F @ P @ F.T
        return P

    theirs, P = timed(dense)
    trace = exact.theta_variance.sum() + exact.A_hat_variance.sum()
    agreement = within(abs(trace / np.trace(P) - 1), 1e-10, "traces")
    yield faster("A covariance step", ours, "dense F P Fᵀ", theirs / rounds, 50, agreement)

    rng = np.random.default_rng(0)
    theirs, sampled = timed(lambda: ensemble_moments(short, rates, noisy, last, 200, rng))
    ratio = (
        propagate_moments(short, rates, noisy, last).theta_variance.sum()
        / sampled.theta_variance.sum()
    )
    agreement = within(abs(ratio - 1), 0.1, "traces")
    yield faster(
        "A covariance step", ours, "compiled ensemble of 200", theirs / rounds, 10, agreement
    )


def as_table(processes):
    return pd.concat(
        [pd.DataFrame(y).add_prefix(f"{name}_") for name, y in processes.items()], axis=1
    )


def detected(edges):
    found = edges[edges["detected"]]
    return set(zip(found["source"], found["target"], strict=True))


def pcmci_links(table):
    search = PCMCI(DataFrame(table.to_numpy()), ParCorr(), verbosity=0)
    p_values = search.run_pcmci(tau_min=1, tau_max=1, pc_alpha=0.05)["p_matrix"][:, :, 1]
    owners = [name.partition("_")[0] for name in table]
    hits = np.argwhere(p_values < 0.05 / p_values.size)
    return {(owners[i], owners[j]) for i, j in hits if owners[i] != owners[j]}


def edges(processes, links):
    short = {name: values[:5000] for name, values in processes.items()}
    fedgc.find_edges(short)
    for work, data, peer, find, repeats, target in (
        ("`find_edges`", processes, "statsmodels VAR(1)", var_links, 3, 5),
        ("`find_edges`, 5,000 rows", short, "tigramite PCMCI", pcmci_links, 1, 100),
    ):
        table = as_table(data)
        ours, found = timed(lambda data=data: fedgc.find_edges(data))
        theirs, others = timed(lambda table=table, find=find: find(table), repeats)
        yield faster(work, ours, peer, theirs, target, same_links(links, detected(found), others))


def compiling():
    """The extra time of a fresh process when the cache of machine code is empty."""
    command = [sys.executable, "-m", "benchmarks.speed.warm_up"]
    with tempfile.TemporaryDirectory() as cache:
        options = {"cwd": ROOT / "tests", "env": {**os.environ, "NUMBA_CACHE_DIR": cache}}
        cold, warm = (timed(lambda: subprocess.check_call(command, **options), 1)[0] for _ in "12")
    return "Compiling, once after an install", shown(cold - warm), "", "", "", "", ""
