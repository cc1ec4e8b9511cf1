"""Long operations as generators of short steps.

The console runs the steps without interruption. The panel runs them between Qt events, and
cancels an operation by closing its generator.
"""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

#: Yields the completed fraction and a description of the step, or None while waiting for a process.
type Steps[ResultType] = Generator[tuple[float, str] | None, None, ResultType]

#: Under PythonQt other threads run only while the main one is in Python, so it blocks this long.
THREAD_POLL_TIMEOUT_S = 0.02
_THREAD_NAME_PREFIX = "UpperAirwaySeg"


def runToCompletion[ResultType](steps: Steps[ResultType]) -> ResultType:
    """Run all ``steps``, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: ResultType = stop.value
            return result


def mapInSteps[ItemType, ResultType](
    function: Callable[[ItemType], ResultType], items: Sequence[ItemType], description: str
) -> Steps[list[ResultType]]:
    """Return ``function``'s result for all ``items``, one per step, reporting ``description``."""
    results = []
    for item in items:
        results.append(function(item))
        yield len(results) / len(items), description
    return results


def runInThread[ResultType](
    function: Callable[[], ResultType], description: str
) -> Steps[ResultType]:
    """Call ``function`` in a background thread, and return its result.

    Parameters
    ----------
    function
        It must not access a node or a widget, since cancelling only discards its result.
        Whatever it logs is dropped.
    description
        The progress text.
    """
    # Slicer's log handler calls Qt, which is safe only on the main thread. The filter belongs on
    # the handlers, because a logger's filters do not apply to the records of its descendants.
    for handler in logging.getLogger().handlers:
        handler.addFilter(_isFromOtherThread)
    executor = ThreadPoolExecutor(1, _THREAD_NAME_PREFIX)
    future = executor.submit(function)
    executor.shutdown(wait=False)
    while not wait([future], THREAD_POLL_TIMEOUT_S).done:
        yield 1.0, description
    return future.result()


def _isFromOtherThread(logRecord: logging.LogRecord) -> bool:
    """Return whether ``logRecord`` comes from a thread that ``runInThread`` did not start."""
    return not (logRecord.threadName or "").startswith(_THREAD_NAME_PREFIX)
