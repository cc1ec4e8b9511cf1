"""Running jobs in this process, in worker processes, or on a Dask cluster.

The standard process pools are unsuitable: one crashed worker breaks them, and Slicer's interpreter
must be started through its launcher.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from typing import IO, Any, Literal, NamedTuple, TypedDict, cast

from ..errors import InputError, Parameter
from ..pipeline.worker_protocol import (
    ErrorMessage,
    ResultMessage,
    build_worker_arguments,
    decode_error,
    decode_message,
    encode_request,
)
from .job import CONCURRENT_JOBS_PER_PROCESS, Job, JobDict, run_job
from .worker_count import count_cores, select_worker_count

#: The module that serves the requests of a batch, and those of the panel's Batch section.
WORKER_MODULE = f"{__package__}.worker"
SCHEDULER_TIMEOUT_S = 10
#: On Windows, Ctrl+C does not interrupt a wait that has no timeout.
REPLY_POLL_INTERVAL_S = 0.5
MAX_STDERR_TAIL_LENGTH = 300

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "VTK_SMP_MAX_THREADS",
)


class CaseRequest(TypedDict):
    """Asks a worker to call ``run_job``, and to return its result."""

    task: Literal["case"]
    job: JobDict


class JobOutcome(NamedTuple):
    """How a job ended. ``error_message`` is None if it succeeded."""

    job: Job
    error_message: str | None
    has_crashed: bool = False


#: Runs jobs, and yields their outcomes as they finish. Closing the generator cancels the rest.
type JobExecutor = Callable[[list[Job]], Generator[JobOutcome, None, None]]


@dataclass(frozen=True, kw_only=True)
class ExecutorOptions:
    """Where a batch's jobs run.

    Attributes
    ----------
    worker_count
        The number of worker processes, or 0 to run the jobs in this process. None selects it by
        ``select_worker_count``.
    python_executable
        The interpreter of those workers.
    scheduler_address
        A Dask scheduler whose workers are used instead. They must see the same files at the same
        paths.

    Raises
    ------
    InputError
        If ``worker_count`` is negative.
    """

    worker_count: int | None = None
    python_executable: str = sys.executable
    scheduler_address: str | None = None

    def __post_init__(self) -> None:
        if self.worker_count is not None and self.worker_count < 0:
            raise InputError(
                f"The worker count {self.worker_count} is negative.",
                parameter=Parameter.WORKERS,
                remedy="Set {parameter} to 0 or more.",
            )


@contextmanager
def open_executor(options: ExecutorOptions) -> Iterator[JobExecutor]:
    """Yield the executor that ``options`` select. It retries the jobs of a worker that crashes.

    Raises
    ------
    InputError
        If a scheduler is set, but Dask is not installed or the scheduler does not respond.
    """
    if options.scheduler_address is not None:
        with _connect_to_scheduler(options.scheduler_address) as client:
            yield partial(_retry_crashed_jobs, partial(_run_on_cluster, client))
    elif options.worker_count != 0:
        yield partial(_retry_crashed_jobs, partial(_run_in_subprocesses, options))
    else:
        yield _run_in_process


def _retry_crashed_jobs(
    executor: JobExecutor, jobs: list[Job]
) -> Generator[JobOutcome, None, None]:
    """A crash ends all jobs of a worker, so each is run again alone to find the cause."""
    crashed_jobs = []
    with closing(executor(jobs)) as outcomes:
        for outcome in outcomes:
            if outcome.has_crashed:
                crashed_jobs.append(outcome.job)
            else:
                yield outcome
    for job in crashed_jobs:
        yield from executor([job])


def _create_crash_outcome(job: Job, stderr_tail: str = "") -> JobOutcome:
    message = "The worker crashed on this case, possibly out of memory. Try fewer workers."
    if stderr_tail:
        message += f" Its last output was: {stderr_tail}"
    return JobOutcome(job, message, has_crashed=True)


def _run_in_process(jobs: list[Job]) -> Generator[JobOutcome, None, None]:
    threads = ThreadPoolExecutor(CONCURRENT_JOBS_PER_PROCESS)
    try:
        job_by_future = {threads.submit(run_job, job.to_dict()): job for job in jobs}
        for future in as_completed(job_by_future):
            yield JobOutcome(job_by_future[future], future.result())
    finally:
        threads.shutdown(cancel_futures=True)


#: Each worker's replies as they arrive, followed by None when its output has closed.
type _ReplyQueue = SimpleQueue[tuple["_CaseWorker", ResultMessage | ErrorMessage | None]]


class _CaseWorker:
    """A worker process, with the jobs that it has not yet answered by request id."""

    def __init__(
        self, python_executable: str, environment: dict[str, str], replies: _ReplyQueue
    ) -> None:
        self.pending_jobs: dict[int, Job] = {}
        self._stderr_file = TemporaryFile()  # noqa: SIM115  (``stop`` closes it)
        self._process = subprocess.Popen(
            [python_executable, *build_worker_arguments(WORKER_MODULE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._stdin = cast(IO[bytes], self._process.stdin)
        Thread(target=self._forward_replies, args=(replies,), daemon=True).start()

    def submit_job(self, request_id: int, job: Job) -> None:
        """Send ``job`` to the process as the request ``request_id``."""
        self.pending_jobs[request_id] = job
        request = CaseRequest(task="case", job=job.to_dict())
        with suppress(OSError):  # if the process has exited, the reply queue reports it
            self._stdin.write(encode_request(request_id, request))
            self._stdin.flush()

    def stop(self) -> str:
        """End the process, and return the last line of its standard error."""
        with suppress(OSError):
            self._stdin.close()
        self._process.wait()
        with self._stderr_file as file:
            file.seek(0)
            stderr = file.read().decode(errors="replace")
        return stderr.strip().rpartition("\n")[2][-MAX_STDERR_TAIL_LENGTH:]

    def _forward_replies(self, replies: _ReplyQueue) -> None:
        try:
            with cast(IO[bytes], self._process.stdout) as stdout:
                for message in filter(None, map(decode_message, stdout)):
                    if message["type"] == "result" or message["type"] == "error":
                        replies.put((self, message))
        finally:
            replies.put((self, None))


def _run_in_subprocesses(
    options: ExecutorOptions, jobs: list[Job]
) -> Generator[JobOutcome, None, None]:
    if not jobs:
        return
    queued_jobs = deque(enumerate(jobs))
    device = jobs[0].inference_options.device
    worker_count = min(options.worker_count or select_worker_count(device), len(jobs))
    # Several workers already overlap their steps, so a second job would only double the memory.
    max_pending_count = CONCURRENT_JOBS_PER_PROCESS if worker_count == 1 else 1
    environment = _build_worker_environment(worker_count)
    workers: list[_CaseWorker] = []
    replies: _ReplyQueue = SimpleQueue()

    def submit_queued_jobs() -> None:
        while queued_jobs and len(workers) < worker_count:
            workers.append(_CaseWorker(options.python_executable, environment, replies))
        for worker in workers:
            while queued_jobs and len(worker.pending_jobs) < max_pending_count:
                worker.submit_job(*queued_jobs.popleft())

    try:
        while queued_jobs or any(worker.pending_jobs for worker in workers):
            submit_queued_jobs()
            try:
                worker, reply = replies.get(timeout=REPLY_POLL_INTERVAL_S)
            except Empty:
                continue
            if reply is None:
                workers.remove(worker)
                stderr_tail = worker.stop()
                for job in worker.pending_jobs.values():
                    yield _create_crash_outcome(job, stderr_tail)
            else:
                message = reply["result"] if reply["type"] == "result" else str(decode_error(reply))
                job = worker.pending_jobs.pop(reply["request_id"])
                submit_queued_jobs()  # no worker idles while the caller handles the outcome
                yield JobOutcome(job, message)
    finally:
        for worker in workers:
            worker.stop()


def _build_worker_environment(worker_count: int) -> dict[str, str]:
    """Divide the available cores among the workers, unless the user has set a thread count."""
    environment = dict(os.environ)
    # With an arena for each thread, glibc retains more freed memory after every case.
    environment.setdefault("MALLOC_ARENA_MAX", "1")
    if worker_count > 1:
        thread_count = environment.get("OMP_NUM_THREADS") or max(count_cores() // worker_count, 1)
        for name in _THREAD_COUNT_VARIABLES:
            environment.setdefault(name, str(thread_count))
    return environment


def _connect_to_scheduler(address: str) -> Any:
    """Return a ``distributed.Client``."""
    try:
        from distributed import Client  # an optional dependency
    except ModuleNotFoundError as error:
        raise InputError(
            'A scheduler needs Dask. Install it with: pip install "upper-airway-seg[cluster]"'
        ) from error
    try:
        return Client(address, timeout=SCHEDULER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address}.",
            parameter=Parameter.SCHEDULER,
            remedy="Start one, or correct {parameter}.",
        ) from error


def _run_on_cluster(client: Any, jobs: list[Job]) -> Generator[JobOutcome, None, None]:
    """Dask reassigns a crashed worker's jobs, and raises ``KilledWorker`` after several crashes."""
    import distributed

    job_by_future = {client.submit(run_job, job.to_dict(), pure=False): job for job in jobs}
    for future in distributed.as_completed(job_by_future, loop=client.loop):
        job = job_by_future.pop(future)
        if future.cancelled():
            raise OSError("The connection to the Dask scheduler was lost. Run the batch again.")
        try:
            outcome = JobOutcome(job, future.result())
        except distributed.KilledWorker:
            outcome = _create_crash_outcome(job)
        except Exception as error:  # for example, the worker lacks this package
            outcome = JobOutcome(job, f"The worker could not run the case: {error!r}")
        future.release()
        yield outcome
