"""The worker process of a batch's executor, and of the panel's Batch section."""

import gc
from typing import Literal, NotRequired, TypedDict

from ..core.prediction import PredictionDict
from ..core.types import ProgressCallback
from ..pipeline.worker_protocol import serve_requests
from ..startup import configure_process
from . import run_batch
from .executors import CaseRequest
from .job import CONCURRENT_JOBS_PER_PROCESS, Job, JobDict, run_job
from .review import save_edits


class BatchRequest(TypedDict):
    """Runs a whole cohort, and returns None. The other fields are arguments of ``run_batch``."""

    task: Literal["batch"]
    source: str
    output: str
    series: str | None
    mode: str
    workers: int | None
    device: str
    model: str | None
    fat_threshold: float | None
    planes: str
    cfd: NotRequired[bool]
    pdf: NotRequired[bool]


class SaveEditsRequest(TypedDict):
    """Measures and saves a reviewer's edited ``prediction``, and returns None."""

    task: Literal["save_edits"]
    job: JobDict
    prediction: PredictionDict


def main() -> None:
    """Serve requests until the parent closes the input."""
    configure_process()
    serve_requests(handle_request, CONCURRENT_JOBS_PER_PROCESS)


def handle_request(
    request: CaseRequest | BatchRequest | SaveEditsRequest, progress: ProgressCallback
) -> str | None:
    """Carry out one ``request``, reporting to ``progress``, and return its result."""
    if request["task"] == "case":
        error_message = run_job(request["job"])
        gc.collect(1)  # ``configure_process`` makes automatic collections rare
        return error_message
    if request["task"] == "batch":
        run_batch(
            request["source"],
            request["output"],
            series=request["series"],
            mode=request["mode"],
            workers=request["workers"],
            device=request["device"],
            model=request["model"],
            fat_threshold=request["fat_threshold"],
            planes=request["planes"],
            cfd=request.get("cfd", False),
            pdf=request.get("pdf", False),
            progress=progress,
        )
    else:
        progress(0.5, "Saving the edits")
        save_edits(Job.from_dict(request["job"]), request["prediction"])
    return None
