"""Words the message that tells a job's recipients how a run has ended."""

import re
from contextlib import suppress

from batchcode import codec
from batchcode.api.batches import StoredBatch
from batchcode.api.delivery_text import report_of
from batchcode.channels.outbox import Draft
from batchcode.failure import Failure
from batchcode.gateway.cron.jobs import ERRORS, OUTPUT, Job, JobFiles, Run


def errors_of(place: JobFiles, run: Run) -> list[str]:
    """Returns the first few errors that the run has printed."""
    found = re.findall(r"(?m)^critical/(\w+): +(?:\w+=\S+ )*(.*)", place.logged(run, ERRORS))
    return [f"{code}: {codec.shorten(text, 600)}" for code, text in dict.fromkeys(found)][:3]


def _result(place: JobFiles, job: Job, run: Run) -> str:
    if job.command[0] in ("ask", "eval"):  # what they print is what a person wants
        return place.logged(run, OUTPUT).strip()
    with suppress(Failure):  # a run that was refused has no batch
        batch = StoredBatch.find(place.home, run.batch)
        return report_of(batch.unscored()._replace(table=batch.table()))
    return ""


def draft_of(place: JobFiles, job: Job, run: Run) -> Draft:
    text = _result(place, job, run)
    if run.exit:
        untold = (each for each in errors_of(place, run) if each.partition(":")[0] not in text)
        text = "\n\n".join((f"The job {place.name} has failed, with exit status {run.exit}.", *untold, text))
    details = {"job": place.name, "batch_name": run.batch, "exit": run.exit}
    return Draft(
        run.batch, f"result of {run.batch}", text.strip() or f"The job {place.name} has run.", details=details
    )
