"""Segmenting and measuring whole cohorts.

>>> from UpperAirwaySegLib.batch import run_batch
>>> run_batch("scans", "results", series="t1*ax").rows  # doctest: +SKIP
"""

import sys
from collections.abc import Mapping
from pathlib import Path

from ..core.enums import Mode, parse_choice
from ..core.frame_sets import FrameSet
from ..core.levels import Levels
from ..core.options import ExportOptions, InferenceOptions, MeasurementOptions
from ..core.types import ProgressCallback, ignore_progress
from ..datasets.case import CaseSettings, resolve_label_map
from ..datasets.case_discovery import SeriesPatterns
from ..errors import Parameter
from ..io.labels import LabelMap
from .executors import ExecutorOptions
from .runner import run_cohort
from .summary import Cohort

__all__ = ["Cohort", "run_batch"]


def run_batch(
    source: str | Path,
    output: str | Path,
    levels: Levels | None = None,
    *,
    series: str | int | None = None,
    fat: str | int | None = None,
    water: str | int | None = None,
    mode: str = "auto",
    device: str = "auto",
    model: str | Path | None = None,
    fat_threshold: float | None = None,
    planes: str = "anatomical",
    frame_time_s: float | None = None,
    ranges: Mapping[str, FrameSet] | None = None,
    exclude: FrameSet = "",
    label_map: LabelMap = None,
    movie: str | None = None,
    title: str | None = None,
    dicom: bool = False,
    cfd: bool = False,
    pdf: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    python: str = sys.executable,
    parameter_names: Mapping[Parameter, str] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Cohort:
    """Process every case of ``source`` for which ``output`` holds no current result.

    The parameters that are not listed are those of ``segment`` and of its result's ``save``. The
    cells of a table override them.

    Parameters
    ----------
    source
        A directory tree of scans, a ZIP archive of DICOM, or a CSV table of cases.
    output
        The cohort's directory, which is created if needed.
    series, fat, water
        Patterns that select each patient's scan, and the Dixon images of the same study.
    label_map
        For the cases of a table that have ``labels``, which are measured instead of segmented.
    title
        The heading of each report, in which ``{case}`` stands for the case's name.
    dicom
        Also write DICOM results for the static cases that were read from DICOM.
    cfd
        Ignored for a series. A scan whose airway is closed is done, with a message.
    workers, python
        The number of worker processes, and their interpreter. With 0, this process does the work.
        The default is one for each core, within the available memory, or one for a GPU.
    scheduler
        The address of a Dask scheduler, whose workers are used instead.
    parameter_names
        The names by which the cases' messages refer to options, instead of these keywords.
    progress
        Called with the fraction of cases that have finished, and text such as ``"3 of 8: p3"``.

    Returns
    -------
    The cohort. A case that fails raises nothing, and is listed in ``Cohort.failed``.

    Raises
    ------
    InputError
        If an argument is invalid, ``source`` has no cases, or ``output`` holds other files of the
        same names or is in use by another batch.
    """
    settings = CaseSettings(
        levels=levels or Levels(),
        mode=parse_choice(Mode, mode, Parameter.MODE),
        measurement_options=MeasurementOptions.create(
            fat_threshold=fat_threshold,
            planes=planes,
            frame_time_s=frame_time_s,
            ranges=ranges,
            exclude=exclude,
        ),
        export_options=ExportOptions.create(title=title, movie=movie, cfd=cfd, pdf=pdf),
        label_map=resolve_label_map(label_map),
        export_dicom=dicom,
    )
    return run_cohort(
        Path(source),
        Path(output),
        patterns=SeriesPatterns.create(series, fat, water),
        settings=settings,
        inference_options=InferenceOptions.create(device, model),
        executor_options=ExecutorOptions(
            worker_count=workers, scheduler_address=scheduler, python_executable=python
        ),
        parameter_names=parameter_names or {},
        progress=progress,
    )
