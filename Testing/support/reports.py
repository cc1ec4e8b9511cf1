"""Inspecting HTML pages and rendered images, and small series to render."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from UpperAirwaySegLib.core.anatomy import STRUCTURES, AirwayRegion, Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import DynamicPrediction, SeriesMetadata
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.measurement.dynamic import measure_dynamic
from UpperAirwaySegLib.pipeline.results import SeriesResult

DYNAMIC_MODES = (Mode.SAGITTAL_CINE, Mode.AXIAL_CINE, Mode.DYNAMIC_3D)
#: User text that is also HTML, TeX and Typst markup, with characters that most fonts lack.
MARKUP_TEXT = '</title><script>alert("\u00e9 & \U0001f600 \u7720 $x^$")</script>'


class ParsedPage(HTMLParser):
    """The ``elements`` of a page as (tag, attributes), and its non-blank ``texts`` outside CSS."""

    def __init__(self, source):
        super().__init__()
        self.source = str(source)
        self.elements = []
        self.texts = []
        self.feed(self.source)

    @classmethod
    def from_file(cls, path):
        return cls(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style" and data.strip():
            self.texts.append(data.strip())

    def find_elements(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def get_attribute_values(self, *names):
        return [values[name] for _, values in self.elements for name in names if name in values]

    def decode_images(self):
        payloads = [element["href"].partition(",")[2] for element in self.find_elements("image")]
        return [Image.open(io.BytesIO(base64.b64decode(payload))) for payload in payloads]


def find_structure_pixels(image, name):
    """Return the (row, column) of each pixel that has the hue of the structure ``name``."""
    hue = Image.new("RGB", (1, 1), STRUCTURES[name].color_rgb).convert("HSV").getpixel((0, 0))[0]
    pixels = np.asarray(image.convert("RGB").convert("HSV")).astype(int)
    return np.argwhere((np.abs(pixels[..., 0] - hue) < 3) & (pixels[..., 1] > 60))


def reverse_key_order(value):
    """Return a copy of JSON data in which the keys of every dict are in reverse order."""
    if isinstance(value, dict):
        return {key: reverse_key_order(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return [reverse_key_order(item) for item in value]
    return value


def make_tube_result(mode, is_closed, times_s=None, *, is_erased=False, **options):
    """Measure a 10 x 10 mm tube whose retropalatal region is closed in the ``is_closed`` frames.

    ``is_erased`` removes all labels, and ``options`` are those of ``MeasurementOptions.create``.
    """
    lumen = np.zeros((len(is_closed), 80, 30, 30), bool)
    lumen[:, 5:75, 10:20, 10:20] = True
    lumen[np.array(is_closed, bool), 50:56] = False
    metadata = SeriesMetadata()
    if mode == Mode.SAGITTAL_CINE:
        lumen = lumen[..., 15:16]
    elif mode == Mode.AXIAL_CINE:
        lumen = lumen[:, 52:53]
        metadata = SeriesMetadata(slice_regions=(AirwayRegion.RETROPALATAL,))
    series = Series(100 * ~lumen, np.eye(4), times_s)
    masks = [None if is_erased else Mask.from_array(frame) for frame in lumen]
    heights_mm = {
        Boundary.SUPERIOR: 75,
        Boundary.HARD_PALATE: 68,
        Boundary.PALATE_TIP: 40,
        Boundary.EPIGLOTTIS_BASE: 15,
        Boundary.INFERIOR: 4,
    }
    prediction = DynamicPrediction(
        mode=mode,
        grid=series.grid,
        masks=masks,
        trimmed=[None] * len(masks),
        proposed_ras={name: np.array([15.0, 15, height]) for name, height in heights_mm.items()},
        metadata=metadata,
    )
    measurements = measure_dynamic(series, prediction, MeasurementOptions.create(**options))
    return SeriesResult(series=series, masks=masks, measurements=measurements)
