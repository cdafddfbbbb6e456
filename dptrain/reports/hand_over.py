"""The privacy.md of an export: the run's guarantee, said of the files that are handed over."""

from dptrain.reports.answers import public_data_lines
from dptrain.reports.markdown import as_text, bullets, document
from dptrain.reports.phrases import left_unprotected
from dptrain.reports.run_facts import RunFacts
from dptrain.reports.statement_lines import Fact, Section, sections
from dptrain.reports.wording import words

# The kinds of line that any export repeats from the run's statement. A kind that is in neither set stays out.
# Before adding one, make sure that no line of it can show the number of units, an exact metric or a path.
EXPORTED = frozenset(
    {
        Fact.NOT_PRIVATE,
        Fact.UNIT,
        Fact.ADJACENCY,
        Fact.ATTACK,
        Fact.REPLACEMENT,
        Fact.EARLY_STOP,
        Fact.EARLIER_RUNS,  # an export's summary does not name their folders
        Fact.ACCOUNT,
        Fact.WARNING,
        Fact.NOISED_PREPROCESSING,
        Fact.NOISED_METRICS,
        Fact.PUBLIC_SETTINGS,
        Fact.PUBLIC_PREPROCESSING,
        Fact.TEST_ROWS,
        Fact.GENERAL_LIMIT,
    }
)
# The kinds that it repeats only if the number of units is noised, declared or a benchmark's.
EXPORTED_WITH_THE_SIZE = frozenset({Fact.SIZE, Fact.NOISED_SIZE})

_UNSTATED_SIZE = (
    "The exact number of training units. This export writes at most its first digit, but the sampling, "
    "the noise, the bins and the model's form followed from it, so they can give it away. Against an "
    "attacker who knows it, what holds is the guarantee for replacing one unit by another."
)


def verdict(facts: RunFacts) -> str:
    """The guarantee of an export in a sentence, or the reasons why it has none."""
    guarantee = facts.guarantee
    if not guarantee.private:
        reasons = "; ".join(facts.why_not_private)
        return f"This model is NOT private: {reasons}. Treat it as you would the training data."
    return (
        f"The weights and the preprocessing are differentially private with {guarantee.budget} for one "
        f"{guarantee.unit}."
    )


def limits(facts: RunFacts) -> list[str]:
    """What a private export's verdict leaves out, in short."""
    guarantee = facts.guarantee
    if not guarantee.private:
        return []
    lines = public_data_lines(facts)
    if not guarantee.covers_folder and not facts.on_public_data:
        # The export holds no exact test metric, so it gives nothing away about the test rows.
        lines.append(f"Not protected: {left_unprotected(held_out_share=None, unit=guarantee.unit)}.")
    return [*lines, *map(words, guarantee.earlier_training())]


def export_statement(facts: RunFacts, size_shared: bool, names_base: bool = False) -> str:
    """The statement as Markdown.

    `size_shared` says that the export's summary holds the number of units. Without it, only a benchmark's
    size is stated. `names_base` says that the export is an adapter whose base model is a local folder.
    """
    allowed = EXPORTED
    if size_shared or facts.on_public_data:
        allowed |= EXPORTED_WITH_THE_SIZE
    blocks = ["# Privacy statement", f"**{as_text(verdict(facts))}**", *map(as_text, limits(facts))]
    for section in sections(facts):
        blocks += [f"## {section.heading}", bullets(_exported_lines(section, allowed))]
    blocks += ["## What this export holds", bullets(_contents(facts, names_base))]
    return document(blocks)


def _exported_lines(section: Section, allowed: frozenset[Fact]) -> list[str]:
    lines = []
    for statement in section.statements:
        if statement.kind in allowed:
            lines.append(statement.text)
        elif statement.kind is Fact.SIZE:
            lines.append(_UNSTATED_SIZE)
    return lines


def _contents(facts: RunFacts, names_base: bool) -> list[str]:
    lines = [
        "The weights and the preprocessing, with any calibration. Any model.onnx is made from those alone.",
        "The settings that scoring needs, as they were typed: column names, declared classes, categories, "
        "bounds and words for a missing value among them.",
    ]
    if facts.metric_noise.noised:
        lines.append("The test metrics, which have noise and are within epsilon.")
    else:
        lines.append("No test metric, since the run has none that epsilon covers.")
    path = "path"
    if names_base:
        lines.append("The path to the folder of the base model, which the adapter needs.")
        path = "other path"
    lines.append(
        f"No row, {path}, checkpoint, ledger, seed, training metric or note. The run folder, which its owner "
        "keeps, has the ledger from which epsilon can be computed again."
    )
    return lines
