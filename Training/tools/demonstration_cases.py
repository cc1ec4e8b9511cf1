"""Our labelled scans in the form that a user would have: divided labels on each scan's grid."""

import json
from enum import StrEnum
from itertools import product
from pathlib import Path

import numpy as np

from UpperAirwaySegLib.core.anatomy import DIVISIONS, Landmark
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import Levels, propose_level_points
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.export.label_files import write_label_nifti
from UpperAirwaySegLib.io.atomic import stage_output, write_atomically
from UpperAirwaySegLib.io.label_resampling import resample_labels
from UpperAirwaySegLib.io.labels import STANDARD_LABEL_MAP, read_labels
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.io.writers import write_csv, write_scan

from .landmarks import read_training_landmarks
from .sources import Source, create_named_rng
from .static_assembly import METAL_ARTIFACT_SCANS

#: The fraction of the selected IXI scans that are test cases in ``CaseSet.TRAIN_TEST``.
TEST_FRACTION = 0.3
#: The fraction of them that represents IXI in ``CaseSet.MULTI_SOURCE``.
IXI_SOURCE_FRACTION = 0.4
#: To shorten the steps, scans are cropped to these offsets from the hard palate along R, A and S.
CROP_LIMITS_MM = ((-60, 60), (-66, 86), (-130, 60))
#: The crop is shifted randomly by up to this much, like a manually positioned field of view.
CROP_JITTER_MM = 8


class CaseSet(StrEnum):
    """A table of cases. The value is its file name without suffix."""

    #: The IXI scans, some of them in the ``test`` split.
    TRAIN_TEST = "split"
    #: The same scans, without a split.
    CROSS_VALIDATION = "folds"
    #: Some of the IXI scans, and all scans from other sources.
    MULTI_SOURCE = "sources"


class DemonstrationCases:
    """Writes each case's files when they are first needed, and reuses existing ones.

    Parameters
    ----------
    scans_directory
        The directory of the public scans.
    output_directory
        Where the files are written.
    ixi_count
        The number of IXI training scans to select.

    Attributes
    ----------
    ixi_sources
        The selected IXI scans, in a fixed random order. None has a metal artefact.
    """

    def __init__(self, scans_directory: Path, output_directory: Path, ixi_count: int) -> None:
        self.scans_directory = scans_directory.absolute()
        self._output_directory = output_directory.absolute()
        self._landmarks = read_training_landmarks()
        candidates = [
            source
            for source in sorted(self._landmarks, key=lambda source: source.name)
            if source.is_ixi and source.name not in METAL_ARTIFACT_SCANS
        ]
        indices = np.random.default_rng(0).permutation(len(candidates))[:ixi_count]
        self.ixi_sources = [candidates[index] for index in indices]

    def write_labels(self, source: Source) -> Path:
        """Write the divided labels and the landmarks of ``source``, and return the labels' path."""
        label_path = self._output_directory / f"{source.name}.nii.gz"
        if label_path.exists():
            return label_path
        landmarks_ras = self._landmarks[source]
        grid = read_volume(source.get_scan_path(self.scans_directory)).grid
        divisions_ras = {boundary: landmarks_ras[Landmark(boundary)] for boundary in DIVISIONS}
        segmentation = read_labels(source.label_path, STANDARD_LABEL_MAP)
        segmentation, _ = resample_labels(segmentation, grid, is_cropped=True)
        prediction = StaticPrediction.from_segmentation(segmentation, divisions_ras)
        segmentation = prediction.apply_levels(Levels()).segmentation
        landmarks_name = f"{source.name}.json"
        text = json.dumps({landmark: point.tolist() for landmark, point in landmarks_ras.items()})
        with stage_output(self._output_directory, [landmarks_name, label_path.name]) as staging:
            (staging / landmarks_name).write_text(text, encoding="utf-8")
            write_label_nifti(staging / label_path.name, segmentation.to_labels(), grid)
        return label_path

    def write_table(self, case_set: CaseSet) -> Path:
        """Write the table of ``case_set`` and the files of its cases, and return its path."""
        sources, test_sources = self.ixi_sources, []
        if case_set == CaseSet.TRAIN_TEST:
            test_sources = sources[: round(TEST_FRACTION * len(sources))]
        elif case_set == CaseSet.MULTI_SOURCE:
            other_sources = [source for source in self._landmarks if not source.is_ixi]
            sources = sources[: round(IXI_SOURCE_FRACTION * len(sources))] + other_sources
        rows = [self._create_row(source, is_test=source in test_sources) for source in sources]
        table_path = self._output_directory / f"{case_set}.csv"
        with write_atomically(table_path) as staging_path:
            write_csv(staging_path, [rows[0].keys(), *(row.values() for row in rows)])
        return table_path

    def _create_row(self, source: Source, *, is_test: bool) -> dict[str, object]:
        scan_path, label_path = self._write_cropped_case(source)
        levels_ras = propose_level_points(self._landmarks[source])
        prefix = source.name[:3].upper()
        return {
            "case": source.name,
            "scan": scan_path,
            "labels": label_path,
            "landmarks": f"{source.name}.json",
            "subject": source.subject,
            "study": prefix if prefix in ("IXI", "SCT") else "others",
            **{level: round(point_ras[2], 1) for level, point_ras in levels_ras.items()},
            "split": "test" if is_test else "",
        }

    def _write_cropped_case(self, source: Source) -> tuple[Path, Path]:
        """Write the cropped scan and labels of ``source``, and return their paths."""
        scan_path = self._output_directory / f"{source.name}.scan.nii.gz"
        label_path = self._output_directory / f"{source.name}.labels.nii.gz"
        if not label_path.exists():
            scan = read_volume(source.get_scan_path(self.scans_directory))
            labels = read_volume(self.write_labels(source))
            jitter_mm = create_named_rng(source.name).uniform(-1, 1, 3) * CROP_JITTER_MM
            origin_ras = self._landmarks[source][Landmark.HARD_PALATE] + jitter_mm
            box = scan.grid.get_covering_box(origin_ras + list(product(*CROP_LIMITS_MM)))
            grid = scan.grid.crop(box)
            write_scan(Scan(scan.voxels[box], grid.ijk_to_ras), scan_path)
            write_label_nifti(label_path, labels.voxels[box], grid)
        return scan_path, label_path
