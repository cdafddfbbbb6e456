"""The labels of images: their class folders, or cells of their manifest."""

from dataclasses import replace

import numpy as np

from dptrain.data.estimates.target_scales import TargetScales
from dptrain.data.images.listings import Listing
from dptrain.data.images.manifests import user_column
from dptrain.data.labels import Labels
from dptrain.data.records import label_columns, screening
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.formats.column_settings import declared_bounds
from dptrain.tables.values import Values


def with_labels(listing: Listing, request: Request, needs_person: bool) -> tuple[Listing, list[Finding]]:
    """The rows whose labels, and perhaps whose ids, the manifest gives."""
    grid = listing.manifest
    if grid is None:
        return listing, []
    if request.objective.reads_times:
        raise DptrainError("objective=survival reads its times from dataset=table, and not from a manifest")
    user = user_column(grid, request.dataset.ids) if needs_person else None
    quantities = listing.label_columns if request.objective.reads_quantities else []
    complete, findings = screening.complete_rows(grid, listing.label_columns, quantities, user, request)
    if len(complete) < len(grid):
        # A line's number may repeat, as in several sheets, so the rows that remain are found by position.
        numbered = replace(grid, lines=np.arange(len(grid)))
        kept, _ = screening.complete_rows(numbered, listing.label_columns, quantities, user, request)
        listing = listing.only(np.isin(numbered.lines, kept.lines))
    return listing, [*grid.findings, *findings]


def labels_of(listing: Listing, request: Request, declared: list[str] | None) -> tuple[Labels, list[Finding]]:
    """Each file's labels, with what was found in reading any quantities."""
    if listing.manifest is None or not listing.label_columns:
        folders, codes = np.unique(listing.classes(), return_inverse=True)
        return Labels(str(listing.root), listing.where, [(folders.tolist(), codes)], declared=declared), []
    records = Records(listing.manifest, inputs=[], labels=listing.label_columns)
    kinds = label_columns.label_kinds(records, request)
    quantities, findings = Values(listing.manifest, request.dataset, kinds=kinds).quantities(kinds)
    return replace(label_columns.labels_of(records, request, quantities), declared=declared), findings


def target_scales(listing: Listing, request: Request) -> TargetScales:
    """The dataset.bounds of each label column that holds a quantity."""
    dataset = request.dataset
    kinds = {}
    bounds = {}
    if listing.manifest is not None:
        kinds = label_columns.label_kinds(Records(listing.manifest, [], listing.label_columns), request)
        bounds = declared_bounds(listing.manifest, dataset.bounds)
    if set(bounds) - set(kinds) or (dataset.bounds and not kinds):
        raise DptrainError(
            "dataset.bounds acts only on a manifest's dataset.label, with objective=regression"
        )
    if listing.manifest is None:
        return TargetScales([])
    return label_columns.declared_target_scales(Values(listing.manifest, dataset), kinds, bounds)
