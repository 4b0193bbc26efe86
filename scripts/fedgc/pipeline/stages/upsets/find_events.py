"""The server's job: from the sites' messages to events. It reads no reading."""

from fedgc.monitor.diagnosis import Diagnosis, assurance, notice_sentences
from fedgc.monitor.messages import SiteScores
from fedgc.monitor.new_data import load_later
from fedgc.monitor.plant_model import Normal, State
from fedgc.monitor.server import load_monitor_file, save_monitor_file
from fedgc.monitor.server_model import gather
from fedgc.outputs import write_events, write_scores
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import note_all, warn_all
from fedgc.plant import load_plant
from fedgc.settings import DiagnoseSettings


def run(job: Job) -> None:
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
