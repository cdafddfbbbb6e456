"""The words for findings about what the noise will leave of a run."""

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.findings import about_check
from dptrain.findings.registry import words
from dptrain.reports import phrases
from dptrain.user_text import quoted


@words.register
def _uncertain_types(found: about_check.UncertainTypes) -> str:
    name, _ = found.kinds[0]
    return (
        f"{found.path}: too few units have a value in {len(found.kinds):,} column(s), such as {quoted(name)}, "
        "for their types to be found privately.\n"
        f"Add {as_typed(Setting('dataset.types', dict(found.kinds)))}, or raise privacy.epsilon."
    )


@words.register
def _sparse_numbers_as_categories(found: about_check.SparseNumbersAsCategories) -> str:
    setting = as_typed(Setting.for_column("dataset.types", found.column, "number"))
    return f"too few units show privately that {found.title} holds numbers, so they are categories; see {setting}"


@words.register
def _too_few_units_for_classes(found: about_check.TooFewUnitsForClasses) -> str:
    return (
        f"{found.source} has too few units for its classes to be selected privately: at this epsilon a class "
        f"needs about {found.needed:,}. Declare them, as in {found.declaration}; a "
        "quantity needs objective=regression."
    )


@words.register
def _labels_are_quantities(found: about_check.LabelsAreQuantities) -> str:
    return (
        f"{found.source} has {found.count:,} whole numbers from {found.lowest:,} to {found.highest:,}, each of "
        "which would be a class.\n"
        "To predict a quantity, set objective=regression. If they are classes, list them in dataset.classes."
    )


@words.register
def _too_few_units_to_learn(found: about_check.TooFewUnitsToLearn) -> str:
    units = f"{found.units:,} training {phrases.plural(found.unit)}"
    if found.rarer_class is not None:
        units += f" of the class {quoted(found.rarer_class)}"
    return (
        f"with {units} at epsilon {found.epsilon:g}, the model will probably be little better than a constant; "
        f"it takes about privacy.epsilon={found.epsilon_needed:g}, or more data"
    )
