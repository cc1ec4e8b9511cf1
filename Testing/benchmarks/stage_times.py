"""Dividing the time of one prediction among its stages."""

import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import search_path  # noqa: F401

from UpperAirwaySegLib.inference import static_predictor, volume_predictor
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.fusion import StaticProbabilities

NETWORKS = "Networks"
REMAINDER = "Other"
#: Each stage, with the owner and the name of a function that belongs to it.
STAGE_FUNCTIONS = (
    ("Bias field", BiasCorrectedImage, "__init__"),
    ("Resampling the input", BiasCorrectedImage, "resample_frames"),
    (NETWORKS, InferenceDevice, "run_network"),
    ("Head frame", static_predictor, "estimate_head_frame"),
    ("Head frame", volume_predictor, "estimate_head_frame"),
    ("Softmax and borders", static_predictor, "predict_probabilities"),
    ("Connected components", static_predictor, "remove_false_positives"),
    ("Connected components", static_predictor, "remove_nasal_islands"),
    ("Confidence", static_predictor, "estimate_confidence"),
    ("Confidence", static_predictor, "estimate_structure_confidences"),
    ("Levels", static_predictor, "propose_boundaries"),
    ("Fusion", StaticProbabilities, "compute_labels"),
)


def measure_stages_s(function, synchronize=lambda: None):
    """Call ``function``. Return its result, and the seconds in each stage without nested ones.

    ``synchronize`` waits for the device. Other threads count only while they are waited for.
    """
    durations_s = Counter()
    active_stages = [REMAINDER]
    last_s = time.perf_counter()

    def record_interval():
        nonlocal last_s
        synchronize()
        durations_s[active_stages[-1]] += time.perf_counter() - last_s
        last_s = time.perf_counter()

    @contextmanager
    def time_stage(stage):
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        record_interval()
        active_stages.append(stage)
        try:
            yield
        finally:
            record_interval()
            active_stages.pop()

    with ExitStack() as stack:
        for stage, owner, name in STAGE_FUNCTIONS:
            timed_function = time_stage(stage)(getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, timed_function))
        result = function()
    record_interval()
    return result, durations_s
