"""Whose each image is: by a column of the manifest, by DICOM's PatientID, or by the file's path."""

import re
from collections import defaultdict

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data.images.decoding_images import is_dicom
from dptrain.data.images.image_people import person_pattern, person_setting
from dptrain.data.images.listings import Listing, dicom_header
from dptrain.data.images.manifests import user_column
from dptrain.data.people import canonical_id, person_numbers
from dptrain.data.records import screening
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_images import (
    PATIENT_ID,
    ImagesWithoutPatient,
    ManyImagesWithoutPatient,
    OnePatientForAll,
    PatientsUnused,
)
from dptrain.findings.about_rows import RepeatedFileNames, RepeatedIds
from dptrain.formats.grid import missing_column_message, name_key
from dptrain.tables.material_loss import is_material

# What anonymisers leave in place of an id, without case or punctuation.
_NO_ID = re.compile(r"anon(ym(ous|i[sz]ed)?)?|unknown|none|null|na|removed|deidentified|\W*")


def ids_of(listing: Listing, setting: str) -> list[str]:
    """Each file's id, as dataset.user (`setting`) finds it. A DICOM file without one gets an empty text."""
    column = user_column(listing.manifest, setting)
    if listing.manifest is not None and column is not None:
        return [listing.manifest.columns[column].text(row) for row in range(len(listing.names))]
    if _names_the_tag(setting):
        return _patients(listing)
    pattern = _pattern(listing, setting)
    people = []
    for row, path in enumerate(listing.inner_paths()):
        match = pattern.search(path)
        if not match or not match[1]:
            raise DptrainError(f"{listing.where(row)}: dataset.user={setting} finds no person in this path")
        people.append(match[1])
    return people


def with_ids(listing: Listing, setting: str) -> tuple[Listing, list[str], list[Finding]]:
    """The files that have an id, their ids, and what is to be said of any others."""
    ids = ids_of(listing, setting)
    lacking = np.array([not person for person in ids])
    findings: list[Finding] = []
    if lacking.any():
        remark = ImagesWithoutPatient(listing.paths()[int(lacking.argmax())], int(lacking.sum()))
        findings.append(remark)
        owners = person_numbers([person or f"\0{row}" for row, person in enumerate(ids)])
        if is_material(lacking, owners):
            findings.append(ManyImagesWithoutPatient(remark))
    ids = [person for person in ids if person]
    if _names_the_tag(setting) and len(set(ids)) == 1 < len(ids):
        findings.append(OnePatientForAll(listing.source, ids[0]))
    return listing.only(~lacking), ids, findings


def ask_about_people(listing: Listing, dataset: DatasetConfig) -> list[Finding]:
    """Without dataset.user: an objection if anything shows people who have several images."""
    objections = _people_in_manifest(listing, dataset)
    if setting := _people_in_paths(listing):
        objections.append(RepeatedFileNames(listing.root, setting))
    patients = [patient for patient in _patients(listing) if patient]
    # A set of DICOM files goes by its patients unless told otherwise, so that no one file decides the unit.
    if len(set(patients)) < len(patients) or _is_mostly_dicom(listing):
        objections.append(PatientsUnused(listing.source))
    return objections[:1]


def goes_by_patients(listing: Listing, dataset: DatasetConfig) -> bool:
    """Whether the files are DICOM, and nothing shows that one person has several of their patients' ids.

    Anonymisers often give each study or each file a new id. The user is then asked. So they are if a manifest
    has the ids, since files of other formats would not lack them, and one file could tip the majority.
    """
    if user_column(listing.manifest, PATIENT_ID) is not None or not _is_mostly_dicom(listing):
        return False
    others = [each.setting for each in _people_in_manifest(listing, dataset) if isinstance(each, RepeatedIds)]
    if setting := _people_in_paths(listing):
        others.append(setting)
    if not others:
        return True
    patients = ids_of(listing, PATIENT_ID)
    return not any(_joins(_found_ids(listing, other), patients) for other in others)


def _found_ids(listing: Listing, setting: str) -> list[str]:
    """As `ids_of`, with an empty text for a path that shows no id."""
    if user_column(listing.manifest, setting) is not None:
        return ids_of(listing, setting)
    matches = map(person_pattern(setting).search, listing.inner_paths())
    return [match[1] if match else "" for match in matches]


def _joins(people: list[str], patients: list[str]) -> bool:
    """Whether one of the `people` has several of the `patients`' ids."""
    patients_of = defaultdict(set)
    for person, patient in zip(people, patients, strict=True):
        if person and patient:
            patients_of[person].add(canonical_id(patient))
    return any(len(ids) > 1 for ids in patients_of.values())


def _names_the_tag(setting: str) -> bool:
    return name_key(setting) == name_key(PATIENT_ID)


def _is_mostly_dicom(listing: Listing) -> bool:
    return 2 * sum(map(is_dicom, listing.paths())) > len(listing.names)


def _patients(listing: Listing) -> list[str]:
    ids = [dicom_header(path).patient if is_dicom(path) else "" for path in listing.paths()]
    return ["" if _NO_ID.fullmatch(name_key(patient)) else patient for patient in ids]


def _people_in_manifest(listing: Listing, dataset: DatasetConfig) -> list[Finding]:
    if listing.manifest is None or listing.file_column is None:
        return []
    return screening.ask_about_people(
        listing.manifest, [listing.file_column, *listing.label_columns], dataset
    )


def _people_in_paths(listing: Listing) -> str | None:
    classes = (label.replace("/", " ") for label in listing.classes())
    return person_setting(
        [f"{label}/{path}" for label, path in zip(classes, listing.inner_paths(), strict=True)]
    )


def _pattern(listing: Listing, setting: str) -> re.Pattern[str]:
    try:
        pattern = person_pattern(setting)
    except re.error:
        pattern = None
    if pattern is not None and pattern.groups == 1:
        return pattern
    if listing.manifest is not None and listing.manifest.names:
        cause = missing_column_message(listing.manifest.path, listing.manifest.names, setting)
        raise DptrainError(f"dataset.user: {cause}")
    raise DptrainError(
        f"dataset.user must be folder, prefix, {PATIENT_ID}, row, or a regular expression with one group"
    )
