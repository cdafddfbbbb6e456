"""The default of dataset.user for DICOM files. It is settled before a new run saves its settings."""

from dptrain.config.parsed import ParsedSettings
from dptrain.findings.about_images import PATIENT_ID


def with_default_unit(settings: ParsedSettings) -> ParsedSettings:
    """The settings with dataset.user=PatientID, if that is not set and the images are DICOM files.

    Privacy: no one file decides this. With the default, files without an id stop the run if they are many.
    Without it, the reader stops a run on files that are mostly DICOM.
    """
    dataset = settings.config.dataset
    if dataset.kind != "image_folder" or dataset.user is not None or dataset.path is None:
        return settings
    from dptrain.data.readers import image_folder  # here, since it loads torch

    if not image_folder.goes_by_patients(dataset):
        return settings
    return ParsedSettings.of(settings.plain | {"dataset": settings.plain["dataset"] | {"user": PATIENT_ID}})
