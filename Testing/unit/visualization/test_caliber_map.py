import numpy as np
from PIL import ImageColor

from UpperAirwaySegLib.visualization.caliber_map import CLASS_COLORS, ClassifiedMap


def test_a_closure_of_one_frame_stays_visible_at_its_time_and_position():
    calibers = np.full((1000, 4), 20.0)
    calibers[703, 1] = 0
    entry = {"positions_mm": [0, 2, 4, 6], "calibers": calibers.tolist()}
    classified = ClassifiedMap.from_measurements({"mode": "sagittal-cine", "caliber_map": entry})
    pixels = np.array(classified.render_image(np.arange(1001), (10, 8)))
    is_closed = (pixels == ImageColor.getrgb(CLASS_COLORS[0])).all(axis=2)
    assert np.argwhere(is_closed).tolist() == [[2, 7], [3, 7]]
    assert (pixels[~is_closed] == ImageColor.getrgb(CLASS_COLORS[-1])).all()
