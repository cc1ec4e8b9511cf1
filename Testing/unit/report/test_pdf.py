import re

import pypdfium2
import pytest

from support.phantoms import make_block_phantom, make_segmentation
from support.reports import MARKUP_TEXT, ParsedPage, find_structure_pixels, make_tube_result
from UpperAirwaySegLib import measure
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.report.pdf import convert_to_pdf

#: Cyrillic, Greek and Typst's markup. Typst's own fonts have these characters.
TITLE = '\u0418\u0432\u0430\u043d \u03a9 #read("x") *a* <svg> $b$ \\ // @c ' + "X" * 150


def remove_spaces(text):
    """Remove hyphens too, since PDFium replaces one at the end of a line."""
    return re.sub(r"[-\s\x02\u200b\ufffe]", "", text)


def read_pdf_text(pdf):
    pages = pypdfium2.PdfDocument(pdf)
    return remove_spaces("".join(page.get_textpage().get_text_bounded() for page in pages))


def find_missing_texts(directory):
    """Return the texts of the body of ``report.html`` that are not on a page of ``report.pdf``."""
    pdf_text = read_pdf_text(directory / "report.pdf")
    texts = ParsedPage.from_file(directory / "report.html").texts[1:]
    return [text for text in texts if remove_spaces(text) not in pdf_text]


@pytest.fixture(scope="module")
def result():
    scan, labels = make_block_phantom()
    return measure(scan, make_segmentation(labels))


def test_the_pdf_has_all_text_and_images_of_the_page_and_no_date(result, tmp_path):
    result.save(tmp_path, title=TITLE, pdf=True)
    assert find_missing_texts(tmp_path) == []
    document = pypdfium2.PdfDocument(tmp_path / "report.pdf")
    metadata = document.get_metadata_dict(skip_empty=True)
    assert metadata.keys() == {"Title", "Creator"}
    assert metadata["Title"].endswith(TITLE)
    assert len(find_structure_pixels(document[0].render().to_pil(), "retroglossal_airway")) > 100


def test_the_pdf_of_a_series_has_all_text_of_the_page(tmp_path):
    is_closed = [False, True] * 30
    ranges = {f"range {index}": str(index) for index in range(25)}  # a table longer than a page
    make_tube_result(Mode.SAGITTAL_CINE, is_closed, ranges=ranges).save(tmp_path, pdf=True)
    assert find_missing_texts(tmp_path) == []


def test_any_text_can_be_typeset():
    text = f"{MARKUP_TEXT}\x01\udc80".replace("&", "&amp;").replace("<", "&lt;")
    figure = f'<svg aria-label="a" width="9" height="9"><text>{text}</text></svg>'
    pdf = convert_to_pdf(f"<title>{text}</title><body><p>{text}</p>{figure}</body>")
    assert "</title><script>alert(" in read_pdf_text(pdf)


def test_a_users_own_pdf_is_neither_replaced_nor_removed(result, tmp_path):
    (tmp_path / "report.pdf").write_text("user content")
    result.save(tmp_path)
    with pytest.raises(OutputConflictError):
        result.save(tmp_path, pdf=True)
    assert (tmp_path / "report.pdf").read_text() == "user content"
