import numpy as np

from tools.simulation_scoring import score_closures


def test_closure_scores_count_frames_and_a_wrong_site():
    # The columns are frames: closed at the first site twice, a slit, and open twice.
    is_closed = np.array([[1, 1, 0, 0, 0], [0, 0, 0, 0, 0]], bool)
    is_not_open = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
    is_read_closed = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 1, 0]], bool)
    scores = score_closures(is_read_closed, is_closed, is_not_open, np.zeros(5, bool))
    assert scores["Closed frames found"] == [True, True]
    assert scores["Closures at the right site"] == [True, False]
    assert scores["Slits read as closed"] == [False]
    assert scores["Open frames read as closed"] == [True, False]
