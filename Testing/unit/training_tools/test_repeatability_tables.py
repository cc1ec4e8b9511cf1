import csv

from tools.repeatability_tables import write_limits
from tools.repeatability_trials import Trial


def make_trial(kind, value, rare_quality="suspect"):
    return Trial(
        scan_name="scan",
        kind=kind,
        description="",
        values={"common": value, "breathing": value, "rare": value},
        qualities={"common": "valid", "breathing": "valid", "rare": rare_quality},
        whole_structures=[],
    )


def test_a_limit_covers_the_copies_and_the_rescan_or_is_empty(tmp_path):
    intact = make_trial("intact", 100.0, "valid")
    copies = [make_trial("noise", 100 + index / 10) for index in range(101)]
    trials = [intact, make_trial("tilt", 500.0), make_trial("crop", 109.5, "valid"), *copies]
    rescan = make_trial("intact", 100.0)
    rescan.values["breathing"] = 80.0

    write_limits(tmp_path / "limits.csv", [trials], (rescan, intact))
    with (tmp_path / "limits.csv").open() as file:
        limits = {row["measure"]: row["limit_percent"] for row in csv.DictReader(file)}
    assert limits == {"common": "9.5", "breathing": "25.0", "rare": ""}
