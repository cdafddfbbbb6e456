"""Findings about images and their manifest."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.config.typed_settings import Setting
from dptrain.findings import Fault, Objection, Remark

PATIENT_ID = "PatientID"  # the value of dataset.user that takes the people from this tag of DICOM files


@dataclass(frozen=True)
class ManyUnreadFormats(Objection):
    """So many of the pictures in class folders are in a format such as HEIC that the loss matters."""

    fault = Fault.LOSS
    example: Path
    count: int


# Manifests


@dataclass(frozen=True)
class ManifestFound(Remark):
    """A table in the folder of images that is read, although no setting names it."""

    path: Path


@dataclass(frozen=True)
class MissingFiles(Remark):
    """Rows of a manifest that are left out, because there is no such file."""

    place: str
    name: str
    folder: Path
    count: int


@dataclass(frozen=True)
class ManyMissingFiles(Objection):
    """So many files are missing that the loss matters."""

    fault = Fault.LOSS
    missing: MissingFiles


@dataclass(frozen=True)
class UnlistedImages(Remark):
    """Images that are left out, because the manifest has no row for them."""

    manifest: Path
    count: int
    example: str


@dataclass(frozen=True)
class ManyUnlistedImages(Objection):
    """So many of a folder's images are not in its manifest that the loss matters."""

    fault = Fault.LOSS
    unlisted: UnlistedImages

    def remedy(self) -> Setting:
        """To leave them out."""
        return Setting("dataset.skip_unlabelled", True)


@dataclass(frozen=True)
class RepeatedManifestRows(Remark):
    """Rows that give the file, the label and the person of an earlier row."""

    place: str
    count: int


# Patients


@dataclass(frozen=True)
class ImagesWithoutPatient(Remark):
    """Files that are left out, because they are not DICOM, or their PatientID is empty or a placeholder."""

    example: Path
    count: int


@dataclass(frozen=True)
class ManyImagesWithoutPatient(Objection):
    """So many files have no PatientID that the loss matters."""

    fault = Fault.LOSS
    lacking: ImagesWithoutPatient


@dataclass(frozen=True)
class OnePatientForAll(Objection):
    """All the files have one PatientID, as some anonymisers leave them."""

    fault = Fault.LOSS
    source: Path
    patient: str


@dataclass(frozen=True)
class PatientsUnused(Objection):
    """DICOM files name their patients, and dataset.user does not say who the people are."""

    fault = Fault.PEOPLE
    source: Path

    def remedy(self) -> Setting:
        """To protect those patients."""
        return Setting("dataset.user", PATIENT_ID)


# Windows


@dataclass(frozen=True)
class UnknownWindow(Objection):
    """Scans need a window, and none can be estimated."""

    fault = Fault.LOSS
    example: Path
    suggested: tuple[float, float]
    tried: bool  # if so, the noise is too much; otherwise the run has no budget for estimates

    def remedy(self) -> Setting:
        """Round numbers around the scans' values."""
        return _window_setting(self.suggested)


@dataclass(frozen=True)
class UndecidedWindow(Objection):
    """With one unit more or less, the run would estimate a window or would not."""

    fault = Fault.LEAK
    example: Path
    suggested: tuple[float, float]

    def remedy(self) -> Setting:
        """Round numbers around the scans' values."""
        return _window_setting(self.suggested)


@dataclass(frozen=True)
class IdleWindow(Remark):
    """dataset.window is set, and no training image has more than 8 bits."""


@dataclass(frozen=True)
class ScansWithoutWindow(Remark):
    """Scans that are each stretched over their own range, since the run has no window."""

    example: Path
    count: int


@dataclass(frozen=True)
class ScansOutsideWindow(Remark):
    """Scans whose values the window does not suit."""

    example: Path
    values: tuple[float, float]  # the example's lowest and highest
    window: tuple[float, float]
    count: int


@dataclass(frozen=True)
class ManyScansOutsideWindow(Objection):
    """The window would lose a material part of the scans."""

    fault = Fault.LOSS
    outside: ScansOutsideWindow


def _window_setting(window: tuple[float, float]) -> Setting:
    return Setting("dataset.window", [int(end) if end.is_integer() else end for end in window])


# Why a row gets no score


@dataclass(frozen=True)
class FileNotFound(Remark):
    """A manifest names a file that is not there."""

    name: str
    folder: Path


@dataclass(frozen=True)
class ImageNotRead(Remark):
    """A file could not be decoded, or is past a limit."""

    cause: str  # the message of the error that would stop a training run
