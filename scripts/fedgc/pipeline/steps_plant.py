"""Put the server's fit and the sites' models together as plant.npz, with the record's gains.

The server's job: read the messages and nothing else, and write the answer.

A site's job: read one process's columns, and write its message.

Add up the files that each site sent, as ledger.csv.

A site's job: check one process's later rows against its own model.

The server's job: from the sites' messages to events. It reads no reading.

A site's job: learn one process's normal rows, and tell the server how they score.

Read the later files as the models' own were read, and the periods that are accepted.

Gather a data set's results into report.html.
"""

from dataclasses import replace

import numpy as np

from fedgc.core.privacy import budget_of
from fedgc.core.storage import read_json, write_text
from fedgc.links.changes import named_periods
from fedgc.links.message import load_message, save_message
from fedgc.links.site import (
    add_reconstruction,
    cost_of_holds,
    message_of,
    readings_of,
    with_reconstruction,
)
from fedgc.monitor.diagnosis import Diagnosis, assurance, notice_sentences
from fedgc.monitor.fit import learn_site
from fedgc.monitor.messages import SiteScores
from fedgc.monitor.model import SiteNormal
from fedgc.monitor.new_data import INPUTS, later_of_files, load_later, save_later
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.score import accept_rows, check_site
from fedgc.monitor.server import Verdict, load_monitor_file, save_monitor_file
from fedgc.monitor.server_model import gather
from fedgc.outputs import write_events, write_ledger, write_links, write_model, write_scores
from fedgc.pipeline.runner import Job, note_all, warn_all
from fedgc.plant import completed, load_plant, plant_of_messages, with_files_sent
from fedgc.reading.record import load_record
from fedgc.report.page import PARTS, Failure, Report, read_study, render
from fedgc.settings import DiagnoseSettings, EdgeSettings


def assemble_plant(job: Job) -> None:
    models = [load_monitor_file(path, SiteNormal) for path in job.inputs["models"]]
    evidence = [load_monitor_file(path, SiteScores) for path in job.inputs["normal"]]
    normal = Normal.of_sites(evidence, models) if models else None
    plant = completed(load_plant(job.input("server")), load_record(job.input("record")), normal)
    plant = with_files_sent(plant, job.inputs["normal"])
    warn_all(job, plant.warnings_by_step()["monitor"])
    write_model(plant, job.settings["false_alarms"], job.output("plant").parent)


def combine_messages(job: Job) -> None:
    settings = EdgeSettings(**job.options("edges"))
    messages = [load_message(path) for path in job.inputs["messages"]]
    settings.check_names([message.process for message in messages])
    plant = plant_of_messages(messages, settings, named_periods(**job.settings["changes"]))
    warn_all(job, plant.warnings)
    plant.save(job.output("fit"))
    write_links(plant, job.output("edges").parent)


def write_message(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings, budget = EdgeSettings(**job.options("states")), budget_of(job.settings["privacy"])
    message = with_reconstruction(message_of(record, settings, budget), record)
    warn_all(job, cost_of_holds(record, message.process) if budget else [])
    save_message(job.output("message"), message)


def tabulate_ledger(job: Job) -> None:
    sent = [*job.inputs["normal"], *job.inputs["later"]]
    plant = with_files_sent(load_plant(job.input("server")), sent)
    write_ledger(plant, job.output("ledger").parent)


def check_process(job: Job) -> None:
    model = load_monitor_file(job.input("model"), SiteNormal)
    later, accepted = (
        load_later(job.input(role), [model.process, INPUTS]) for role in ("later", "accepted")
    )
    for period in job.settings["accept"]:
        model = accept_rows(model, accepted.take(accepted.within(*period)))
    save_monitor_file(path := job.output("message"), evidence := check_site(model, later)[0])
    add_reconstruction(path, evidence.innovations, later.readings.get(model.process, {}))


def find_events(job: Job) -> None:
    learned, later = (
        [load_monitor_file(path, SiteScores) for path in job.inputs[role]]
        for role in ("normal", "later")
    )
    normal, links = Normal.of_sites(learned), load_plant(job.input("links")).firm_pairs()
    settings = DiagnoseSettings.of_section(job.settings["diagnose"])
    verdict, _ = normal.judge(gather(normal.server, later), settings, links, State())
    notes = load_later(job.input("notes"), []).notes
    diagnosis = Diagnosis(verdict=verdict, normal=normal, notes=notes)
    warn_all(job, diagnosis.warnings)
    note_all([*notice_sentences(diagnosis), assurance(diagnosis)])
    save_monitor_file(job.output("verdict"), verdict)
    write_scores(diagnosis, job.output("events").parent)
    write_events(diagnosis, job.output("events").parent)


def learn_process(job: Job) -> None:
    record = load_record(job.input("record"), [job.settings["process"]])
    settings = EdgeSettings(**job.options("states"))
    model, evidence = learn_site(record, settings)
    save_monitor_file(job.output("model"), model)
    save_monitor_file(job.output("message"), evidence)
    add_reconstruction(job.output("message"), evidence.innovations, readings_of(record))


_SEEN_BEFORE = (
    "The rows checked include the normal rows that the model learned from, which alarm less than "
    "new ones will. For a fair rate of false alarms, give other files under diagnose.files."
)


def read_later(job: Job) -> None:
    models = [load_monitor_file(path, SiteNormal) for path in job.inputs["models"]]
    labels = [str(path) for path in job.inputs["labels"]]
    settings = DiagnoseSettings.of_section(job.settings["diagnose"], label_files=labels)
    later = later_of_files(job.inputs["files"], models, settings.reading)
    if job.settings["seen_before"]:
        later = replace(later, notes=later.notes.with_warning(_SEEN_BEFORE))
    save_later(job.output("later"), later)
    # An accepted period may lie outside the one that is checked.
    whole = later
    if settings.accept and settings.reading.keys() & {"start", "end"}:
        whole = later_of_files(job.inputs["files"], models, {})
    periods = [whole.within(*period) for period in settings.accept]
    is_accepted = np.any([np.zeros(len(whole.stamps), bool), *periods], axis=0)
    save_later(job.output("accepted"), whole.take(is_accepted))


def write_report(job: Job) -> None:
    settings, failure = dict(job.settings), None
    if failed := settings.pop("failed", None):
        parts = {**PARTS, "diagnosis": "the events"}
        failure = Failure([parts[role] for role in failed["roles"]], failed["causes"])
    plant = load_plant(job.input("plant"))
    diagnosis = None
    if job.inputs["diagnosis"] and not (failed and "diagnosis" in failed["roles"]):
        path, rows, _, *sent = job.inputs["diagnosis"]
        plant = with_files_sent(plant, sent)
        verdict, later = load_monitor_file(path, Verdict), load_later(rows)
        diagnosis = Diagnosis(
            verdict=verdict, normal=plant.learned(), notes=later.notes, later=later
        )
    report = Report(
        name=job.wildcards["dataset"],
        plant=plant,
        settings=settings,
        card=read_json(job.input("card")),
        study=read_study(job.inputs),
        failure=failure,
        diagnosis=diagnosis,
        record=None if plant.findings.is_private else load_record(job.input("record")),
    )
    write_text(job.output("page"), render(report))
