"""The words for findings about images and their manifest."""

from dptrain.config.typed_settings import as_typed
from dptrain.findings import about_images
from dptrain.findings.about_images import PATIENT_ID
from dptrain.findings.registry import words
from dptrain.user_text import quoted

_OTHER_IDS = (
    "Set dataset.user to a column of a manifest, to folder or prefix, or to row if each image is a different "
    "person."
)


@words.register
def _many_unread_formats(found: about_images.ManyUnreadFormats) -> str:
    return (
        f"{found.count:,} images, such as {found.example}, are in a format that is not read.\n"
        "Convert them to PNG, JPEG or TIFF, or move them away."
    )


@words.register
def _manifest_found(found: about_images.ManifestFound) -> str:
    return f"{found.path} is read as the manifest of the images"


def _missing(found: about_images.MissingFiles) -> str:
    where = f"{found.place}: there is no file {quoted(found.name)} in {found.folder}"
    return f"{where} ({found.count:,} such row(s))"


@words.register
def _missing_files(found: about_images.MissingFiles) -> str:
    return f"{_missing(found)}, so the row is left out"


@words.register
def _many_missing_files(found: about_images.ManyMissingFiles) -> str:
    return (
        f"{_missing(found.missing)}.\n"
        "Add the files, delete those rows, or set dataset.image to the column with paths from that folder."
    )


def _unlisted(found: about_images.UnlistedImages) -> str:
    return f"{found.manifest} has no row for {found.count:,} image(s), such as {quoted(found.example)}"


@words.register
def _unlisted_images(found: about_images.UnlistedImages) -> str:
    return f"{_unlisted(found)}, so they are not used"


@words.register
def _many_unlisted_images(found: about_images.ManyUnlistedImages) -> str:
    return (
        f"{_unlisted(found.unlisted)}.\nAdd their rows, or set {as_typed(found.remedy())} to leave them out."
    )


@words.register
def _repeated_manifest_rows(found: about_images.RepeatedManifestRows) -> str:
    return f"{found.place} repeats an earlier row ({found.count:,} such row(s)), and its file is used once"


def _without_patient(found: about_images.ImagesWithoutPatient) -> str:
    return f"{found.count:,} file(s) have no DICOM {PATIENT_ID}, such as {found.example}"


@words.register
def _images_without_patient(found: about_images.ImagesWithoutPatient) -> str:
    return f"{_without_patient(found)}, so they are left out"


@words.register
def _many_images_without_patient(found: about_images.ManyImagesWithoutPatient) -> str:
    return f"{_without_patient(found.lacking)}.\n{_OTHER_IDS}"


@words.register
def _one_patient_for_all(found: about_images.OnePatientForAll) -> str:
    return f"{found.source}: all the files have the {PATIENT_ID} {quoted(found.patient)}.\n{_OTHER_IDS}"


@words.register
def _patients_unused(found: about_images.PatientsUnused) -> str:
    return (
        f"{found.source} has DICOM files, and a patient with several is less protected than epsilon says.\n"
        f"Set {as_typed(found.remedy())} to protect each with all their files, or dataset.user=row if each "
        "image is a different person."
    )


def _declare(found: about_images.UnknownWindow | about_images.UndecidedWindow) -> str:
    return (
        f"Give the values for black and white, as in {as_typed(found.remedy())}, or set dataset.window=each "
        "for each scan's own range."
    )


@words.register
def _unknown_window(found: about_images.UnknownWindow) -> str:
    cause = "this run sets no budget aside to estimate one"
    if found.tried:
        cause = "the noise of dataset.statistics_share leaves it unknown for these units"
    return f"scans such as {found.example} need a window, and {cause}.\n{_declare(found)}"


@words.register
def _undecided_window(found: about_images.UndecidedWindow) -> str:
    return (
        f"a few images, such as {found.example}, have more than 8 bits, and one unit would decide whether "
        f"they get one window.\n{_declare(found)}"
    )


@words.register
def _idle_window(_: about_images.IdleWindow) -> str:
    return "dataset.window acts on scans of more than 8 bits, and the training images have none"


@words.register
def _scans_without_window(found: about_images.ScansWithoutWindow) -> str:
    return (
        f"{found.count:,} scan(s), such as {found.example}, have no window, so each is shown from its own "
        "lowest to its highest value; dataset.window sets one"
    )


def _span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.6g} to {ends[1]:.6g}"


@words.register
def _scans_outside_window(found: about_images.ScansOutsideWindow) -> str:
    text = (
        f"{found.example} has values from {_span(found.values)}, and its picture is lost in the window from "
        f"{_span(found.window)}"
    )
    return text if found.count == 1 else f"{text} ({found.count:,} such scans)"


@words.register
def _many_scans_outside_window(found: about_images.ManyScansOutsideWindow) -> str:
    return (
        f"{words(found.outside)}.\n"
        "Set dataset.window to values that suit all, or dataset.window=each for each scan's own range."
    )


@words.register
def _file_not_found(found: about_images.FileNotFound) -> str:
    return f"there is no file {quoted(found.name)} in {found.folder}"


@words.register
def _image_not_read(found: about_images.ImageNotRead) -> str:
    return " ".join(found.cause.splitlines())
