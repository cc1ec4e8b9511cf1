import json

from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.options import ExportOptions, MeasurementOptions
from UpperAirwaySegLib.datasets.case import Case, CaseSettings, ImageSource, resolve_label_map


def test_a_case_survives_a_json_round_trip():
    settings = CaseSettings(
        levels=Levels(inferior=-120),
        mode=Mode.SAGITTAL_CINE,
        measurement_options=MeasurementOptions.create(frame_time_s=1, ranges={"asleep": range(4)}),
        export_options=ExportOptions.create(title="{case}", movie="overlay"),
        label_map=resolve_label_map({1: "Soft palate"}),
        export_dicom=True,
    )
    case = Case(
        identity="1 p1",
        name="p1",
        scan=ImageSource("p1", hashed_files=("a/0f",), series_title="5:fat t1", subseries="fat"),
        settings=settings,
        labels=ImageSource("labels.nii"),
        metadata={"subject": "s1"},
        directory_name="p1",
        fingerprint={"scan": "0f"},
    )
    assert Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case
