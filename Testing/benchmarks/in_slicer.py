"""Time the panel, its reviewer and Slicer's console on the test host, without rendering."""

import argparse
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import search_path  # noqa: F401
from inputs import SAGITTAL_CINE, SCANS, add_scan_argument

from host.application import Application
from host.panel_driver import PanelDriver
from host.pythonqt import unwrap
from support.scenes import add_series
from UpperAirwaySegLib.batch import run_batch
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

#: The worker has warmed up once it uses no CPU time for this long.
WORKER_IDLE_INTERVAL_S = 0.3
#: Each level is moved by this many millimetres, and back.
LEVEL_STEPS_MM = {"hardPalate": -4, "palateTip": 3, "inferior": 20}


class TimedApplication(Application):
    """Records the longest pass of the event loop, in wall time and in this thread's CPU time."""

    longest_block_s = longest_block_cpu_s = 0.0

    @contextmanager
    def record_block(self):
        start_s, start_cpu_s = time.perf_counter(), time.thread_time()
        yield
        self.longest_block_s = max(self.longest_block_s, time.perf_counter() - start_s)
        self.longest_block_cpu_s = max(self.longest_block_cpu_s, time.thread_time() - start_cpu_s)

    def processEvents(self):
        with self.record_block():
            super().processEvents()


class PanelTimer:
    """Times actions in ``panel``, and prints a line for each."""

    def __init__(self, panel):
        self.panel = panel
        self.blocks_s = {}

    def time_action(self, description, action, *arguments):
        """Return the seconds from calling ``action`` until the panel is idle."""
        app = self.panel.app
        app.longest_block_s = app.longest_block_cpu_s = 0.0
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        with app.record_block():
            action(*arguments)
        app.wait_until(self.panel.is_idle)
        duration_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
        self.blocks_s[description] = app.longest_block_s
        print(
            f"  {description:<32}{duration_s:6.2f} ({cpu_s:.2f})"
            f"{app.longest_block_s:8.2f} ({app.longest_block_cpu_s:.2f})"
        )
        return duration_s

    def time_level_change(self, description, action, *arguments):
        """Return the seconds until the tree's numbers change, and until all is updated."""
        tree, change_times_s = unwrap(self.panel.ui.resultsTree), []

        def record_change(*_):
            change_times_s.append((time.perf_counter(), time.process_time()))

        tree.itemChanged.connect(record_change)
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        duration_s = self.time_action(description, action, *arguments)
        tree.itemChanged.disconnect(record_change)
        changed_s, changed_cpu_s = np.subtract(change_times_s[0], (start_s, start_cpu_s))
        print(f"    {'until the numbers change':<30}{changed_s:6.2f} ({changed_cpu_s:.2f})")
        return changed_s, duration_s

    def print_longest_block(self):
        slowest = max(self.blocks_s, key=self.blocks_s.get)
        print(f"  Longest block: {self.blocks_s[slowest]:.2f} s, in {slowest} (target 0.2)")

    def wait_for_warm_worker(self):
        """Return the seconds until the worker stops computing."""
        app, worker, start_s = self.panel.app, self.panel.scheduler.worker, time.perf_counter()
        app.wait_until(lambda: worker.pid)
        process, previous_times = psutil.Process(worker.pid), None
        while (cpu_times := process.cpu_times()) != previous_times:
            previous_times = cpu_times
            app.process_events(WORKER_IDLE_INTERVAL_S)
        return time.perf_counter() - start_s - WORKER_IDLE_INTERVAL_S


def benchmark_panel(timer, scan, directory):
    panel, ui = timer.panel, timer.panel.ui
    timer.time_action(
        "choosing the scan", lambda: panel.widget.panel.selectScan(addVolume(scan, "Scan"))
    )
    print(f"  {'warm-up, in the background':<32}{timer.wait_for_warm_worker():6.2f}")
    first_s = timer.time_action("first Apply", ui.applyButton.click)
    second_s = timer.time_action("second Apply", ui.applyButton.click)
    assert panel.nodes, panel.status

    level_durations_s = []
    for prefix, step_mm in LEVEL_STEPS_MM.items():
        spin_box, reset_button = (getattr(ui, prefix + name) for name in ("Height", "Reset"))
        level_durations_s += [
            timer.time_level_change(f"moving {prefix}", spin_box.stepBy, step_mm),
            timer.time_level_change(f"resetting {prefix}", reset_button.click),
        ]
    for description, button in (
        ("colouring by area", ui.areaCheckBox),
        ("showing tongue fat", ui.fatCheckBox),
        ("opening the editor", ui.editButton),
    ):
        timer.time_action(description, button.click)
    segments = panel.nodes.segmentationNode.GetSegmentation()
    timer.time_action("measuring an edit", segments.RemoveSegment, "epiglottis")
    timer.time_action("exporting", panel.widget.panel.exportResult, directory / "export")
    assert panel.status.startswith("Exported"), panel.status
    return first_s / second_s, np.max(level_durations_s, axis=0)


def benchmark_reviewer(timer, scan, directory):
    """Review two cases that have the labels which ``benchmark_panel`` exported."""
    panel, ui = timer.panel, timer.panel.batch_ui
    write_scan(scan, directory / "scan.nii")
    rows = "".join(f"{name},scan.nii,export/labels.nii.gz\n" for name in "ab")
    (directory / "cases.csv").write_text(f"case,scan,labels\n{rows}")
    run_batch(directory / "cases.csv", directory / "cohort", label_map="standard", workers=0)
    panel.app.close_scene()
    ui.batchOutputEdit.text = str(directory / "cohort")
    timer.time_action("review: listing the cases", ui.batchReviewButton.click)
    timer.time_action("review: opening a case", ui.caseNextButton.click)
    timer.time_action("review: accept, open next", ui.reviewAcceptButton.click)
    panel.nodes.segmentationNode.GetSegmentation().RemoveSegment("mandible")
    panel.wait_until_idle()
    timer.time_action("review: accept with an edit", ui.reviewAcceptButton.click)
    assert "with your edits" in ui.reviewStatusLabel.text, ui.reviewStatusLabel.text


def benchmark_scan(app, scan, *, include_reviewer):
    timer = PanelTimer(PanelDriver(app))
    with TemporaryDirectory() as directory:
        apply_ratio, (numbers_s, level_s) = benchmark_panel(timer, scan, Path(directory))
        if include_reviewer:
            benchmark_reviewer(timer, scan, Path(directory))
    widget = timer.panel.widget
    widget.cleanup()
    app.close_scene()
    volume_node, start_s = addVolume(scan, "Scan"), time.perf_counter()
    widget.logic.process(volume_node)
    print(f"  {'console, torch loaded':<32}{time.perf_counter() - start_s:6.2f}")
    app.close_scene()

    timer.print_longest_block()
    print(f"  First Apply over second: {apply_ratio:.2f} (target 1.3)")
    print(f"  Slowest move of a level: {numbers_s:.2f} s to the new numbers (target 0.3),")
    print(f"    and {level_s:.2f} s to the new segments and tongue fat")


def benchmark_series(app, series):
    timer, volume_node = PanelTimer(PanelDriver(app)), add_series(series)
    panel, ui = timer.panel, timer.panel.ui
    timer.time_action("choosing the series", panel.widget.panel.selectScan, volume_node)
    timer.wait_for_warm_worker()
    timer.time_action("first Apply", ui.applyButton.click)
    timer.time_action("second Apply", ui.applyButton.click)
    timer.time_action("moving inferior", ui.inferiorHeight.stepBy, LEVEL_STEPS_MM["inferior"])
    timer.time_action("showing another frame", panel.nodes.showFrame, 1)
    timer.print_longest_block()
    panel.widget.cleanup()
    app.close_scene()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    args = parser.parse_args()
    app = TimedApplication()
    print("Seconds until the panel is idle, and its longest block. CPU times are in brackets.")
    for index, scan_input in enumerate(SCANS):
        print(scan_input.name)
        benchmark_scan(app, scan_input.create_image(args.source_path), include_reviewer=index == 0)
    print(SAGITTAL_CINE.name)
    benchmark_series(app, SAGITTAL_CINE.create_image())


if __name__ == "__main__":
    main()
