"""The words for findings about rows: their labels, people and split, and images, arrays and items."""

import shlex

from dptrain.findings import about_rows
from dptrain.findings.registry import saved_words, words
from dptrain.reports.wording.about_check import declared_classes
from dptrain.user_text import quoted


def _people_question(setting: str) -> str:
    return (
        "and a person with several rows is less protected than epsilon says.\n"
        f"Set dataset.user={setting} to protect each person with all their rows, or dataset.user=row if each "
        "row is a different person."
    )


@words.register
def _repeated_ids(found: about_rows.RepeatedIds) -> str:
    return (
        f"{found.source}: {found.holder} looks like people's ids, some of which repeat, "
        f"{_people_question(found.setting)}"
    )


@words.register
def _repeated_file_names(found: about_rows.RepeatedFileNames) -> str:
    typed = found.setting if found.setting.isalpha() else shlex.quote(found.setting)
    return (
        f"{found.folder}: the files' names look like those of people who have several images, "
        f"{_people_question(typed)}"
    )


@words.register
def _joined_ids(found: about_rows.JoinedIds) -> str:
    return (
        f"ids in dataset.user such as {quoted(found.first)} and {quoted(found.second)} count as one person; "
        "if they are different people, make their ids differ by more"
    )


@words.register
def _rounded_ids(found: about_rows.RoundedIds) -> str:
    return f"ids such as {quoted(found.example)} may have lost digits, and then join several people"


@words.register
def _ambiguous_id(found: about_rows.AmbiguousId) -> str:
    return (
        f"dataset.user: the id {quoted(found.text)} may be {found.as_decimal} or {found.as_thousands}, and a "
        "person who counts as two is less protected"
    )


@words.register
@saved_words.register
def _ids_cut_to_zeros(found: about_rows.IdsCutToZeros) -> str:
    return (
        "some ids in dataset.user look like others whose digits after the 15th a spreadsheet set to zero. A "
        "person with two ids is less protected: export the ids again, as text"
    )


@words.register
@saved_words.register
def _ids_kept_apart(found: about_rows.IdsKeptApart) -> str:
    return "this run counts ids like 003 and 3 as two people, who are less protected"


@words.register
def _missing_test_ids(found: about_rows.MissingTestIds) -> str:
    return (
        f"{found.source} has no ids for its test rows, to protect their people: add the array {found.array}"
    )


@words.register
@saved_words.register
def _unknown_test_people(found: about_rows.UnknownTestPeople) -> str:
    return "the test rows have no ids; a training person who has one of them is not protected"


@words.register
def _no_row_held_out(found: about_rows.NoRowHeldOut) -> str:
    return f"dataset.test_share={found.share:g} held out no row, so there are no test metrics"


@words.register
@saved_words.register
def _tests_on_training_data(found: about_rows.TestsOnTrainingData) -> str:
    return "the test set is the training data, or much of it is, and test metrics have no noise"


@words.register
def _shared_rows(found: about_rows.SharedRows) -> str:
    return f"{found.matches:,} matches: {saved_words(found)}"


@saved_words.register
def _shared_rows_saved(found: about_rows.SharedRows) -> str:
    return (
        "more test rows equal a training row than chance explains, so the test metrics are too good. Exact "
        "ones also give away a record that is on both sides"
    )


@words.register
@saved_words.register
def _same_labels_on_both_sides(found: about_rows.SameLabelsOnBothSides) -> str:
    return (
        "the test Dataset has the same labels in the same order as the training Dataset. If it holds the "
        "same records, exact test metrics give them away"
    )


@words.register
def _split_by_position(found: about_rows.SplitByPosition) -> str:
    if found.both_sides:
        cause = "the training and the test Dataset are parts of one, split by position"
    else:
        cause = "the training Dataset is a part of another, drawn by position"
    return (
        f"{cause}, so one more item would move many others in or out of training.\n"
        "Give the whole Dataset, of which dataset.test_share holds a part out."
    )


@words.register
def _tiny_test_folder(found: about_rows.TinyTestFolder) -> str:
    return (
        f"{found.folder} holds so few units that one of them would decide the split: name it in "
        "dataset.test_path, or set dataset.test_share"
    )


@words.register
def _folders_chosen(found: about_rows.FoldersChosen) -> str:
    if found.test is None:
        return f"training on {found.train}"
    return f"training on {found.train}, testing on {found.test}"


@words.register
def _alphabets_chosen(found: about_rows.AlphabetsChosen) -> str:
    return f"training on {found.train}, testing on the other alphabets of {found.test}"


@words.register
def _unfit_labels(found: about_rows.UnfitLabels) -> str:
    return f"{found.place} is left out ({found.count:,} such row(s) in all), as {found.label} {found.rule}"


@words.register
def _many_unfit_labels(found: about_rows.ManyUnfitLabels) -> str:
    unfit = found.unfit
    return f"{unfit.place} ({unfit.count:,} such row(s) in all): {unfit.label} {unfit.rule}"


@words.register
def _unnamed_label_numbers(found: about_rows.UnnamedLabelNumbers) -> str:
    return (
        f"{found.source} has numbers as labels, and the run's classes are {', '.join(found.classes[:10])}.\n"
        "Give the labels by name, or give the Dataset a list of `classes` that names its numbers."
    )


@words.register
def _unselected_class(found: about_rows.UnselectedClass) -> str:
    return (
        f"{found.place}: too few training units have the label {quoted(found.name)} for it to be selected "
        f"privately as a class, so it would be left out ({found.count:,} such row(s) in all).\n"
        f"The run's classes are {', '.join(found.classes[:10])}. Declare the classes of a new run, as in "
        f"{declared_classes(found.declaration)}."
    )


@words.register
def _exact_outputs(found: about_rows.ExactOutputs) -> str:
    return (
        f"this objective saves {found.fact} without noise: declare them in the settings, or set "
        "privacy.scope=training if they are public"
    )


@words.register
def _ignored_files(found: about_rows.IgnoredFiles) -> str:
    wanted = "images in a class folder" if found.labelled else "images"
    return f"{found.folder}: ignored {found.count:,} file(s) that are not {wanted}, such as {found.example}"


@words.register
def _unused_folder(found: about_rows.UnusedFolder) -> str:
    return f"{found.folder} is not used"


@words.register
def _empty_class_folder(found: about_rows.EmptyClassFolder) -> str:
    return f"{found.folder} has no images, so it gives no class"


@words.register
def _several_frames(found: about_rows.SeveralFrames) -> str:
    return f"{found.count:,} file(s) hold several images, such as {found.example}; the first is used"


@words.register
def _images_streamed(found: about_rows.ImagesStreamed) -> str:
    return f"the images take {found.gigabytes:.2g} GB, past dataset.memory_gb, so they are read as needed"


@words.register
def _unused_arrays(found: about_rows.UnusedArrays) -> str:
    return f"{found.source}: these arrays are not used: {', '.join(found.names)}"


@words.register
def _unused_splits(found: about_rows.UnusedSplits) -> str:
    return f"these splits are not used: {', '.join(found.names)}"


@words.register
def _text_parts_left_out(found: about_rows.TextPartsLeftOut) -> str:
    return f"these parts of the items are not numbers, and are left out: {', '.join(found.parts)}"


@words.register
def _not_finite_arrays(found: about_rows.NotFiniteArrays) -> str:
    return f"{found.source} has NaN or infinite numbers; a unit that has any adds nothing to training"


@words.register
def _not_finite_items(found: about_rows.NotFiniteItems) -> str:
    return (
        f"{found.place} has NaN or infinite numbers ({found.count:,} items in all); unless the model masks "
        "them, a unit that has any adds nothing to training"
    )


@words.register
def _items_fetched(found: about_rows.ItemsFetched) -> str:
    reason = "are random" if found.random else "are past dataset.memory_gb"
    return f"the Dataset's items {reason}, so they are fetched again for each batch"


@words.register
def _odd_lengths(found: about_rows.OddLengths) -> str:
    return (
        f"{found.place} is left out, as too few training items have another length than the usual one "
        f"({found.count:,} in all); dataset.pad keeps them"
    )


@words.register
def _reordered_keys(found: about_rows.ReorderedKeys) -> str:
    return (
        f"{found.place} has its keys in another order than item 0, whose order would be saved: give them in "
        "one order"
    )


@words.register
def _padded_to_one_unit(found: about_rows.PaddedToOneUnit) -> str:
    padded = (
        f"an array in {found.source}" if found.part is None else f"the part {found.part} of {found.source}"
    )
    return (
        f"{padded} seems padded to the length of its one longest row, which would be saved and would set "
        "every row's padding.\n"
        "Pad to a fixed length well past the longest row; or give a Dataset unpadded, with dataset.pad."
    )


@words.register
def _one_unit_unlike_the_mask(found: about_rows.OneUnitUnlikeTheMask) -> str:
    return (
        f"{found.place}: its part {found.part} is as long as the attention mask, and only here is it not "
        "padded like it, so one unit would decide whether it is cut.\n"
        "Give the texts unpadded, or pad them to another length."
    )
