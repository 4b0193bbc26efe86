"""The server's job: from the sites' messages to events. It reads no reading."""

from fedgc.diagnosis.outputs import write_events, write_scores
from fedgc.diagnosis.plant import load_plant
from fedgc.diagnosis.upsets import files, wording
from fedgc.diagnosis.upsets.evidence import SiteScores
from fedgc.diagnosis.upsets.later import load_later
from fedgc.diagnosis.upsets.normal import Normal, State
from fedgc.diagnosis.upsets.result import Diagnosis
from fedgc.diagnosis.upsets.server.gathering import gather
from fedgc.pipeline.stages.job import Job
from fedgc.pipeline.stages.runner import note_all, warn_all
from fedgc.settings import DiagnoseSettings


def run(job: Job) -> None:
    learned, later = (
        [files.load(path, SiteScores) for path in job.inputs[role]] for role in ("normal", "later")
    )
    normal, links = Normal.of_sites(learned), load_plant(job.input("links")).firm_pairs()
    settings = DiagnoseSettings.of_section(job.settings["diagnose"])
    verdict, _ = normal.judge(gather(normal.server, later), settings, links, State())
    notes = load_later(job.input("notes"), []).notes
    diagnosis = Diagnosis(verdict=verdict, normal=normal, notes=notes)
    warn_all(job, diagnosis.warnings)
    note_all([*wording.notice_sentences(diagnosis), wording.assurance(diagnosis)])
    files.save(job.output("verdict"), verdict)
    write_scores(diagnosis, job.output("events").parent)
    write_events(diagnosis, job.output("events").parent)
