import numpy as np
import pytest

from support.phantoms import LABEL_VALUES, make_segmentation
from support.reports import find_structure_pixels
from UpperAirwaySegLib.visualization.surface_rendering import (
    create_render_grid,
    render_surface_views,
)


@pytest.mark.parametrize("is_closed", [False, True])
def test_the_views_are_oriented_and_distinguish_a_narrow_lumen_from_a_closure(is_closed):
    labels = np.zeros((60, 40, 40), np.uint8)
    labels[5:25, 5:15, 5:15] = LABEL_VALUES["retroglossal_airway"]
    labels[25:35, 9:11, 9:11] = LABEL_VALUES["retropalatal_airway"]
    labels[35:55, 5:35, 5:35] = LABEL_VALUES["nasopharynx"]
    if is_closed:
        labels[14:16] = 0
    segmentation = make_segmentation(labels)
    render_grid = create_render_grid([segmentation], anterior_ras=np.array([0, 1, 0]))
    left, posterior = render_surface_views(segmentation, render_grid)

    # The retroglossal airway is inferior, posterior and on the patient's left.
    row, column = find_structure_pixels(left, "retroglossal_airway").mean(axis=0)
    assert row > left.height / 2
    assert column > left.width / 2
    _, column = find_structure_pixels(posterior, "retroglossal_airway").mean(axis=0)
    assert column < posterior.width / 2
    lumen_rows = np.flatnonzero(np.asarray(left).min(axis=(1, 2)) < 200)
    assert (np.diff(lumen_rows).max() > 1) == is_closed
