"""The default of dataset.user for DICOM files. It is settled before a new run saves its settings."""

from dptrain.config.parsed import ParsedSettings
from dptrain.config.schema import DatasetConfig
from dptrain.findings.about_images import PATIENT_ID


def with_default_unit(settings: ParsedSettings) -> ParsedSettings:
    """The settings with dataset.user=PatientID, if that is not set and the images are DICOM files.

    Privacy: no one file decides this. With the default, files without an id stop the run if they are many.
    Without it, the reader stops a run on files that are mostly DICOM.
    """
    return with_default_units([settings])[0]


def with_default_units(several: list[ParsedSettings]) -> list[ParsedSettings]:
    """`with_default_unit` of each. The files are listed once for all that have the same dataset."""
    datasets = {repr(each.config.dataset): each.config.dataset for each in several}
    by_patients = {key for key, dataset in datasets.items() if _defaults_to_patients(dataset)}
    return [_with_patients(each) if repr(each.config.dataset) in by_patients else each for each in several]


def _defaults_to_patients(dataset: DatasetConfig) -> bool:
    if dataset.kind != "image_folder" or dataset.user is not None or dataset.path is None:
        return False
    from dptrain.data.readers import image_folder  # here, since it loads torch

    return image_folder.goes_by_patients(dataset)


def _with_patients(settings: ParsedSettings) -> ParsedSettings:
    return ParsedSettings.of(settings.plain | {"dataset": settings.plain["dataset"] | {"user": PATIENT_ID}})
