"""The consistency of sources.csv with the outline files."""

from tools import sources
from tools.sources import OutlineSet, SourceSplit, find_outlined_sources, read_sources


def test_no_subject_is_in_two_of_the_training_validation_and_test_sets():
    splits = (SourceSplit.TRAIN, SourceSplit.VALIDATION, SourceSplit.TEST)
    subject_sets = [{source.subject for source in read_sources(split)} for split in splits]
    assert all(subject_sets)
    assert sum(map(len, subject_sets)) == len(set().union(*subject_sets))


def test_outlines_of_an_unlisted_scan_are_ignored(tmp_path, monkeypatch):
    listed = read_sources(SourceSplit.TRAIN)[0]
    (tmp_path / "train").mkdir()
    for name in (listed.name, "unlisted-t1"):
        (tmp_path / "train" / f"{name}.json").touch()
    monkeypatch.setattr(sources, "OUTLINES_DIRECTORY", tmp_path)
    assert find_outlined_sources(SourceSplit.TRAIN, OutlineSet.TRAIN) == [listed]
