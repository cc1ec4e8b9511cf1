"""Wrapping the report in a DICOM Encapsulated PDF."""

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from .attributes import create_instance_arguments

PDF_SERIES_NUMBER = 903
DOCUMENT_TITLE = "Upper airway MRI report"


def build_encapsulated_pdf(pdf: bytes, seg: Dataset, *, has_title: bool) -> Dataset:
    """Build an Encapsulated PDF without patient attributes.

    Parameters
    ----------
    pdf
        The report.
    seg
        The Segmentation that it describes, in whose study it is.
    has_title
        Whether the report has the user's title, which may identify the patient. The dataset then
        declares a burned-in annotation, so that a de-identification tool does not pass it.
    """
    dataset = hd.SOPClass(
        study_instance_uid=seg.StudyInstanceUID,
        sop_class_uid=EncapsulatedPDFStorage,
        modality="DOC",
        transfer_syntax_uid=ExplicitVRLittleEndian,
        **create_instance_arguments(PDF_SERIES_NUMBER, DOCUMENT_TITLE),
    )
    reference = Dataset()
    reference.ReferencedSOPClassUID = seg.SOPClassUID
    reference.ReferencedSOPInstanceUID = seg.SOPInstanceUID
    dataset.SourceInstanceSequence = [reference]
    dataset.ConversionType = "WSD"  # workstation
    dataset.AcquisitionDateTime = None
    dataset.BurnedInAnnotation = "YES" if has_title else "NO"
    dataset.DocumentTitle = DOCUMENT_TITLE
    dataset.ConceptNameCodeSequence = [hd.sr.CodedConcept("18755-9", "LN", "MR Report")]
    dataset.VerificationFlag = "UNVERIFIED"
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocumentLength = len(pdf)
    dataset.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)  # DICOM values have even lengths
    return dataset
